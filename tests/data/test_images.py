import argparse

import cv2
import numpy as np
import pytest
from PIL import Image

from graphfix.cli.image_flags import add_image_flags, preprocess_from
from graphfix.data.images import prepare, read_image
from graphfix.data.inputs import InputSpec
from graphfix.data.preprocess import ImageTransform, Preprocess
from graphfix.errors import GraphfixError

ORANGE = np.full((4, 8, 3), (200, 100, 0), np.uint8)


def nhwc(height, width, dtype="uint8"):
    return InputSpec("x", (1, height, width, 3), dtype)


def parse(*words):
    parser = argparse.ArgumentParser()
    add_image_flags(parser)
    return parser.parse_args(words)


def test_letterbox_is_centred_on_grey():
    tensor, placement = prepare(ORANGE, nhwc(16, 16), Preprocess())
    assert tensor[0, :, 0, 0].tolist() == [114] * 4 + [200] * 8 + [114] * 4
    assert placement == ImageTransform((2, 2), (0, 4))


@pytest.mark.parametrize("seed", range(20))
def test_resizing_gives_opencvs_bytes(seed):
    rng = np.random.default_rng(seed)
    height, width, *size = rng.integers(1, 200, 4).tolist()
    picture = rng.integers(0, 256, (height, width, 3), np.uint8)
    ours = prepare(picture, nhwc(*size), Preprocess("stretch"))[0][0]
    assert np.array_equal(ours, cv2.resize(picture, ours.shape[1::-1]))


def test_stretch_is_bilinear_without_antialiasing():
    row = np.array([0, 10, 30, 250, 0, 50, 70, 250], np.uint8)
    picture = np.broadcast_to(row[None, :, None], (4, 8, 3))
    assert prepare(picture, nhwc(4, 2), Preprocess("stretch"))[0][0, 0, :, 0].tolist() == [20, 60]


def test_crop_takes_the_middle_224_of_256():
    picture = np.random.default_rng(0).integers(0, 255, (256, 256, 3), np.uint8)
    assert np.array_equal(prepare(picture, nhwc(224, 224), Preprocess("crop"))[0][0], picture[16:240, 16:240])


def test_mean_and_std_are_in_the_models_channel_order():
    preprocess = Preprocess("stretch", 0.5, (1, 2, 4), (1, 2, 3), bgr=True)
    tensor, _ = prepare(ORANGE, InputSpec("x", (2, 3, 4, 4), "float32"), preprocess)
    assert tensor[:, :, 0, 0].tolist() == [[-1, 24, 32]] * 2


def test_integer_and_grey_inputs():
    stretch = Preprocess("stretch")
    assert prepare(ORANGE, nhwc(4, 4, "int8"), stretch)[0][0, 0, 0].tolist() == [72, -28, -128]
    assert prepare(ORANGE, InputSpec("x", (1, 1, 4, 4), "uint8"), stretch)[0][0, 0, 0, 0] in (118, 119)


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "CMYK", "I;16"])
def test_every_pixel_format_gives_the_same_grey(tmp_path, mode):
    if mode == "I;16":
        image = Image.fromarray(np.full((4, 4), 102 * 257, np.uint16))
    else:
        image = Image.new("RGB", (4, 4), (102,) * 3).convert(mode)
    image.save(tmp_path / "a.tiff")
    assert np.array_equal(read_image(tmp_path / "a.tiff"), np.full((4, 4, 3), 102))


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(ORANGE).save(tmp_path / "a.jpg", exif=exif)
    assert read_image(tmp_path / "a.jpg").shape == (8, 4, 3)


@pytest.mark.parametrize("scale", ["1/255", "255", "/255", "0.0039216"])
def test_scale_spellings(scale):
    assert preprocess_from(parse("--scale", scale)).describe() == "letterbox, RGB, /255"


@pytest.mark.parametrize("words", [["1,2,3"], ["1", "2", "3"], ["1 2 3"], ["[1,", "2,", "3]"]])
def test_flags_are_laid_over_the_base(words):
    base = Preprocess("crop", bgr=True)
    assert preprocess_from(parse("--mean", *words), base) == Preprocess("crop", mean=(1, 2, 3), bgr=True)


@pytest.mark.parametrize("words", ["--mean 1,2", "--mean red", "--std 0", "--scale 1/0", "--scale nan"])
def test_bad_flags_are_named(words):
    with pytest.raises(GraphfixError, match=words.split()[0][2:]):
        preprocess_from(parse(*words.split()))


@pytest.mark.parametrize("size", [(12000, 9000), (20000, 20000)])
def test_an_image_past_the_limit_is_refused_from_its_header(size, tmp_path):
    (tmp_path / "huge.pgm").write_bytes(b"P5 %d %d 255 " % size)
    with pytest.raises(GraphfixError, match="over 65 megapixels"):
        read_image(tmp_path / "huge.pgm")


def test_32_bit_pixels_are_refused_and_16_bit_ones_in_the_same_mode_are_read(tmp_path):
    Image.fromarray(np.full((4, 4), 102, np.int32)).save(tmp_path / "a.tiff")
    with pytest.raises(GraphfixError, match="32-bit pixels have no known range"):
        read_image(tmp_path / "a.tiff")
    (tmp_path / "a.pgm").write_bytes(b"P5 1 1 65535 " + bytes([102, 102]))
    assert read_image(tmp_path / "a.pgm").tolist() == [[[102] * 3]]
