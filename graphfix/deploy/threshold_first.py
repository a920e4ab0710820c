"""Lets a detector compare the NPU's bytes with the threshold, and decode only the anchors that pass."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graphfix.backends.ports import PortEntry
from graphfix.deploy.c_source import float_literal
from graphfix.deploy.definition import AnchorFunction, AnchorGroup, Code, Lookup, Span, Sum
from graphfix.deploy.formulas import ANY_PIXEL, OPERATIONS, Formula, NotByAnchor, Tracer, split
from graphfix.deploy.host_graph import HostGraph
from graphfix.deploy.model_file import Arrays
from graphfix.evaluate.decoders.tables import Tables
from graphfix.ir.nodes import Tensor
from graphfix.ir.quant_params import INT8_MAX, INT8_MIN


@dataclass(frozen=True)
class ThresholdFirst:
    ports: list[Tensor]
    groups: list[AnchorGroup]
    ceilings: list[np.ndarray]
    """The table of each group."""
    functions: dict[str, list[str]]
    """The statements of each function that the groups name."""
    prototypes: list[Lookup]
    """Empty unless the model has masks, and each prototype follows from one byte of a pixel."""


@dataclass(frozen=True)
class _Curve:
    """A formula of one byte, as its 256 results. `byte` is the port and the channel, or None for a constant."""

    byte: tuple[int, ...] | None
    results: np.ndarray


def threshold_first(tables: Tables, host: HostGraph, arrays: Arrays) -> ThresholdFirst:
    """For `Dense` tables. Raises `NotByAnchor`."""
    ports = [port for call in host.calls for port in call.outputs]
    tracer = Tracer(ports)
    traced = tracer.trace(tables.rows)
    ids, pixels = split(np.concatenate(traced, 1))
    own = pixels.min(1)
    if ((pixels != own[:, None]) & (pixels != ANY_PIXEL)).any():
        raise NotByAnchor("an anchor has values from several pixels")
    anchors: dict[bytes, list[int]] = {}
    for anchor, row in enumerate(ids):
        anchors.setdefault(row.tobytes(), []).append(anchor)
    prototypes, edges = _prototypes(tracer, tables.maps), np.cumsum([each.shape[1] for each in traced[:2]])
    writer, groups = _Writer(tracer.formulas, ports, arrays, host.summaries), []
    for members in anchors.values():
        step = members[1] - members[0] if len(members) > 1 else 1
        if (np.diff(members) != step).any() or (own[members] != np.arange(len(members))).any():
            raise NotByAnchor("its anchors are not in the order of their pixels")
        box, scores, details = (part.tolist() for part in np.split(ids[members[0]], edges))
        functions = writer.function(box), writer.function(details) if details else AnchorFunction()
        groups.append(AnchorGroup(members[0], step, len(members), *writer.scoring(scores), *functions))
    lookups, used = writer.curves(prototypes), [ports[index] for index in writer.used_ports]
    return ThresholdFirst(used, groups, writer.ceilings, writer.functions, lookups)


def _prototypes(tracer: Tracer, maps: Tensor | None) -> list[int]:
    """The formula of each, if it has one for all its pixels."""
    if maps is None:
        return []
    try:
        ids, pixels = split(tracer.trace([maps])[0].reshape(maps.shape[0], -1))
    except NotByAnchor:
        return []
    is_by_pixel = (ids == ids[:, :1]).all() and (pixels == np.arange(pixels.shape[1])).all()
    return ids[:, 0].tolist() if is_by_pixel else []


class _Writer:
    def __init__(
        self,
        formulas: Sequence[Formula],
        ports: Sequence[Tensor],
        arrays: Arrays,
        sums: Mapping[str, tuple[Tensor, PortEntry]],
    ) -> None:
        self._formulas, self._ports, self._arrays, self._sums = formulas, ports, arrays, sums
        self.ceilings: list[np.ndarray] = []
        self.used_ports: dict[int, int] = {}
        self.functions: dict[str, list[str]] = {}
        self._curves: list[_Curve | None] = []
        for formula in formulas:
            self._curves.append(self._curve(formula))

    def _curve(self, formula: Formula) -> _Curve | None:
        if formula.op == "byte":
            return _Curve(formula.operands, np.arange(INT8_MIN, INT8_MAX + 1, dtype=np.float32))
        if formula.op == "number":
            return _Curve(None, np.frombuffer(formula.content, np.float32))
        operands = [curve for index in formula.operands if (curve := self._curves[index])]
        sources = {curve.byte for curve in operands} - {None}
        if formula.op == "table" or len(operands) < len(formula.operands) or len(sources) > 1:
            return None
        with np.errstate(all="ignore"):
            return _Curve(next(iter(sources), None), OPERATIONS[formula.op][0](*(curve.results for curve in operands)))

    def _port(self, index: int) -> int:
        return self.used_ports.setdefault(index, len(self.used_ports))

    def _lookup(self, byte: tuple[int, ...], results: np.ndarray) -> Lookup:
        return Lookup(self._port(byte[0]), byte[1], self._arrays.add(results))

    def curves(self, formulas: Sequence[int]) -> list[Lookup]:
        """Empty unless each is of one byte."""
        found = [(curve.byte, curve.results) for at in formulas if (curve := self._curves[at]) and curve.byte]
        return [self._lookup(*each) for each in found] if len(found) == len(formulas) else []

    def _factors(self, score: int) -> list[tuple[tuple[int, ...], np.ndarray]]:
        formula = self._formulas[score]
        parts = formula.operands if formula.op == "Mul" and self._curves[score] is None else (score,)
        curves = [curve for part in parts if (curve := self._curves[part])]
        factors = [(curve.byte, curve.results) for curve in curves if curve.byte and np.isfinite(curve.results).all()]
        if len(factors) < len(parts):
            raise NotByAnchor("a score is not a function of one byte, or a product of two such")
        return factors

    def scoring(self, scores: Sequence[int]) -> tuple[Span, int, Sum, list[Span], Lookup, list[Lookup]]:
        """The fields of an `AnchorGroup` from `scanned` to `classes`."""
        factors = list(map(self._factors, scores))
        if len(factors) > 1 and factors[0][0][0] == factors[1][0][0]:  # The shared factor comes first in this model.
            factors = [pair[::-1] for pair in factors]
        classes = [self._lookup(*pair[0]) for pair in factors]
        shared = {self._lookup(*pair[1]) if pair[1:] else Lookup() for pair in factors}
        best = np.max([pair[0][1] for pair in factors], 0)
        if len(shared) > 1 or len({lookup.port for lookup in classes}) > 1:
            raise NotByAnchor("the classes are not scored alike")
        deciding, ceiling = [pair[-1][0] for pair in factors], best
        if len(factors[0]) > 1:
            objectness, lowest = factors[0][1][1], min(pair[0][1].min() for pair in factors)
            ceiling = np.maximum(objectness * best.max(), objectness * lowest)
        self.ceilings.append(np.maximum.accumulate(ceiling))
        (scanned,), scored = self._spans(deciding), self._spans(byte for pair in factors for byte, _ in pair)
        return scanned, self._arrays.add(self.ceilings[-1]), self._sum(deciding), scored, shared.pop(), classes

    def _spans(self, read: Iterable[tuple[int, ...]]) -> list[Span]:
        """One for each port among these bytes."""
        channels: dict[int, list[int]] = {}
        for port, channel in read:
            channels.setdefault(self._port(port), []).append(channel)
        return [Span(port, min(own), max(own) + 1 - min(own)) for port, own in channels.items()]

    def _sum(self, deciding: Sequence[tuple[int, ...]]) -> Sum:
        """The build's, if it has one over all these bytes."""
        tensor, entry = self._sums.get(self._ports[deciding[0][0]].name, (None, None))
        own = entry.score_sum if entry else None
        if tensor is None or own is None or not {channel for _, channel in deciding} <= set(own.channels):
            return Sum()
        return Sum(self._port([port.name for port in self._ports].index(tensor.name)), own.floor, own.gain)

    def function(self, results: Sequence[int]) -> AnchorFunction:
        needed = set(results)
        for index in range(max(results), -1, -1):
            if index in needed and self._formulas[index].op in OPERATIONS:
                needed.update(self._formulas[index].operands)
        lines = [f"const float v{index} = {self._spell(self._formulas[index])};" for index in sorted(needed)]
        name = Code(f"decode{len(self.functions)}")
        self.functions[name] = [*lines, *(f"results[{at}] = v{index};" for at, index in enumerate(results))]
        formulas = [self._formulas[index] for index in sorted(needed)]
        return AnchorFunction(name, self._spans(formula.operands for formula in formulas if formula.op == "byte"))

    def _spell(self, formula: Formula) -> str:
        if formula.op == "byte":
            port, channel = formula.operands
            return f"ports[{self._port(port)}][pixel * {self._ports[port].shape[3]} + {channel}]"
        if formula.op == "number":
            return float_literal(np.frombuffer(formula.content, np.float32).item())
        if formula.op == "table":
            return f"constants[{self._arrays.add(formula.content) // 4} + pixel]"
        return OPERATIONS[formula.op][1].format(*(f"v{index}" for index in formula.operands))
