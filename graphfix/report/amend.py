"""Brings the two reports of a stored build up to date with a later compile, or with a board's results."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jinja2

from graphfix.backends.base import Compilation
from graphfix.errors import GraphfixError
from graphfix.report.arm_cycles import arm_cycles
from graphfix.report.board import BoardReport
from graphfix.report.model import JSON_NAME, PAGE_NAME, REPORT_VERSION, as_json
from graphfix.report.page.render import render_part, templates
from graphfix.report.readiness import as_compiled_by

_PARTS = {"summary.html": "<header>.*?</header>", "files.html": '<section id="files">.*?</section>'}
"""The parts of the page that speak of compiling. They need nothing but what report.json holds."""
_BOARD = re.compile(r'\n<section id="board">.*?</section>', re.DOTALL)


def amend(folder: Path, steps: Sequence[Compilation], stale_advice: str, advice: str | None) -> None:
    """`steps` are those of the accelerator's stages. `advice` replaces any that starts with `stale_advice`."""

    def change(report: dict[str, Any]) -> None:
        stale = [text for step in report["compiles"][: len(steps)] for text in step.get("warnings", ())]
        report["compiles"][: len(steps)] = map(asdict, steps)
        report["target"] = as_compiled_by(report["target"], steps[0].driver)
        by_arm = arm_cycles(report["compiles"], (report.get("profile") or {}).get("layers", ()))
        report["arm_estimate"] = asdict(by_arm) if by_arm else None
        report["warnings"] = [text for text in report["warnings"] if text not in stale]
        report["warnings"] += dict.fromkeys(text for step in steps for text in step.warnings)
        report["suggestions"] = [text for text in report["suggestions"] if not text.startswith(stale_advice)]
        report["suggestions"] += [advice] if advice else []
        report.pop("board", None)  # It was of the earlier compile.

    _edit(folder, change)


def add_board(folder: Path, board: BoardReport) -> None:
    section = templates().get_template("board.html").render(board=board).strip()
    _edit(folder, lambda report: report.update(board=asdict(board)), f"\n{section}")


def _redrawn(page: str, report: dict[str, Any], board: str) -> str:
    for template, pattern in _PARTS.items():
        if found := re.search(pattern, page, re.DOTALL):
            page = page[: found.start()] + render_part(template, report) + page[found.end() :]
    return _BOARD.sub("", page).replace("</header>", f"</header>{board}", 1)


def _edit(folder: Path, change: Callable[[dict[str, Any]], None], board: str = "") -> None:
    """`board` replaces the page's section on a board."""
    if not (folder / JSON_NAME).exists():
        return
    try:
        report: dict[str, Any] = {"verdict": None, **json.loads((folder / JSON_NAME).read_bytes())}
        if (version := report.pop("format_version")) != REPORT_VERSION:
            raise GraphfixError(f"{JSON_NAME} has format version {version}; this graphfix reads {REPORT_VERSION}")
        change(report)
        if (folder / PAGE_NAME).exists():
            (folder / PAGE_NAME).write_text(_redrawn((folder / PAGE_NAME).read_text("utf-8"), report, board), "utf-8")
    except (AttributeError, KeyError, TypeError, ValueError, jinja2.UndefinedError) as error:
        raise GraphfixError(f"the build's {JSON_NAME} is damaged: {error}") from error
    (folder / JSON_NAME).write_text(as_json(report), "utf-8")
