"""Samples that take no memory until they are used."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, overload

from graphfix.data.cache import Cache
from graphfix.data.inputs import Feeds

if TYPE_CHECKING:  # Lint loads the passes, and needs no Pillow.
    from graphfix.data.images import ImageStore


@dataclass(frozen=True)
class LazyFeeds(Sequence[Feeds]):
    """Each sample is read when it is asked for, and is not kept."""

    read: Callable[[int], Feeds]
    keys: Sequence[int]
    images: "ImageStore | None" = None
    """If the samples come from images, their files by key."""
    cache: Cache = field(default_factory=Cache)
    """For what follows from these samples."""
    are_generated: bool = False

    def name(self, index: int) -> str:
        return str(self.images.paths[self.keys[index]]) if self.images else f"sample {self.keys[index]}"

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[Feeds]:
        return map(self.read, self.keys)

    @overload
    def __getitem__(self, index: int) -> Feeds: ...
    @overload
    def __getitem__(self, index: slice) -> "LazyFeeds": ...
    def __getitem__(self, index: int | slice) -> "Feeds | LazyFeeds":
        if isinstance(index, slice):
            return replace(self, keys=self.keys[index])
        return self.read(self.keys[index])
