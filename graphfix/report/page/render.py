"""Fills the templates."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import jinja2
from markupsafe import Markup

from graphfix.config.messages import printable, rounded
from graphfix.report.model import Report
from graphfix.report.page import charts
from graphfix.report.page.blocks import Block
from graphfix.report.page.previews import Previews
from graphfix.report.page.tables import block_rows, pass_rows, reason_rows
from graphfix.report.readiness import compiled_count, round_trips


def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    environment.filters.update(
        si=_with_prefix, percent=_percent, number="{:,}".format, short="{:.3g}".format, rounded=rounded
    )
    environment.globals.update(round_trips=round_trips, compiled_count=compiled_count)
    return environment


def render(report: Report, blocks: Sequence[Block], previews: Previews) -> str:
    rows = block_rows(report, blocks)
    passes, float_agreement = pass_rows(report.passes)
    return (
        templates()
        .get_template("report.html")
        .render(
            report=report,
            version=version("graphfix"),
            agreement=min(report.agreement.values(), default=None),
            blocks=rows,
            reasons=reason_rows(rows),
            block_map=charts.block_map(blocks),
            passes=passes,
            float_agreement=float_agreement,
            previews=previews,
            charts=charts,
        )
    )


def render_part(template: str, report: Mapping[str, Any]) -> str:
    """From what report.json holds."""
    agreement = min(report["agreement"].values(), default=None)
    return templates().get_template(template).render(report=report, agreement=agreement).strip()


def _shown(value: object) -> object:
    """A name's control characters are spelled out, so that they can neither hide nor reorder text."""
    if isinstance(value, str) and not isinstance(value, Markup) and not value.isprintable():
        return printable(value)
    return value


def _with_prefix(count: float) -> str:
    for size, prefix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if count >= 0.9995 * size:
            return f"{count / size:.3g} {prefix}"
    return f"{count:g} "


def _percent(share: float) -> str:
    """Never rounded to all or nothing."""
    if 0.999 < share < 1:
        return ">99.9%"
    return "<0.01%" if 0 < share < 1e-4 else f"{share:.{2 if 0 < share < 0.01 else 1}%}".replace(".0%", "%")
