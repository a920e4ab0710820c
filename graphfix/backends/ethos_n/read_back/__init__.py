"""Reads the bytes of a compiled Ethos-N network back, and compares them with the TFLite stage that they were made from.

Every value of every tensor gets a label of its own. `meaning` says which step of the NPU must read which labels, with
what weights and settings. `default` (driver 23.02) and `cascading` (25.03) replay the commands on labels. So a wrong
source, offset or layout shows as labels that no step reads, however the compiler moved the data.
"""

import struct
from collections.abc import Sequence

from graphfix.backends.base import StageError
from graphfix.backends.ethos_n.compiled_network import CompiledNetwork, command_stream_version, driver_release
from graphfix.backends.ethos_n.read_back.cascading import replay as cascading
from graphfix.backends.ethos_n.read_back.default import replay as default
from graphfix.backends.ethos_n.read_back.errors import Miscompiled, Unreadable
from graphfix.backends.ethos_n.read_back.meaning import Meaning
from graphfix.backends.ethos_n.variant import Variant
from graphfix.backends.tflite.graph import Graph

__all__ = ["Miscompiled", "Unreadable", "read_back", "was_read_back"]

_REPLAYS = {(3, 1): default.replay, (8, 0): cascading.replay}


def read_back(
    graph: Graph, content: bytes, input_ports: Sequence[int], output_ports: Sequence[int], variant: Variant
) -> None:
    """Raises `Miscompiled` or `Unreadable`. The ports say which of the stage's each compiled input and output is."""
    try:
        network, replay = CompiledNetwork.read(content), _REPLAYS[command_stream_version(content) or (0, 0)]
    except (LookupError, ValueError, struct.error) as error:
        raise Unreadable from error
    meaning = Meaning(graph)
    try:
        replay(meaning, network, input_ports, output_ports, variant)
    except StageError as error:
        error.tensor = error.tensor or meaning.last_matched
        raise
    except (LookupError, ValueError, struct.error) as error:  # Such as a buffer that the network does not have.
        problem = f"it has a command that cannot be followed ({type(error).__name__}: {error})"
        raise Miscompiled(problem, meaning.last_matched) from error


def was_read_back(
    graph: Graph,
    content: bytes,
    input_ports: Sequence[int],
    output_ports: Sequence[int],
    variant: Variant,
    name: str,
    release: str | None = None,
) -> bool:
    """False if it cannot be read. The error has the `name` of the stage's file, and the compiler's `release`."""
    try:
        read_back(graph, content, input_ports, output_ports, variant)
    except Miscompiled as error:
        message = f"driver stack {release or driver_release(content)} compiled {name} to another network: {error}"
        raise Miscompiled(message, error.tensor) from error
    except Unreadable:
        return False
    return True
