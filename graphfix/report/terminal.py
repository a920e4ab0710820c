"""The one-screen summary of a build."""

from collections import Counter
from pathlib import Path

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from graphfix.config.messages import counted, printable
from graphfix.report.model import PAGE_NAME, NodeReport, Report, Size
from graphfix.report.readiness import is_compiled, round_trips

_MOST_ROWS = 4
_VERDICTS = {
    "ok": ("Built", "bold green"),
    "degraded": ("Built, but much accuracy was lost:", "bold yellow"),
    "collapsed": ("COLLAPSED: the outputs no longer follow the source. Files for retraining are in", "bold red"),
    "unmeasured": ("Built, but NOT CHECKED:", "bold yellow"),
}


def summary(report: Report, folder: str) -> RenderableType:
    """Everything goes through `Text`, so that no name is ever read as markup or as an escape code."""
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    sections = {
        "Model": [f"{report.source} for {report.target}"],
        "Task": [text] if report.headline and (text := report.headline.describe()) else [],
        "Calibration": [_calibration(report)],
        "Changed": _changes(report),
        "Runs": _stages(report),
        "Estimated": [each.describe() for each in (report.profile, report.arm_estimate, report.frame) if each],
        "Size": [report.size.describe()] if report.size and _has_shrunk(report.size) else [],
        "Search": [each.describe() for each in (report.search, report.frontier) if each],
        "Floor": [report.floor.text] if report.floor else [],
        "Recovery": [report.recovery.describe(), *report.recovery.outlook()] if report.recovery else [],
        "Agreement": [_agreement(report)],
        "Decoder": [f"none. {report.no_decoder}"] if report.no_decoder else [],
        "Verdict": [report.verdict.text] if report.verdict else [],
        "Accuracy": [report.accuracy.describe()] if report.accuracy else [],
        "Compiled": _compiles(report),
        "Warning": _some(report.warnings),
        "Try next": report.suggestions,
        "Report": [f"{Path(folder, PAGE_NAME)}{_pictures(report)}"],
    }
    for title, lines in sections.items():
        for index, line in enumerate(lines):
            table.add_row("" if index else title, Text(printable(line)))
    verdict, style = _VERDICTS[report.status]
    if report.status == "ok" and (report.warnings or not is_compiled(report.stages, report.compiles)):
        style = "bold yellow"
    return Group(table, Text(printable(f"{verdict} {folder}"), style))


def _pictures(report: Report) -> str:
    if not report.pictures:
        return ""
    return f", which shows {report.pictures} of your calibration images; --no-pictures leaves them out"


def _has_shrunk(size: Size) -> bool:
    return size.packed_bytes is not None or size.parameters < 0.95 * size.source_parameters


def _some(lines: list[str]) -> list[str]:
    hidden = len(lines) - _MOST_ROWS
    return lines if hidden <= 1 else [*lines[:_MOST_ROWS], f"and {hidden} more in report.json"]


def _calibration(report: Report) -> str:
    data = report.calibration
    noun = {"images": "images", "arrays": "samples", "generated": "generated images"}[data.origin]
    return f"{data.samples} {noun}, {data.held_back} held back" + (
        f" ({data.preprocessing})" if data.preprocessing else ""
    )


def _changes(report: Report) -> list[str]:
    changed = [step for step in report.passes if step.rewritten]
    lines = [
        f"{step.name} x{len(step.rewritten)}, approximate"
        + ("" if step.agreement is None else f": agreement {step.agreement:.3f} after it")
        for step in changed
        if step.error is None
    ]
    if errors := [step.error for step in changed if step.error is not None]:
        lines.append(f"exact passes: {len(errors)}, checked to {max(errors):.0e}")
    return lines or ["nothing"]


def _stages(report: Report) -> list[str]:
    lines = []
    for device, share in (("npu", report.npu_mac_share), ("cpu", 1 - report.npu_mac_share)):
        stages = [stage for stage in report.stages if stage.device == device]
        if stages:
            count = counted(len(stages), "stage")
            chip = report.accelerator if device == "npu" else "CPU"
            lines.append(f"{chip}: {count}, {sum(s.nodes for s in stages)} nodes, {share:.2%} of the MACs")
    if trips := round_trips(report.stages):
        lines.append(f"{counted(trips, 'round trip')} to the CPU in each frame, whose cost no share of the MACs shows")
    groups: dict[str, list[NodeReport]] = {}
    for node in report.nodes:
        if node.reason:
            groups.setdefault(node.rule or node.reason, []).append(node)
    return lines + [f"  {_group(nodes)}" for nodes in sorted(groups.values(), key=len, reverse=True)[:3]]


def _group(nodes: list[NodeReport]) -> str:
    """CPU nodes that are there for one reason. A rule's text speaks of a single node."""
    operators = Counter(node.op for node in nodes).most_common()
    if len({node.reason for node in nodes}) == 1:
        return f"{len(nodes)} x {nodes[0].reason}"
    names = ", ".join(f"{count} {op}" for op, count in operators[:_MOST_ROWS])
    others = sum(count for _, count in operators[_MOST_ROWS:])
    return f"{names}{f' and {others} more' if others else ''} break {nodes[0].rule}; one of them: {nodes[0].reason}"


def _agreement(report: Report) -> str:
    if not report.agreement:
        return "not measured"
    worst = min(report.agreement.values())
    return f"{worst:.3f} with the source (1 is equal), {report.number_format} simulated on this CPU"


def _compiles(report: Report) -> list[str]:
    """Steps that ended alike share a line; commands to run are printed apart, unwrapped."""
    groups: dict[tuple[str, str], list[str]] = {}
    for step in report.compiles:
        groups.setdefault((step.status, step.detail), []).append(step.file)
    return _some(
        [
            f"{files[0]}{f' and {len(files) - 1} more' if files[1:] else ''}"
            + (f": {detail}" if status == "compiled" else f": {status.upper()}, {detail}")
            for (status, detail), files in groups.items()
        ]
    )
