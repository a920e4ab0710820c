"""Finds, in a stage that an earlier graphfix wrote, the forms that Arm's compilers get wrong."""

from graphfix.backends.board import BoardBackend
from graphfix.errors import read_file
from graphfix.linting.finding import Finding
from graphfix.targets.base import whole_rule

SUFFIX = ".tflite"
MISCOMPILED_FORM = whole_rule(
    "EN501",
    "miscompiled-form",
    "A stage of an earlier build has a form that one of Arm's compilers turns into another network, with no "
    "error. Lint checks a build's folder or its .tflite file for these. Build the model again.",
    origin="driver",
)


def stage_findings(file: str, backend: BoardBackend) -> list[Finding]:
    from graphfix.backends.tflite.graph import Graph

    graph = Graph.read(read_file(file), file)
    return [
        Finding(
            file=file,
            code=MISCOMPILED_FORM.code,
            rule=MISCOMPILED_FORM.name,
            severity="error",
            origin=MISCOMPILED_FORM.origin,
            node=operator.outputs[0].name,
            op=operator.code,
            message=f"driver stack {releases} can miscompile {form}: {how}",
            seen=form,
            limit=f"none, since {how}",
            macs=0,
            fix=None,
            placement="npu",
        )
        for releases, form, how, operators in backend.miscompiled(graph)
        for operator in operators
    ]
