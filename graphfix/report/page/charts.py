"""The geometry of the page's charts. The templates draw them."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from graphfix.passes.base import Curve
from graphfix.report.model import LayerError
from graphfix.report.page.blocks import Block

WIDTH = 1040
BOX_WIDTH, BOX_HEIGHT = 28, 24
_MAP_MARGIN, _ROW_HEIGHT, _LANE_HEIGHT, _COLUMN_WIDTHS = 84, 42, 34, (38, 90)
_MOST_BARS = 480
_SMALLEST_ERROR = 1e-4


@dataclass(frozen=True)
class Axis:
    """Maps values from `low` to `high` onto pixels from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float
    is_log: bool = False

    def __call__(self, value: float) -> float:
        scale = math.log if self.is_log else float
        share = scale(min(max(value, self.low), self.high)) - scale(self.low)
        return round(self.start + share / (scale(self.high) - scale(self.low) or 1) * (self.end - self.start), 1)


def around(values: Iterable[float], start: float, end: float) -> Axis:
    """An axis that holds these values, with a margin."""
    low, *_, high = sorted([*values] * 2)
    margin = (high - low or abs(high) or 1) / 8
    return Axis(low - margin, high + margin, start, end)


def polyline(x: Axis, y: Axis, points: Iterable[tuple[float, float]]) -> str:
    return " ".join(f"{x(across):g},{y(up):g}" for across, up in points if math.isfinite(up))


@dataclass(frozen=True)
class BlockMap:
    width: int
    height: int
    rows: list[tuple[str, int]]
    centres: list[tuple[int, int]]
    edges: list[str]


def block_map(blocks: Sequence[Block]) -> BlockMap:
    """Depth runs to the right and resolution falls downwards, as in a paper's figure of a pyramid."""
    columns: list[int] = []
    lanes, taken = [], Counter[tuple[int, str]]()
    for block in blocks:
        columns.append(max((columns[source] + 1 for source in block.reads), default=0))
        lanes.append(taken[columns[-1], _row_name(block)])
        taken[columns[-1], _row_name(block)] += 1
    areas = {_row_name(block): -1 if block.device == "cpu" else math.prod(block.size or [0]) for block in blocks}
    tops, height = {}, BOX_HEIGHT
    for name in sorted(areas, key=lambda name: -areas[name]):
        tops[name] = height
        height += _ROW_HEIGHT + _LANE_HEIGHT * max(count - 1 for (_, row), count in taken.items() if row == name)
    count = max(columns, default=0) + 1
    step = int(np.clip((WIDTH - _MAP_MARGIN) // count, *_COLUMN_WIDTHS))
    centres = [
        (_MAP_MARGIN + column * step + step // 2, tops[_row_name(block)] + lane * _LANE_HEIGHT)
        for block, column, lane in zip(blocks, columns, lanes, strict=True)
    ]
    boxes = set(centres)
    edges = [_edge(centres[source], centres[at], step, boxes) for at, b in enumerate(blocks) for source in b.reads]
    return BlockMap(max(WIDTH, _MAP_MARGIN + count * step), height - BOX_HEIGHT, list(tops.items()), centres, edges)


def _row_name(block: Block) -> str:
    if block.size is None:
        return "CPU" if block.device == "cpu" else "other"
    return f"{block.size[0]} \N{MULTIPLICATION SIGN} {block.size[1]}"


def _edge(start: tuple[int, int], end: tuple[int, int], step: int, boxes: set[tuple[int, int]]) -> str:
    """Along its own row to the last column, or just above the row where other blocks are in the way."""
    (left, top), (right, bottom) = start, end
    turn, path = right - step, f"M{left} {top}"
    if any((x, top) in boxes for x in range(left + step, right, step)):
        top -= BOX_HEIGHT // 2 + 5
        path += f"Q{left} {top} {left + 12} {top}"
        if start[1] == bottom:
            return f"{path}H{right - 12}Q{right} {top} {right} {bottom}"
        turn += step // 3
    middle = (turn + right) // 2
    return f"{path}H{turn}C{middle} {top} {middle} {bottom} {right} {bottom}"


@dataclass(frozen=True)
class ErrorChart:
    x: Axis
    y: Axis
    ticks: list[float]
    bars: list[tuple[int, LayerError]]
    """Each with its position among all layers."""
    bar_width: float


def error_chart(layers: Sequence[LayerError]) -> ErrorChart:
    """Where there are more layers than pixels, each bar is the worst of its neighbours."""
    stride = math.ceil(len(layers) / _MOST_BARS)
    bars = [(at, max(layers[at : at + stride], key=lambda layer: layer.error)) for at in range(0, len(layers), stride)]
    powers = [math.log10(max(value, _SMALLEST_ERROR)) for layer in layers for value in (layer.error, layer.rounding)]
    lowest = math.ceil(min(powers)) - 1
    ticks = [10.0**power for power in range(lowest, max(math.ceil(max(powers)), lowest + 2) + 1)]
    x = Axis(0, len(bars) * stride, 52, WIDTH)
    return ErrorChart(x, Axis(ticks[0], ticks[-1], 210, 10, is_log=True), ticks, bars, (x.end - x.start) / len(bars))


@dataclass(frozen=True)
class CurveChart:
    curve: Curve
    x: Axis
    y: Axis
    original: str
    fitted: str


def curve_chart(curve: Curve) -> CurveChart:
    values = [value for value in [*curve.original, *curve.fitted, 0.0] if math.isfinite(value)]
    x = Axis(min(curve.x, default=0), max(curve.x, default=1), 4, 156)
    y = Axis(min(values), max(values), 92, 6)
    original, fitted = (polyline(x, y, zip(curve.x, side, strict=False)) for side in (curve.original, curve.fitted))
    return CurveChart(curve, x, y, original, fitted)
