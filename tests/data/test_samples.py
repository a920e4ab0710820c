import gc
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from graphfix.data.inputs import InputSpec
from graphfix.data.preprocess import Preprocess
from graphfix.data.samples import load_samples
from graphfix.errors import GraphfixError

IMAGE = InputSpec("x", (1, 3, 8, 8), "float32")
RAW = Preprocess(scale=1)


def write_greys(folder, count):
    for level in range(count):
        Image.new("L", (8, 8), level).save(folder / f"{level}.png")


def levels(samples, name="x"):
    return [int(feeds[name].flat[0]) for feeds in samples]


def numbered(count, shape):
    return np.arange(count, dtype=np.float64).reshape(-1, *[1] * len(shape)) * np.ones(shape)


@pytest.mark.parametrize(
    ("available", "count", "fit", "check"),
    [(2, 200, 1, 1), (16, 200, 14, 2), (80, 200, 72, 8), (40, 5, 5, 8)],
)
def test_check_samples_are_held_back(tmp_path, available, count, fit, check):
    write_greys(tmp_path, available)
    samples = load_samples(tmp_path, [IMAGE], RAW, count=count)
    assert (len(samples.fit), len(samples.check)) == (fit, check)
    assert len({*levels(samples.fit), *levels(samples.check)}) == fit + check


def test_order_follows_the_seed_and_slices_agree(tmp_path):
    write_greys(tmp_path, 16)
    first, again, other = (load_samples(tmp_path, [IMAGE], RAW, seed=seed).fit for seed in (0, 0, 1))
    assert levels(first) == levels(again) != levels(other)
    assert levels(first[2:9:3]) == levels(first)[2:9:3]
    assert levels([first[-1]]) == levels(first)[-1:]


def test_one_image_is_reused_with_a_warning(tmp_path):
    write_greys(tmp_path, 4)
    samples = load_samples(tmp_path / "3.png", [IMAGE], RAW)
    assert levels(samples.fit) == levels(samples.check) == [3]
    assert "reused" in samples.warnings[0]


def test_a_messy_folder_names_only_the_broken_image(tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep/loop").symlink_to(tmp_path)
    write_greys(tmp_path, 2)
    noise = np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)
    Image.fromarray(noise).save(tmp_path / "deep/A.JPG")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "deep/A.JPG").read_bytes()[:1500])
    (tmp_path / "._0.png").write_bytes(b"\0\5\26\7")
    (tmp_path / "0.txt").write_text("0 0.5 0.5 1 1")
    samples = load_samples(tmp_path, [IMAGE], RAW)
    assert len(samples.fit) + len(samples.check) == 3
    assert len(samples.warnings) == 1 and "cut.jpg" in samples.warnings[0]


def test_two_image_inputs_get_different_images(tmp_path):
    write_greys(tmp_path, 4)
    fit = load_samples(tmp_path, [IMAGE, InputSpec("y", IMAGE.shape, "float32")], RAW).fit
    assert all(x != y for x, y in zip(levels(fit), levels(fit, "y"), strict=True))


def test_unusable_folders(tmp_path):
    with pytest.raises(GraphfixError, match="no file or folder"):
        load_samples(tmp_path / "absent", [IMAGE], RAW)
    with pytest.raises(GraphfixError, match="no images"):
        load_samples(tmp_path, [IMAGE], RAW)
    (tmp_path / "a.png").write_text("text")
    with pytest.raises(GraphfixError, match=r"No image .* is readable"):
        load_samples(tmp_path, [IMAGE], RAW)
    with pytest.raises(GraphfixError, match=r"'size'.* not an image.*\.npz"):
        load_samples(tmp_path, [IMAGE, InputSpec("size", (1, 2), "int64")], RAW)


