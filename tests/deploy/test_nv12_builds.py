"""An NPU stage that takes NV12 frames as they are. A network that copies its input shows what it makes of them."""

import ctypes
import os

import numpy as np
import onnx
import pytest
from support.builds import build
from support.c_library import LibraryError
from support.frames import IMAGENET, as_yuv, smooth_picture, yuv_frame
from support.graphs import Net
from support.stand_in import StandIn

from graphfix import GraphfixError, Options, Preprocess
from graphfix.data.images import prepare
from graphfix.data.inputs import image_tensor
from graphfix.ir.runtime import input_specs

WIDTH, HEIGHT = 48, 20
BT601 = "bt601", "video"


def copying_net(form="float", size=(HEIGHT, WIDTH), channels=3):
    net = Net()
    if form == "float":
        x = net.input(1, channels, *size)
    else:
        x = net.input(1, *size, 3, dtype=onnx.TensorProto.UINT8 if "uint8" in form else onnx.TensorProto.FLOAT)
        x = net.Cast(net.Transpose(x, perm=[0, 3, 1, 2]), to=onnx.TensorProto.FLOAT)
    return net.model(net.Conv(x, np.ones((channels, 1, 1, 1)), group=channels))


def for_a_camera(model, preprocess=Preprocess()):  # noqa: B008
    spec = input_specs(model)[0]
    extremes = np.random.default_rng(0).choice(np.uint8([0, 255]), (4, *spec.size[::-1], 1)).repeat(3, 3)
    samples = [{spec.name: image_tensor(each, spec, preprocess)} for each in extremes]
    return {"samples": samples, "preprocess": preprocess, "camera": "nv12"}


def in_levels(outputs, preprocess, is_bytes):
    values = next(iter(outputs.values()))[0].transpose(1, 2, 0)
    values = values if is_bytes else (values * preprocess.std + preprocess.mean) / preprocess.scale
    return (values[..., ::-1] if preprocess.bgr else values).clip(0, 255)  # The port's range is that of all channels.


def as_buffer(frame):
    planes = np.concatenate([frame["pixels"].ravel(), frame["chroma"].ravel()])
    os.write(descriptor := os.memfd_create("frame"), planes.tobytes())
    return descriptor, planes


def imported(model, descriptor):
    model.call("import_frame", descriptor, ctypes.byref(handle := ctypes.c_int()))
    return handle.value


