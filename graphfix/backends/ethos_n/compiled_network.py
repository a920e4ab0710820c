"""Reads the serialized network that Arm's Support Library writes, bare or inside a module of TVM 0.18."""

from __future__ import annotations

import io
import re
import struct
from dataclasses import dataclass

_NETWORK = re.compile(rb"ENCN[\x01-\x0f]\x00\x00\x00")
_RELEASES = {(3, 1): "22.11 or 23.02", (5, 0): "23.05", (6, 0): "23.08", (7, 0): "23.11 to 24.10", (8, 0): "25.03"}
"""By the command stream's version, which the firmware checks."""


@dataclass(frozen=True)
class Buffer:
    id: int
    offset: int
    size: int


@dataclass(frozen=True)
class CompiledNetwork:
    constants: dict[int, bytes]
    """Weights and constant operands, by buffer id."""
    for_firmware: dict[int, bytes]
    inputs: list[Buffer]
    outputs: list[Buffer]
    intermediates: list[Buffer]

    @classmethod
    def read(cls, content: bytes) -> CompiledNetwork:
        stream = io.BytesIO(content)
        _, major, _, _ = _numbers(stream, 4)
        for_dma, for_firmware = _sized(stream), _sized(stream)
        tables = [_buffers(stream, has_names=major > 1) for _ in range(5)]
        inputs, outputs, firmware_buffers, dma_buffers, intermediates = tables
        firmware = {buffer.id: _slice(for_firmware, buffer) for buffer in firmware_buffers}
        constants = {buffer.id: _slice(for_dma, buffer) for buffer in dma_buffers}
        return cls(constants, firmware, inputs, outputs, intermediates)

    @property
    def command_stream(self) -> bytes:
        return self.for_firmware[0]


def network_in(module: bytes) -> bytes | None:
    """The first serialized network in the bytes of a `mod.so`, where its length stands before it."""
    for found in _NETWORK.finditer(module):
        size = int.from_bytes(module[max(found.start() - 8, 0) : found.start()], "little")
        if 0 < size <= len(module) - found.start():
            return module[found.start() : found.start() + size]
    return None


def driver_release(network: bytes) -> str | None:
    """The driver stack that compiled a serialized network."""
    version = command_stream_version(network)
    return version and _RELEASES.get(version, "of command stream {}.{}".format(*version))


def command_stream_version(network: bytes) -> tuple[int, int] | None:
    """It reads only what every release writes alike."""
    stream = io.BytesIO(network)
    try:
        _numbers(stream, 4)
        _sized(stream)
        for_firmware = _sized(stream)
        major, minor = struct.unpack_from("<2I", for_firmware, for_firmware.index(b"ENCS") + 4)
    except (struct.error, ValueError):
        return None
    return major, minor


def _numbers(stream: io.BytesIO, count: int) -> tuple[int, ...]:
    return struct.unpack(f"<{count}I", stream.read(4 * count))


def _sized(stream: io.BytesIO) -> bytes:
    return stream.read(*_numbers(stream, 1))


def _buffers(stream: io.BytesIO, *, has_names: bool) -> list[Buffer]:
    buffers = []
    for _ in range(*_numbers(stream, 1)):
        buffers.append(Buffer(*_numbers(stream, 3)))
        if has_names:
            _sized(stream)
    return buffers


def _slice(content: bytes, buffer: Buffer) -> bytes:
    return content[buffer.offset : buffer.offset + buffer.size]
