"""Findings for people: grouped text, and GitHub's annotations."""

from collections import Counter
from collections.abc import Iterator, Sequence

from graphfix.config.messages import counted, printable
from graphfix.linting.finding import SEVERITIES, Finding

_NAMES_SHOWN = 3
_PLACES = {
    "npu": "build the model again",
    "head": "lies in the CPU head",
    "input": "converts the input, before the NPU starts",
}
_GITHUB_LEVELS = {"error": "error", "warning": "warning", "note": "notice"}


def as_text(findings: Sequence[Finding]) -> list[str]:
    lines = []
    for group in _groups(findings):
        first = group[0]
        lines.append(f"{first.file}: {first.severity} {first.code} {first.rule}: {_operators(group)}")
        lines += [f"    {line}" for line in _details(group)]
    return list(map(printable, lines))


def as_github(findings: Sequence[Finding]) -> list[str]:
    """Grouped as text is, since GitHub shows only the first few annotations of a step."""
    lines = []
    for group in _groups(findings):
        first, title = group[0], f"{group[0].code} {group[0].rule}: {_operators(group)}"
        lines.append(_annotation(_GITHUB_LEVELS[first.severity], first.file or "", title, list(_details(group))))
    return lines


def github_failure(file: str, message: str) -> str:
    return _annotation("error", file, "graphfix cannot check this file", [message])


def totals(findings: Sequence[Finding], file_count: int, accepted: int) -> str:
    counts = Counter(finding.severity for finding in findings)
    found = ", ".join(counted(counts[severity], severity) for severity in SEVERITIES) if findings else "No findings"
    return f"{found} in {counted(file_count, 'file')}" + (f"; {accepted} more in the baseline" if accepted else "")


def remedy(finding: Finding) -> str:
    if finding.fix is not None:
        return f"fix: {finding.fix} ({'exact' if finding.severity == 'note' else 'approximate'})"
    return _PLACES.get(finding.placement, "no pass mends it")


def _groups(findings: Sequence[Finding]) -> list[list[Finding]]:
    groups: dict[object, list[Finding]] = {}
    for finding in findings:
        # What needs action is kept apart by cause. Notes only by rule, or a head would fill the screen.
        cause = None if finding.severity == "note" else (finding.op, finding.limit, finding.message.partition(":")[1])
        key = (finding.file, finding.severity, finding.code, finding.fix, finding.placement, cause)
        groups.setdefault(key, []).append(finding)
    files = {file: index for index, file in enumerate(dict.fromkeys(finding.file for finding in findings))}
    return sorted(groups.values(), key=lambda group: (files[group[0].file], SEVERITIES.index(group[0].severity)))


def _operators(group: Sequence[Finding]) -> str:
    return ", ".join(op if len(group) == 1 else f"{count} x {op}" for op, count in Counter(f.op for f in group).items())


def _details(group: Sequence[Finding]) -> Iterator[str]:
    first, messages = group[0], dict.fromkeys(finding.message for finding in group)
    yield first.message + (f" (and {counted(len(messages) - 1, 'other form')})" if len(messages) > 1 else "")
    names = ", ".join(finding.node for finding in group[:_NAMES_SHOWN])
    more = len(group[_NAMES_SHOWN:]) + sum(len(finding.related) for finding in group)
    yield f"at {names}" + (f" and {counted(more, 'more node')}" if more else "")
    macs = sum(finding.macs for finding in group)
    verb = "would strand" if first.placement == "mended" else "strands"
    parts = [remedy(first)]
    if first.placement == "cpu":
        parts.append("runs on the CPU")
    if macs:
        parts.append(f"{verb} {macs:,} MACs")
    yield "; ".join(parts)


def _annotation(level: str, file: str, title: str, lines: Sequence[str]) -> str:
    def escaped(text: str) -> str:
        return printable(text).replace("%", "%25")

    file, title = (escaped(text).replace(":", "%3A").replace(",", "%2C") for text in (file, title))
    return f"::{level} file={file},title={title}::{'%0A'.join(map(escaped, lines))}"