@pytest.mark.parametrize("shape", [(3, 8, 8), (1, 3, 8, 8)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("save", "name"), [(np.save, "a.npy"), (np.savez_compressed, "a.npz")])
def test_arrays_with_or_without_a_batch_axis(tmp_path, shape, order, save, name):
    save(tmp_path / name, np.asarray(numbered(9, shape), order=order))
    samples = load_samples(tmp_path / name, [IMAGE], Preprocess())
    assert sorted(levels(samples.fit) + levels(samples.check)) == list(range(9))
    assert (samples.fit[0]["x"].shape, samples.fit[0]["x"].dtype) == (IMAGE.shape, np.float32)


def test_npz_keys_name_the_inputs(tmp_path):
    inputs = [IMAGE, InputSpec("a/b:0", (2,), "int64")]
    np.savez(tmp_path / "a.npz", **{"a/b:0": numbered(5, (2,)), "x": numbered(5, (3, 8, 8))})
    fit = load_samples(tmp_path / "a.npz", inputs, RAW).fit
    assert levels(fit) == levels(fit, "a/b:0")
    with pytest.raises(GraphfixError, match=r"no array for the inputs \['z'\]"):
        load_samples(tmp_path / "a.npz", [IMAGE, InputSpec("z", (2,), "int64")], RAW)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((4, 8, 8, 3)), r"needs \[N, 3, 8, 8\]"),
        (np.full((4, 3, 8, 8), np.nan), "NaN"),
        (np.full((4, 3, 8, 8), 1e300), "do not fit"),
        (np.zeros((0, 3, 8, 8)), "no samples"),
        (np.array([{}, {}]), "arrays of numbers"),
    ],
)
def test_bad_arrays(tmp_path, array, message):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(GraphfixError, match=message):
        load_samples(tmp_path / "a.npy", [IMAGE], RAW)


def test_a_large_npz_is_never_held_in_memory(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", np.zeros((400, 3, 64, 64), np.float32))
    tracemalloc.start()
    fit = load_samples(tmp_path / "a.npz", [InputSpec("x", (1, 3, 64, 64), "float32")], RAW).fit
    assert sum(1 for _ in fit) == 200
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4_000_000


def test_threads_read_arrays_side_by_side(tmp_path):
    np.save(tmp_path / "a.npy", numbered(40, (3, 8, 8)))
    fit, usual = load_samples(tmp_path / "a.npy", [IMAGE], RAW).fit, gc.get_threshold()
    wanted = levels(fit)

    def read(depth):
        return read(depth - 1) if depth else levels(fit)

    gc.callbacks.append(lambda *_: time.sleep(0))  # So that threads take turns inside NumPy's parsing.
    gc.set_threshold(1, 10**6)
    try:
        with ThreadPoolExecutor(4) as threads:
            assert list(threads.map(read, range(4))) == [wanted] * 4
    finally:
        gc.set_threshold(*usual)
        gc.callbacks.pop()


def test_generated_images_look_like_photographs():
    inputs = [InputSpec("x", (1, 3, 96, 128), "float32"), InputSpec("index", (2,), "int64")]
    samples = load_samples(None, inputs, Preprocess())
    assert (samples.origin, len(samples.fit)) == ("generated", 32) and "--calib" in samples.warnings[0]
    red, green, _ = samples.fit[0]["x"][0]
    assert 0.1 < red.std() < 0.35
    assert np.corrcoef(red.ravel(), green.ravel())[0, 1] > 0.6
    assert np.corrcoef(red[1:].ravel(), red[:-1].ravel())[0, 1] > 0.7
    assert np.array_equal(samples.fit[0]["x"][0, 0], red)
    assert not np.array_equal(samples.check[0]["x"][0, 0], red)
    assert samples.fit[0]["index"].tolist() == [0, 0]


@pytest.mark.parametrize("suffix", [".heic", ".heif", ".HIF"])
def test_a_photo_that_cannot_be_decoded_is_reported(suffix, tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "a.png")
    (tmp_path / f"b{suffix}").write_bytes(b"\0\0\0\x18ftypheic")
    data = load_samples(tmp_path, [InputSpec("x", (1, 3, 4, 4), "float32")], Preprocess())
    assert f"b{suffix}" in data.warnings[0]
