"""Reads a compiled Ethos-N network back, and compares it with the TFLite stage that it was made from.

Every value of every tensor gets a label of its own. `meaning` says which step of the NPU must read which labels, and
with what settings. `command_stream` (driver 23.02) and `op_graph` (25.03) replay the compiled passes on labels in
`memory`. So a wrong source, offset or layout shows as labels that no step reads, however the compiler moved the data.

Of the compressed weights, only the first filter's bias, multiplier and zero point are read. Mutations cover the rest.
"""

from support.read_back.meaning import Miscompiled

__all__ = ["Miscompiled"]