@pytest.mark.parametrize(
    ("form", "preprocess", "colours"),
    [
        ("float", Preprocess(), BT601),
        ("nhwc", Preprocess("stretch", bgr=True, **IMAGENET), ("bt709", "full")),
        ("uint8 nhwc", Preprocess(), ("bt709", "video")),
    ],
)
def test_the_npu_converts_the_colours(form, preprocess, colours, deployed):
    model = copying_net(form)
    name = colours[0] + "-full" * (colours[1] == "full")
    library, spec = deployed(model, colours=name, **for_a_camera(model, preprocess)), input_specs(model)[0]
    assert library.built.stages == ["npu"] and library.built.report.frame.steps[0].milliseconds == 0
    library.model.call("self_check")

    def seen(outputs):
        return in_levels(outputs, preprocess, "uint8" in form)

    rng = np.random.default_rng(0)
    yuv = rng.integers(16, 256, (HEIGHT, WIDTH, 3), np.uint8)
    yuv[:4, :, 1:], yuv[4:6] = 128, rng.choice([127, 128], (2, WIDTH, 3))  # Where signed bytes wrap.
    shown, frame = yuv_frame(yuv, "nv12", colours)
    found = seen(library.model.frame(**frame).outputs())
    assert np.abs(found - shown).max() < 4.5 and np.abs(found - shown).mean() < 1
    assert np.ptp(found[:4].mean(axis=(0, 1))) < 0.6  # Grey stays grey.

    descriptor, _ = as_buffer(frame)
    handle = imported(library.model, descriptor)
    os.close(descriptor)
    library.model.frame(smooth_picture(WIDTH, HEIGHT, 0))
    library.model.call("run_imported", handle)
    np.testing.assert_array_equal(seen(library.model.outputs()), found)

    for picture in (smooth_picture(WIDTH, HEIGHT, 1), smooth_picture(131, 70, 2)):
        feeds = {spec.name: prepare(picture, spec, preprocess)[0]}
        meant = seen(library.python.run(feeds))
        for outputs in (library.model.frame(picture).outputs(), library.model.run(feeds).outputs()):
            assert np.abs(seen(outputs) - meant).max() < 4.5 and np.abs(seen(outputs) - meant).mean() < 0.5
    blocks = rng.integers(256, size=(HEIGHT // 2, WIDTH // 2, 3), dtype=np.uint8).repeat(2, 0).repeat(2, 1)
    assert np.abs(seen(library.python.run({spec.name: image_tensor(blocks, spec, preprocess)})) - blocks).max() < 5
    other, frame = yuv_frame(as_yuv(blocks, ("bt601", "full")), "nv12", ("bt601", "full"))
    assert np.abs(seen(library.model.frame(**frame).outputs()) - other).max() < 5


def test_a_bad_buffer_is_named(deployed):
    library = deployed(model := copying_net(), **for_a_camera(model)).model
    os.write(short := os.memfd_create("short"), bytes(100))
    with pytest.raises(LibraryError, match="has 100 bytes, and a 48x20 NV12 frame takes 1440"):
        imported(library, short)
    os.close(short)
    with pytest.raises(LibraryError, match="-1 is not a dma-buf"):
        imported(library, -1)
    with pytest.raises(LibraryError, match="gave no handle 0"):
        library.call("submit_imported", 0)


def test_another_build_takes_no_buffer(demo_project, runtime):
    with pytest.raises(LibraryError, match="build it with --camera nv12"):
        imported(runtime.open(demo_project), 0)


def test_what_cannot_take_a_frame_is_refused(tmp_path):
    net = Net()
    for model, cause in [
        (copying_net(size=(20, 40)), "multiples of 4 and 16"),
        (copying_net(channels=1), "needs 3 channels"),
        (net.model(net.conv(net.Sin(net.input(1, 3, HEIGHT, WIDTH)), 16)), "it goes to cpu_1"),
    ]:
        with pytest.raises(GraphfixError, match=cause):
            build(model, tmp_path, **for_a_camera(model))
    with pytest.raises(GraphfixError, match="needs the image flags"):
        build(copying_net(), tmp_path, camera="nv12")
    with pytest.raises(GraphfixError, match="--colours describes the frames of --camera nv12"):
        Options(colours="bt709")


def stem(height, width):
    net = Net()
    return net.model(net.conv(net.Relu(net.conv(net.input(1, 3, height, width), 16, 3, 2)), 16, 3))


@pytest.mark.ethos_n
@pytest.mark.parametrize("size", [(HEIGHT, WIDTH), (224, 224), (384, 640)])
@pytest.mark.parametrize("release", ["23.02", "25.03", "tvmc"])
def test_arms_compilers_keep_its_meaning(release, size, sdk_of, tmp_path, request):
    tools = {"tvmc": request.getfixturevalue("tvmc")} if release == "tvmc" else {"sdk": sdk_of(release)}
    (step,) = build(model := stem(*size), tmp_path, **tools, **for_a_camera(model)).report.compiles
    assert step.status == "compiled" and "and read back" in step.detail and not step.relowered


@pytest.mark.ethos_n
@pytest.mark.parametrize("release", ["23.02", "25.03"])
def test_the_driver_gives_the_npu_the_cameras_own_buffer(release, sdk_of, tmp_path):
    built = build(model := stem(HEIGHT, WIDTH), tmp_path, sdk=sdk_of(release), **for_a_camera(model))
    board = StandIn(built.folder, sdk_of(release), tmp_path)
    board.simulate(built.samples[0])
    descriptor, planes = as_buffer(yuv_frame(as_yuv(smooth_picture(WIDTH, HEIGHT, 0), BT601), "nv12", BT601)[1])
    handle = imported(board.model, descriptor)
    os.pwrite(descriptor, planes[::-1].tobytes(), 0)  # The camera's next frame.
    board.call(lambda library: [library.call("submit_imported", handle), library.call("wait")])
    np.testing.assert_array_equal(board.given(), planes[::-1])
    assert board.model.timings()["input"] == 0
    board.call(lambda library: library.frame(np.full((HEIGHT, WIDTH, 3), 255, np.uint8)))
    assert set(board.given()) == {235, 128} and os.pread(descriptor, len(planes), 0) == planes[::-1].tobytes()
    os.close(descriptor)
