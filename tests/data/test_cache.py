import os

import numpy as np
import pytest

from graphfix.data import cache
from graphfix.data.cache import Cache

ROOT = Cache("root", is_kept=True)


def test_a_value_is_made_once_for_each_key():
    assert [ROOT.under(key).get(lambda n=n: n) for n, key in enumerate(["a", "b", "a"])] == [0, 1, 0]


def test_all_of_a_part_counts():
    large, other = np.zeros(5000), np.r_[np.zeros(2500), 1, np.zeros(2499)]
    parts = [1, "1", b"1", [1], {"a": 1}, {"b": 1}, large, other, frozenset("ab"), ROOT, Cache("other")]
    assert len({ROOT.under(part).key for part in parts}) == len(parts)


@pytest.mark.parametrize("which", [Cache(), Cache("root", is_kept=False)])
def test_without_a_key_or_when_off_nothing_is_read_or_written(which, phase_cache):
    ROOT.get(lambda: "stored")
    assert (which.get(lambda: "new"), which.under("other").get(lambda: 1)) == ("new", 1)
    assert [path.name for path in phase_cache.iterdir()] == ["root"]


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-3], lambda b: b[:-9] + b"\1" + b[-8:]])
def test_a_damaged_entry_is_a_miss_and_is_mended(damage, phase_cache):
    ROOT.get(lambda: "x" * 100)
    (phase_cache / "root").write_bytes(damage((phase_cache / "root").read_bytes()))
    assert [ROOT.get(lambda: "again"), ROOT.get(lambda: "never")] == ["again", "again"]


def test_an_entry_under_another_name_is_a_miss(phase_cache):
    ROOT.get(lambda: "one")
    (phase_cache / "root").rename(phase_cache / "other")
    assert Cache("other", is_kept=True).get(lambda: "two") == "two"


def test_the_longest_unused_go_when_it_is_full(phase_cache, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 3500)
    for age, key in enumerate("abc"):
        Cache(key, is_kept=True).get(lambda: bytes(1000))
        os.utime(phase_cache / key, (age, age))
    Cache("a", is_kept=True).get(bytes)
    Cache("d", is_kept=True).get(lambda: bytes(1000))
    Cache("too-large", is_kept=True).get(lambda: bytes(4000))
    assert sorted(path.name for path in phase_cache.iterdir()) == ["a", "c", "d"]
    assert phase_cache.stat().st_mode & 0o077 == 0


def test_a_folder_that_cannot_be_made_only_costs_time(phase_cache):
    phase_cache.write_text("a file")
    assert [ROOT.get(lambda: 1), ROOT.get(lambda: 2)] == [1, 2]
