"""A *state* is an input that gets one of the model's outputs from the frame before."""

import re
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from graphfix.data.arrays import ArrayFile, names_in
from graphfix.data.full_disk import named_if_full
from graphfix.data.inputs import Feeds, InputSpec
from graphfix.data.lazy_feeds import LazyFeeds
from graphfix.data.samples import Calibration, holds_arrays
from graphfix.data.scratch import scratch_folder
from graphfix.errors import GraphfixError
from graphfix.ir.network import Network, downstream
from graphfix.ir.nodes import Tensor, static_shape
from graphfix.ir.runtime import zero_feeds

States = Mapping[str, str]
"""The output of each."""
Run = Callable[[Feeds], Feeds]


def find_states(network: Network, inputs: Sequence[InputSpec], named: States, calib: Path | None) -> dict[str, str]:
    """Unless some are named, the inputs beside an image that pair off with the outputs of their shape that they reach.

    One that could be an image itself must also be zero in every sample.
    """
    if named:
        return _checked(network, named)
    image, tensors, groups = next((s for s in inputs if s.layout), None), network.tensors(), dict[object, list[str]]()
    for spec in inputs:
        may_be = image and spec is not image and spec.dtype == "float32" and _reached(network, tensors[spec.name])
        if may_be and (not spec.layout or (_is_stored(spec, calib) and is_left_to_the_model(spec, calib))):
            groups.setdefault(spec.shape, []).append(spec.name)
    found: dict[str, str] = {}
    for names in groups.values():
        reached = {output for name in names for output in _reached(network, tensors[name])}
        if len(reached) == len(names):
            found.update(zip(names, (t.name for t in network.outputs if t.name in reached), strict=True))
    return found


def _is_like(state: Tensor, output: Tensor) -> bool:
    return (static_shape(state), state.dtype) == (static_shape(output), output.dtype)


def _reached(network: Network, state: Tensor) -> list[str]:
    after = set(downstream(state.outputs))
    return [t.name for t in network.outputs if _is_like(state, t) and t.inputs and t.inputs[0].name in after]


def _checked(network: Network, named: States) -> dict[str, str]:
    inputs, outputs = ({tensor.name: tensor for tensor in side} for side in (network.inputs, network.outputs))
    for state, output in named.items():
        for word, name, known in (("input", state, inputs), ("output", output, outputs)):
            if name not in known:
                raise GraphfixError(f"--state: there is no {word} {name!r}; they are {', '.join(map(repr, known))}")
        if not _is_like(inputs[state], outputs[output]):
            shapes = f"{inputs[state].shape} and {outputs[output].shape}"
            raise GraphfixError(f"--state: {state!r} and {output!r} differ in type or shape: {shapes}")
    if len(named) == len(inputs):
        raise GraphfixError("--state names every input, which leaves none for the frame")
    return dict(named)


def _is_stored(spec: InputSpec, calib: Path | None) -> bool:
    return calib is not None and holds_arrays(calib) and spec.name in names_in(calib)


def is_left_to_the_model(spec: InputSpec, calib: Path | None) -> bool:
    """Whether the calibration data has nothing but zeros for a state, if anything."""
    if calib is None or not _is_stored(spec, calib):
        return True
    arrays = ArrayFile(calib, [spec])
    return not any(arrays.read(index)[spec.name].any() for index in range(arrays.count))


def in_order(parts: Iterable[Sequence[Feeds]]) -> list[tuple[LazyFeeds, int]]:
    """Each sample's part and its index there, as they come in their file, or by their names with numbers as numbers."""

    def place(sample: tuple[LazyFeeds, int]) -> list[str | int]:
        words = re.split(r"(\d+)", sample[0].name(sample[1]))
        return [int(word) if at % 2 else word for at, word in enumerate(words)]

    return sorted(((part, at) for part in parts if isinstance(part, LazyFeeds) for at in range(len(part))), key=place)


def fed_back(
    run: Run, specs: Sequence[InputSpec], states: States, frames: Iterable[Feeds]
) -> Iterator[tuple[Feeds, Feeds]]:
    """For each frame, the states that it gets, and its outputs. They start from zero."""
    now = zero_feeds(specs)
    for feeds in frames:
        outputs = run(feeds | now)
        yield now, outputs
        now = {spec.name: np.asarray(outputs[states[spec.name]], spec.dtype) for spec in specs}


def with_states(data: Calibration, run: Run, specs: Sequence[InputSpec], states: States) -> Calibration:
    """Each sample gets what the model has fed back by then."""
    store, order = _Store(specs), in_order([data.used, data.spare])
    for (part, at), (given, _) in zip(order, fed_back(run, specs, states, (p[at] for p, at in order)), strict=True):
        if not all(np.isfinite(values).all() for values in given.values()):
            raise GraphfixError(f"fed back, the states {', '.join(map(repr, given))} overflow by {part.name(at)}")
        store.add(part.name(at), given)

    def completed(part: Sequence[Feeds]) -> Sequence[Feeds]:
        if not isinstance(part, LazyFeeds):
            return part
        return replace(part, read=lambda key: part.read(key) | store.read(replace(part, keys=[key]).name(0)))

    names = ", ".join(f"{spec.name!r} from {states[spec.name]!r}" for spec in specs)
    note = f"The model fed back its own state over the samples in order: {names}. If it has none, give --input-value."
    parts = {name: completed(getattr(data, name)) for name in ("fit", "check", "spare")}
    return replace(data, **parts, warnings=(*data.warnings, note))  # type: ignore[arg-type]


class _Store:
    """On disk, since a state can be as large as a frame."""

    def __init__(self, specs: Sequence[InputSpec]) -> None:
        cleanup = ExitStack()
        weakref.finalize(self, cleanup.close)
        self._folder, self._numbers = cleanup.enter_context(scratch_folder()), dict[str, int]()
        self._record = np.dtype([(spec.name, spec.dtype, spec.shape) for spec in specs])

    def add(self, sample: str, states: Feeds) -> None:
        self._numbers[sample] = number = len(self._numbers)
        with named_if_full(self._folder):
            (self._folder / str(number)).write_bytes(b"".join(values.tobytes() for values in states.values()))

    def read(self, sample: str) -> Feeds:
        record = np.fromfile(self._folder / str(self._numbers[sample]), self._record)
        return {name: np.array(record[name][0]) for name in self._record.names or ()}
