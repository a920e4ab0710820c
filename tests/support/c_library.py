"""Compiles deployed libraries, and calls them through ctypes."""

import ctypes
import json
import platform
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

from graphfix.deploy.project import deploy
from graphfix.evaluate.maps import Mask
from graphfix.evaluate.predictions import Objects
from support.builds import build
from support.graphs import Net

STRICT = "-Wall -Wextra -Wpedantic -Wconversion -Wshadow -Werror"
FORMATS = ("rgb", "bgr", "grey", "nv12", "nv21", "yuyv", "uyvy")
MATRICES, RANGES = ("bt601", "bt709"), ("video", "full")


def call(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


def cmake(project, folder, *settings, flags="", target="all"):
    both = [f"-DCMAKE_{language}_FLAGS={STRICT} {flags}" for language in ("C", "CXX")]
    call("cmake", "-S", project, "-B", folder, *both, *settings)
    call("cmake", "--build", folder, "-j", "2", "--target", target)
    return folder


def as_ppm(picture, path):
    Image.fromarray(picture).save(path)
    return path


def parse_objects(text):
    rows = json.loads(text)
    boxes, scores, classes = (np.array([row[key] for row in rows]) for key in ("box", "score", "class"))
    keypoints = np.array([row["keypoints"] for row in rows]) if rows and "keypoints" in rows[0] else None
    return Objects(boxes.reshape(-1, 4), scores, classes.astype(int), keypoints)


def _struct(**fields):
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


_int, _size, _pointer, _float = ctypes.c_int, ctypes.c_size_t, ctypes.c_void_p, ctypes.c_float
_Frame = _struct(
    format=_int, width=_int, height=_int, data=_pointer, stride=_size, chroma=_pointer, chroma_stride=_size,
    region=_pointer, matrix=_int, range=_int,
)  # fmt: skip
_Tensor = _struct(name=ctypes.c_char_p, type=_int, rank=_int, shape=ctypes.c_int64 * 8, data=_pointer, bytes=_size)
_Object = _struct(
    box=_float * 4, score=_float, class_id=_int, count=_int, angle=_float, keypoints=ctypes.POINTER(_float)
)
_Map = _struct(left=_int, top=_int, width=_int, height=_int, channels=_int, type=_int, bytes=_size)
_Class = _struct(class_id=_int, score=_float)
_Text = _struct(text=ctypes.c_char_p, classes=ctypes.POINTER(_int), count=_int, score=_float)
_Timing = _struct(step=ctypes.c_char_p, milliseconds=ctypes.c_double, cycles=ctypes.c_uint64)


class LibraryError(Exception):
    pass


@dataclass(frozen=True)
class Runtime:
    """The fixed part, compiled once for many models."""

    archive: Path

    @classmethod
    def build(cls, project, folder):
        return cls(cmake(project, folder) / "libgraphfix_runtime.a")

    @classmethod
    def of_any_model(cls, folder):
        net = Net()
        deploy(build(net.model(net.conv(net.input(1, 3, 4, 4), 4)), folder).folder, folder / "library")
        return cls.build(folder / "library", folder / "runtime")

    def open(self, project, *more):
        """`more` are for the compiler."""
        (file,) = project.glob("*.gfm")
        shared = project / "library.so"
        call(
            *("c++", "-std=c++17", "-O2", "-ffp-contract=off", *STRICT.split(), "-shared", "-fPIC", "-o", shared),
            *(f"-I{project / folder}" for folder in ("include", "runtime")),
            *(project / "model" / "definition.cpp", *project.glob(f"model/*{platform.machine()}.o")),
            *("-Wl,--whole-archive", self.archive, "-Wl,--no-whole-archive,--no-undefined", "-pthread", *more),
        )
        return Model(ctypes.CDLL(str(shared)), file)


class Model:
    def __init__(self, library, file):
        self._library, self._handle = library, _pointer()
        library.gf_last_error.restype = library.gf_class_name.restype = ctypes.c_char_p
        definition = _int.in_dll(library, f"gf_{file.stem}_definition")
        self._check(library.gf_open(ctypes.byref(definition), bytes(file), ctypes.byref(self._handle)))

    def __del__(self):
        self._library.gf_close(self._handle)

    def _check(self, status):
        if status:
            raise LibraryError(self._library.gf_last_error().decode())

    def call(self, function, *arguments):
        self._check(self._library[f"gf_{function}"](self._handle, *arguments))

    def _list(self, function, kind, *arguments):
        items, count = ctypes.POINTER(kind)(), _int()
        self.call(function, *arguments, ctypes.byref(items), ctypes.byref(count))
        return [items[index] for index in range(count.value)]

    def run(self, feeds):
        """`feeds` are in the model's order."""
        arrays = [np.ascontiguousarray(values) for values in feeds.values()]
        tensors = (_Tensor * len(arrays))(*(_Tensor(data=each.ctypes.data, bytes=each.nbytes) for each in arrays))
        self.call("run_tensors", tensors, len(arrays))
        return self

    def frame(
        self,
        pixels,
        kind="rgb",
        *,
        chroma=None,
        region=None,
        colours=("bt601", "video"),
        width=None,
        function="run_frame",
    ):
        """The arrays' rows may have gaps between them. A packed frame of odd `width` has a column to spare."""
        width = width or pixels.shape[1]
        frame = _Frame(FORMATS.index(kind), width, len(pixels), pixels.ctypes.data, pixels.strides[0])
        frame.matrix, frame.range = MATRICES.index(colours[0]), RANGES.index(colours[1])
        if chroma is not None:
            frame.chroma, frame.chroma_stride = chroma.ctypes.data, chroma.strides[0]
        if region is not None:
            frame.region = (region := np.array(region, np.float32)).ctypes.data
        self.call(function, ctypes.byref(frame))
        return self

    def outputs(self):
        results = {}
        for index in range(self._library.gf_output_count(self._handle)):
            self.call("output", index, ctypes.byref(tensor := _Tensor()))
            content, dtype = (
                ctypes.string_at(tensor.data, tensor.bytes),
                onnx.helper.tensor_dtype_to_np_dtype(tensor.type),
            )
            results[tensor.name.decode()] = np.frombuffer(content, dtype).reshape(tensor.shape[: tensor.rank])
        return results

    def objects(self, confidence, iou=0.7):
        found = self._list("detect", _Object, _float(confidence), _float(iou))
        keypoints = None
        if found and found[0].count:
            keypoints = np.array([each.keypoints[: 3 * each.count] for each in found]).reshape(len(found), -1, 3)
        boxes = np.array([each.box[:] for each in found]).reshape(-1, 4)
        scores, classes = np.array([each.score for each in found]), np.array([e.class_id for e in found], int)
        angles = np.array([each.angle for each in found]) if self.text("task") == "oriented" else None
        return Objects(boxes, scores, classes, keypoints, angles=angles)

    def _pixels(self, function, *arguments):
        self.call(function, *arguments, None, _size(0), ctypes.byref(area := _Map()))
        pixels = np.empty((area.height, area.width, area.channels), onnx.helper.tensor_dtype_to_np_dtype(area.type))
        self.call(function, *arguments, _pointer(pixels.ctypes.data), _size(pixels.nbytes), ctypes.byref(area))
        return area, pixels

    def mask(self, index):
        area, pixels = self._pixels("read_mask", index)
        return Mask(area.left, area.top, pixels[..., 0].astype(bool))

    def map(self):
        return self._pixels("read_map")[1]

    def ranking(self, most):
        return {each.class_id: each.score for each in self._list("classify", _Class, most)}

    def line(self):
        self.call("read_text", ctypes.byref(line := _Text()))
        return None if line.text is None else line.text.decode(), line.classes[: line.count], line.score

    def timings(self):
        return {each.step.decode(): each.milliseconds for each in self._list("timings", _Timing)}

    def class_name(self, number):
        return self._library.gf_class_name(self._handle, number)

    def text(self, function):
        getter = ctypes.CFUNCTYPE(ctypes.c_char_p, _pointer)((f"gf_{function}", self._library))
        return getter(self._handle).decode()
