"""Runs a graphfix build through its shared library. It needs only NumPy, and Python 3.8 or later.

    with Model() as model:
        results = model(picture)

`graphfix deploy` copies this file for each model. The library's header, in include/, says what the results mean.
"""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from ctypes import byref, c_char_p, c_double, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

NAME = "model"
_VERSION = 0
_FOLDERS = "", ""
"""Of the library and of the model file, from this file's own."""

_FORMATS = {"rgb": (3,), "bgr": (3,), "grey": (), "nv12": (), "nv21": (), "yuyv": (2,), "uyvy": (2,)}
"""In the order of `gf_format`, each with the shape of a pixel."""
_COLOURS = {"bt601": (0, 0), "bt709": (1, 0), "bt601-full": (0, 1), "bt709-full": (1, 1)}
_TYPES = {1: "f4", 2: "u1", 3: "i1", 4: "u2", 5: "i2", 6: "i4", 7: "i8", 9: "?", 10: "f2", 11: "f8"}
_MOST_OBJECTS, _SCORE, _CLASS_ID, _JOINTS, _ANGLE, _KEYPOINTS, _OBJECT = 300, 16, 20, 24, 28, 32, 40
"""The offsets of a `gf_object`'s fields, and its size."""
_FLOAT, _INT = np.dtype("f4"), np.dtype("i4")
_CLASS = np.dtype([("class", "i4"), ("score", "f4")])


class Error(RuntimeError):
    """A call of the library failed."""


class Mask(NamedTuple):
    left: int
    top: int
    pixels: np.ndarray  # [height, width] of bool


class Objects(NamedTuple):
    boxes: np.ndarray  # [n, 4]: x1, y1, x2, y2
    scores: np.ndarray
    classes: np.ndarray
    keypoints: np.ndarray | None  # [n, joints, 3]: x, y, confidence
    angles: np.ndarray | None
    masks: list[Mask] | None


class Classes(NamedTuple):
    classes: np.ndarray  # The best first.
    scores: np.ndarray


class Text(NamedTuple):
    text: str | None
    classes: np.ndarray
    score: float


def _struct(**fields: Any) -> Any:
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


_Options = _struct(runs_in_flight=c_int, device=c_char_p, timeout_ms=c_int)
_Frame = _struct(
    format=c_int, width=c_int, height=c_int, data=c_void_p, stride=c_size_t, chroma=c_void_p, chroma_stride=c_size_t,
    region=ctypes.POINTER(c_float), matrix=c_int, range=c_int,
)  # fmt: skip
_Tensor = _struct(name=c_char_p, type=c_int, rank=c_int, shape=c_int64 * 8, data=c_void_p, bytes=c_size_t)
_Map = _struct(left=c_int, top=c_int, width=c_int, height=c_int, channels=c_int, type=c_int, bytes=c_size_t)
_Text = _struct(text=c_char_p, classes=c_void_p, count=c_int, score=c_float)
_Timing = _struct(step=c_char_p, milliseconds=c_double, cycles=c_uint64)


def _copied(address: int | None, dtype: np.dtype, count: int) -> np.ndarray:
    """The library's own memory is good only until its next run."""
    return np.frombuffer(bytearray(ctypes.string_at(address or 0, count * dtype.itemsize)), dtype)


def _described(pixels: np.ndarray, format: str, colours: str) -> Any:
    """A `gf_frame` with no data."""
    if format not in _FORMATS or colours not in _COLOURS:
        raise ValueError(f"format must be one of {', '.join(_FORMATS)}, and colours one of {', '.join(_COLOURS)}")
    shape, number, is_planar = pixels.shape, list(_FORMATS).index(format), format.startswith("nv")
    if pixels.dtype != np.uint8 or len(shape) < 2 or shape[2:] != _FORMATS[format]:
        layout = ", ".join(["height * 3 / 2" if is_planar else "height", "width", *map(str, _FORMATS[format])])
        raise ValueError(f"{format} takes uint8 [{layout}], not {pixels.dtype} {list(shape)}")
    if (number > 2 and shape[1] % 2) or (is_planar and shape[0] % 3):
        raise ValueError(f"{list(shape)} is no {format} frame of even width" + " and height" * is_planar)
    frame = _Frame(number, shape[1], shape[0] * 2 // 3 if is_planar else shape[0])
    frame.matrix, frame.range = _COLOURS[colours]
    return frame


def _load(path: Path) -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(path.absolute()))
    except OSError as error:
        remedy = "" if path.exists() else "; build it with -DBUILD_SHARED_LIBS=ON, and use the module that CMake writes"
        raise Error(f"{error}{remedy}") from None
    for name in ("last_error", "runner", "task", "class_name"):
        getattr(library, f"gf_{name}").restype = c_char_p
    library.gf_usual_iou.restype = c_float
    return library


