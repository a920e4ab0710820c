"""Calibration samples: some to fit on, and some held back to check the result."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Literal

import numpy as np

from graphfix.data.arrays import ArrayFile
from graphfix.data.dataset_yaml import Split, images_of, is_yaml
from graphfix.data.images import IMAGE_SUFFIXES, ImageStore, read_image
from graphfix.data.inputs import Feeds, InputSpec
from graphfix.data.lazy_feeds import LazyFeeds
from graphfix.data.preprocess import Preprocess
from graphfix.errors import GraphfixError

GENERATED_COUNT = 32
MOST_SPARE = 248

Origin = Literal["images", "arrays", "generated"]


@dataclass(frozen=True)
class Calibration:
    fit: LazyFeeds
    check: LazyFeeds
    origin: Origin
    warnings: tuple[str, ...]
    spare: Sequence[Feeds] = ()
    """More that nothing is fitted on. With `check`, they judge the finished build."""

    @property
    def used(self) -> LazyFeeds:
        """`check`, and then `fit`."""
        return replace(self.fit, keys=list(dict.fromkeys([*self.check.keys, *self.fit.keys])))

    def without(self, places: Collection[int]) -> "Calibration":
        """Less these of `used`. As many are held back as before, while one is left to fit on."""
        kept = replace(self.fit, keys=[key for at, key in enumerate(self.used.keys) if at not in places])
        held_back = min(len(self.check), len(kept) - 1)
        return replace(self, fit=kept[held_back:], check=kept[:held_back])

    @cached_property
    def digest(self) -> str:
        return digest_of(self.used)


def digest_of(samples: Sequence[Feeds]) -> str:
    """The SHA-256 of those of the images' files, or of the arrays' values."""
    if paths := image_files(samples):
        contents: Iterator[bytes] = map(Path.read_bytes, paths)
    else:
        contents = (values.tobytes() for feeds in samples for values in feeds.values())
    return hashlib.sha256(b"".join(hashlib.sha256(each).digest() for each in contents)).hexdigest()


def load_samples(
    source: Path | None,
    inputs: Sequence[InputSpec],
    preprocess: Preprocess,
    *,
    count: int = 200,
    held_back: int = 8,
    seed: int = 0,
) -> Calibration:
    """Draw samples from a folder of images, one image, a dataset YAML, or a .npy or .npz file. None generates them."""
    if count < 1 or held_back < 1:
        raise GraphfixError(f"Calibration needs at least one sample, not {min(count, held_back)}.")
    if seed < 0:
        raise GraphfixError(f"The seed must be zero or more, not {seed}.")
    if source is None:
        return _generated(inputs, preprocess, min(count, GENERATED_COUNT), held_back, seed)
    used = count + held_back
    samples, warnings = read_samples(source, inputs, preprocess, used + MOST_SPARE, seed, "train")
    samples, spare = (_part(samples, part, inputs, preprocess) for part in (slice(used), slice(used, None)))
    origin: Origin = "arrays" if holds_arrays(source) else "images"
    if len(samples) == 1:
        warnings.append("There is only one sample, so it is reused for checking: the check will flatter.")
        return Calibration(samples, samples, origin, tuple(warnings))
    checked = max(1, min(held_back, len(samples) // 8), len(samples) - count)
    return Calibration(samples[checked:], samples[:checked], origin, tuple(warnings), spare)


def unseen(data: Calibration) -> Sequence[Feeds]:
    count = len(data.check)
    return LazyFeeds(
        lambda at: data.check[at] if at < count else data.spare[at - count], range(count + len(data.spare))
    )


def read_samples(
    source: Path,
    inputs: Sequence[InputSpec],
    preprocess: Preprocess,
    limit: int | None,
    seed: int = 0,
    split: Split = "val",
) -> tuple[LazyFeeds, list[str]]:
    """Up to `limit` samples in a seeded order, and warnings."""
    if not source.exists():
        raise GraphfixError(f"There is no file or folder {source}.")
    if holds_arrays(source):
        return _from_arrays(source, inputs, limit, seed)
    return _from_images(source, inputs, preprocess, limit, seed, split)


def _part(samples: LazyFeeds, part: slice, inputs: Sequence[InputSpec], preprocess: Preprocess) -> LazyFeeds:
    """A model with several image inputs gets neighbouring images, which must come from the same part."""
    return image_feeds(paths[part], inputs, preprocess) if (paths := image_files(samples)) else samples[part]


def holds_arrays(source: Path) -> bool:
    return source.is_file() and source.suffix.lower() in (".npy", ".npz")


def _generated(
    inputs: Sequence[InputSpec], preprocess: Preprocess, count: int, held_back: int, seed: int
) -> Calibration:
    from graphfix.data.synthetic import generated_feeds  # only this path pays for importing SciPy

    def read(index: int) -> Feeds:
        return generated_feeds(inputs, preprocess, np.random.default_rng([seed, index]))

    samples = LazyFeeds(read, range(held_back + count), are_generated=True)
    warning = (
        "No calibration data was given, so generated images stand in and accuracy will suffer. "
        "Pass --calib with a folder of real images."
    )
    return Calibration(samples[held_back:], samples[:held_back], "generated", (warning,))


def _from_arrays(path: Path, inputs: Sequence[InputSpec], wanted: int | None, seed: int) -> tuple[LazyFeeds, list[str]]:
    arrays = ArrayFile(path, inputs)
    chosen = np.random.default_rng(seed).permutation(arrays.count)[:wanted].tolist()
    for index in chosen:
        arrays.read(index)  # a bad value stops the run now, not minutes into it
    return LazyFeeds(arrays.read, chosen), arrays.warnings()


def _from_images(
    source: Path, inputs: Sequence[InputSpec], preprocess: Preprocess, wanted: int | None, seed: int, split: Split
) -> tuple[LazyFeeds, list[str]]:
    for spec in inputs:
        if not spec.layout:
            raise GraphfixError(
                f"Input {spec.describe()} is not an image, so it cannot be filled from {source}. "
                "Fix its value with --input-value, name the output that feeds it with --state, or "
                f"give a .npz file of ready tensors with the keys {[each.name for each in inputs]}."
            )
    paths, warnings = _readable_images(source, wanted, seed, split)
    return image_feeds(paths, inputs, preprocess), warnings


def image_files(samples: Sequence[Feeds]) -> list[Path]:
    """Empty if they are not read from images."""
    if isinstance(samples, LazyFeeds) and samples.images:
        return [samples.images.paths[key] for key in samples.keys]
    return []


def image_feeds(paths: Sequence[Path], inputs: Sequence[InputSpec], preprocess: Preprocess) -> LazyFeeds:
    store = ImageStore(paths)
    return LazyFeeds(partial(_from_store, store, inputs, preprocess), range(len(paths)), store)


def prepared_anew(samples: Sequence[Feeds], inputs: Sequence[InputSpec], preprocess: Preprocess) -> Sequence[Feeds]:
    """The same images, for other inputs or with other preprocessing. Arrays stay as they are."""
    if not (isinstance(samples, LazyFeeds) and samples.images):
        return samples
    return LazyFeeds(partial(_from_store, samples.images, inputs, preprocess), samples.keys, samples.images)


def _from_store(store: ImageStore, inputs: Sequence[InputSpec], preprocess: Preprocess, key: int) -> Feeds:
    """An input that is no image is a state, and gets zeros."""
    images = [spec for spec in inputs if spec.layout]
    found = {s.name: store.tensor((key + at) % len(store.paths), s, preprocess) for at, s in enumerate(images)}
    return {spec.name: found[spec.name] if spec.layout else np.zeros(spec.shape, spec.dtype) for spec in inputs}


def _readable_images(source: Path, wanted: int | None, seed: int, split: Split) -> tuple[list[Path], list[str]]:
    if source.is_file() and source.suffix.lower() not in IMAGE_SUFFIXES and not is_yaml(source):
        raise GraphfixError(f"{source} is not a folder of images, an image, a dataset's .yaml, or a .npy or .npz file.")
    found = images_of(source, split)
    if not found:
        raise GraphfixError(f"There are no images (JPEG, PNG, BMP, TIFF, WebP) in {source} or its subfolders.")
    readable: list[Path] = []
    problems = []
    for index in np.random.default_rng(seed).permutation(len(found)):
        try:
            read_image(found[index], thumbnail=True)
        except GraphfixError as error:
            problems.append(str(error))
            continue
        readable.append(found[index])
        if len(readable) == wanted:
            break
    if not readable:
        raise GraphfixError(f"No image in {source} is readable. {problems[0]}")
    return readable, [f"{problem} It was skipped." for problem in problems]
