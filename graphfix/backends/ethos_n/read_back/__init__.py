"""Reads a compiled Ethos-N network back, and compares it with the TFLite stage that it was made from.

Every value of every tensor gets a label of its own. `meaning` says which step of the NPU must read which labels, and
with what settings. `command_stream` (driver 23.02) and `op_graph` (25.03) replay the compiled passes on labels in
`memory`. So a wrong source, offset or layout shows as labels that no step reads, however the compiler moved the data.

Of the compressed weights, only the first filter's bias, multiplier and zero point are read. Mutations cover the rest.
"""

from __future__ import annotations

from pathlib import Path

from graphfix.backends.base import StageError
from graphfix.backends.ethos_n.read_back import command_stream, op_graph
from graphfix.backends.ethos_n.read_back.meaning import Meaning, Miscompiled, Unreadable
from graphfix.backends.ethos_n.support_library import Compiled
from graphfix.backends.tflite.graph import Graph

__all__ = ["Miscompiled", "Unreadable", "read_back"]


def read_back(graph: Graph, compiled: Compiled, dumps: Path | None) -> None:
    """Raises `Miscompiled` or `Unreadable`. `dumps` is where the cascading compiler left its graphs, or else None."""
    meaning = Meaning(graph)
    try:
        if dumps is None:
            command_stream.replay(meaning, compiled)
        else:
            op_graph.replay(meaning, compiled, dumps)
    except StageError as error:
        error.tensor = error.tensor or meaning.last_matched
        raise
    except (LookupError, ValueError, AttributeError) as error:  # Such as a buffer that no step has written.
        problem = f"it has a step that cannot be followed ({type(error).__name__}: {error})"
        raise Miscompiled(problem, meaning.last_matched) from error