def _close(library: ctypes.CDLL, handle: c_void_p, owner: int) -> None:
    if os.getpid() == owner:  # A forked child lacks the threads that closing waits for.
        library.gf_close(handle)


class Model:
    """Threads may share one, and then take turns. With an NPU, opening it runs the self-check."""

    def __init__(
        self,
        file: str | os.PathLike[str] | None = None,
        *,
        library: str | os.PathLike[str] | None = None,
        device: str | None = None,
        timeout: float | None = None,
        self_check: bool | None = None,
    ) -> None:
        """`timeout` is in seconds. The two files are found by themselves where CMake built or installed them."""
        if timeout is not None and not 0.001 <= timeout <= 2e6:
            raise ValueError(f"timeout must be from 0.001 to 2,000,000 seconds, not {timeout}")
        here = Path(__file__).resolve().parent
        self._library = _load(Path(library or here / _FOLDERS[0] / f"libgf_{NAME}.so.{_VERSION}"))
        self._lock, self._handle = threading.RLock(), c_void_p()
        options = _Options(1, device and os.fsencode(device), round(1000 * (timeout or 0)))
        definition = c_int.in_dll(self._library, f"gf_{NAME}_definition")
        path = os.fsencode(file or here / _FOLDERS[1] / f"{NAME}.gfm")
        self._check(self._library.gf_open_with(byref(definition), path, byref(options), byref(self._handle)))
        self._close = weakref.finalize(self, _close, self._library, self._handle, os.getpid())
        self._close.atexit = False  # Another thread may still be in a call.
        self._layout: object = None
        self._frame, self._is_multi_label = _Frame(), True
        self._items, self._count = c_void_p(), c_int()
        self._address, self._memory = 0, memoryview(b"")
        self._list = byref(self._items), byref(self._count)
        self.runner: str = self._library.gf_runner().decode()
        self.task: str | None = (self._library.gf_task(self._handle) or b"").decode() or None
        self._usual_iou = c_float(self._library.gf_usual_iou(self._handle))
        self._detects = bool(self._library.gf_can_detect(self._handle))
        self._output_count = self._library.gf_output_count(self._handle)
        self._inputs = [self._tensor("input", at) for at in range(self._library.gf_input_count(self._handle))]
        if self_check or (self_check is None and self.runner != "desktop"):
            self._call("self_check")

    def __call__(
        self,
        pixels: Any,
        format: str = "rgb",
        *,
        colours: str = "bt601",
        region: Any = None,
        confidence: float = 0.25,
        iou: float | None = None,
        most: int = 5,
    ) -> Any:
        """The task's results for one frame, which is laid out as in OpenCV. With no known task, the outputs."""
        pixels = np.asarray(pixels)
        with self._lock:
            if (layout := (pixels.shape, pixels.dtype, format, colours)) != self._layout:  # Seldom, with a camera.
                self._frame, self._layout = _described(pixels, format, colours), layout
            frame = self._frame
            try:
                frame.data, frame.stride = ctypes.addressof(ctypes.c_char.from_buffer(pixels)), 0
            except (TypeError, ValueError):  # It is read-only or empty, or has gaps.
                has_only_gaps = pixels[:1].flags.c_contiguous and pixels.strides[0] >= pixels[:1].nbytes
                pixels = pixels if has_only_gaps else pixels.copy()
                frame.data, frame.stride = pixels.ctypes.data, pixels.strides[0]
            frame.region = None if region is None else (c_float * 4)(*np.reshape(region, 4))
            self._check(self._library.gf_run_frame(self._handle, byref(frame)))
            return self._results(confidence, iou, most)

    def run(self, *inputs: np.ndarray) -> dict[str, np.ndarray]:
        """The source model's outputs, for its inputs in their order."""
        arrays = [np.asarray(each, order="C") for each in inputs]
        for array, wanted in zip(arrays, self._inputs):  # noqa: B905, since the library checks the count.
            dtype, shape = np.dtype(_TYPES[wanted.type]), wanted.shape[: wanted.rank]
            if (array.dtype, list(array.shape)) != (dtype, shape):
                name = wanted.name.decode()
                raise ValueError(f"input {name!r} takes {dtype} {shape}, not {array.dtype} {list(array.shape)}")
        tensors = (_Tensor * len(arrays))(*(_Tensor(data=each.ctypes.data, bytes=each.nbytes) for each in arrays))
        with self._lock:
            self._call("run_tensors", tensors, len(arrays))
            return self.outputs()

    def results(self, *, confidence: float = 0.25, iou: float | None = None, most: int = 5) -> Any:
        """Of the last run. `most` is for a classifier."""
        with self._lock:
            return self._results(confidence, iou, most)

    def outputs(self) -> dict[str, np.ndarray]:
        """Of the last run."""
        with self._lock:
            found = {}
            for index in range(self._output_count):
                tensor = self._tensor("output", index)
                values = _copied(tensor.data, np.dtype("u1"), tensor.bytes).view(_TYPES[tensor.type])
                found[tensor.name.decode()] = values.reshape(tensor.shape[: tensor.rank])
            return found

    def reset_state(self) -> None:
        """For a recurrent model: the next frame gets zeros, in place of what the last one left."""
        with self._lock:
            self._call("reset_state")

    def timings(self) -> dict[str, float]:
        """The milliseconds of each step of the last run."""
        with self._lock:
            self._call("timings", byref(steps := ctypes.POINTER(_Timing)()), byref(count := c_int()))
            return {each.step.decode(): each.milliseconds for each in steps[: count.value]}

    def class_name(self, class_id: int) -> str | None:
        with self._lock:
            name = self._library.gf_class_name(self._handle, int(class_id))
        return None if name is None else name.decode()

    def close(self) -> None:
        with self._lock:
            self._close()
            self._handle.value = None  # The library then refuses every call.

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _results(self, confidence: float, iou: float | None, most: int) -> Any:
        if self._detects:
            if (confidence < 0.01) != self._is_multi_label:  # As `graphfix eval` and `predict` have it.
                self._is_multi_label = not self._is_multi_label
                self._call("set_multi_label", self._is_multi_label)
            overlap = self._usual_iou if iou is None else c_float(iou)
            self._check(self._library.gf_detect(self._handle, c_float(confidence), overlap, *self._list))
            return self._objects()
        if self.task == "classification":
            self._call("classify", min(int(most), 2**31 - 1), *self._list)
            best = _copied(self._items.value, _CLASS, self._count.value)
            return Classes(best["class"], best["score"])
        if self.task == "text":
            self._call("read_text", byref(line := _Text()))
            text = None if line.text is None else line.text.decode()
            return Text(text, _copied(line.classes, _INT, line.count), line.score)
        return self._pixels("read_map")[1] if self.task else self.outputs()

    def _objects(self) -> Objects:
        """Each kind of call into NumPy costs microseconds, so the fields are plain views of one copy."""
        if (address := self._items.value or 0) != self._address:
            self._address, self._memory = (
                address,
                memoryview((ctypes.c_char * (_MOST_OBJECTS * _OBJECT)).from_address(address)),
            )
        count, keypoints, masks = self._count.value, None, None
        rows = bytearray(self._memory[: count * _OBJECT] if count else _OBJECT)
        if joints := int.from_bytes(rows[_JOINTS:_ANGLE], "little"):
            starts = np.ndarray(count, "u8", rows, _KEYPOINTS, (_OBJECT,)).tolist()
            whole = bytearray().join([ctypes.string_at(start, 12 * joints) for start in starts])
            keypoints = np.ndarray((count, joints, 3), _FLOAT, whole)
        elif self.task == "keypoints":
            keypoints = np.zeros((0, 0, 3), _FLOAT)
        if self.task == "instances":
            areas = (self._pixels("read_mask", index) for index in range(count))
            masks = [Mask(area.left, area.top, pixels.view(bool)) for area, pixels in areas]
        return Objects(
            np.ndarray((count, 4), _FLOAT, rows, 0, (_OBJECT, 4)),
            np.ndarray(count, _FLOAT, rows, _SCORE, (_OBJECT,)),
            np.ndarray(count, _INT, rows, _CLASS_ID, (_OBJECT,)),
            keypoints,
            np.ndarray(count, _FLOAT, rows, _ANGLE, (_OBJECT,)) if self.task == "oriented" else None,
            masks,
        )

    def _pixels(self, function: str, *arguments: int) -> tuple[Any, np.ndarray]:
        self._call(function, *arguments, None, None, byref(area := _Map()))
        pixels = np.empty((area.height, area.width, 3)[: 2 + (area.channels > 1)], _TYPES[area.type])
        self._call(function, *arguments, c_void_p(pixels.ctypes.data), c_size_t(pixels.nbytes), byref(area))
        return area, pixels

    def _tensor(self, function: str, index: int) -> Any:
        self._call(function, index, byref(tensor := _Tensor()))
        return tensor

    def _call(self, function: str, *arguments: Any) -> None:
        self._check(getattr(self._library, "gf_" + function)(self._handle, *arguments))

    def _check(self, status: int) -> None:
        if status:
            is_closed = hasattr(self, "_close") and not self._close.alive
            raise Error("the model is closed" if is_closed else self._library.gf_last_error().decode(errors="replace"))
