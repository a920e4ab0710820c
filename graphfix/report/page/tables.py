"""The rows of the page's tables: blocks, reasons for the CPU, and what each step cost."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from graphfix.report.model import NodeReport, PassReport, Report
from graphfix.report.page.blocks import Block


@dataclass(frozen=True)
class BlockRow:
    block: Block
    nodes: list[NodeReport]
    macs: int
    operators: list[tuple[str, int]]
    passes: list[str]
    error: float | None
    """Of its last measured layer."""


def block_rows(report: Report, blocks: Sequence[Block]) -> list[BlockRow]:
    by_name = {node.name: node for node in report.nodes}
    errors = {layer.name: layer.error for layer in report.layers}
    changed = [(step.name, set(step.rewritten)) for step in report.passes]
    rows = []
    for block in blocks:
        nodes = [by_name[name] for name in block.nodes]
        sources = {node.source for node in nodes}
        rows.append(
            BlockRow(
                block,
                nodes,
                sum(node.macs for node in nodes),
                Counter(node.op for node in nodes).most_common(),
                list(dict.fromkeys(name for name, touched in changed if touched & sources)),
                next((errors[name] for name in reversed(block.nodes) if name in errors), None),
            )
        )
    return rows


@dataclass(frozen=True)
class ReasonRow:
    """The CPU nodes that are there for one reason."""

    nodes: list[NodeReport]
    block_numbers: list[int]


def reason_rows(blocks: Sequence[BlockRow]) -> list[ReasonRow]:
    """Broken rules first, since those are what a user can mend."""
    rows: dict[object, ReasonRow] = {}
    for number, block in enumerate(blocks, 1):
        for node in (node for node in block.nodes if node.reason):
            row = rows.setdefault((node.rule, node.op) if node.rule else node.reason, ReasonRow([], []))
            row.nodes.append(node)
            if number not in row.block_numbers[-1:]:
                row.block_numbers.append(number)
    return sorted(rows.values(), key=lambda row: (row.nodes[0].rule is None, -len(row.nodes)))


@dataclass(frozen=True)
class PassRow:
    step: PassReport
    agreement_before: float


def pass_rows(passes: Sequence[PassReport]) -> tuple[list[PassRow], float]:
    """Those that changed or declined something, and the float model's agreement after the last."""
    rows, level = [], 1.0
    for step in passes:
        if step.rewritten or step.declined:
            rows.append(PassRow(step, level))
        level = level if step.agreement is None else step.agreement
    return rows, level
