"""A back end is one class and one registration."""

import gzip
from dataclasses import replace

import numpy as np
import pytest
from support.builds import build
from support.commands import relu, sandwich

import graphfix as gf
from graphfix.backends.registry import BACKENDS

MODEL = sandwich(relu)


class Zipped(gf.TfliteBackend):
    """It has a file format of its own, so only it can simulate a stage."""

    name = "zipped"

    def write(self, name, network, integer, folder):
        written = super().write(name, network, integer, folder)
        plain = folder / written.entry.file
        (folder / f"{name}.gz").write_bytes(gzip.compress(plain.read_bytes()))
        plain.unlink()
        return replace(written, entry=replace(written.entry, file=f"{name}.gz"))

    def simulate(self, file, entry):
        plain = file.with_name("unzipped")
        plain.write_bytes(gzip.decompress(file.read_bytes()))
        runner = super().simulate(plain, entry)
        plain.unlink()
        return runner


def test_a_back_end_writes_and_simulates_its_own_format(tmp_path, monkeypatch):
    built = build(MODEL, tmp_path / "own", count=16, target=replace(gf.base_target("ethos-n78"), backend=Zipped()))
    assert (built.tflites(), built.report.status, len(built.report.layers)) == ([], "ok", 2)
    with pytest.raises(gf.GraphfixError, match=r"npu\.gz needs the back end 'zipped'"):
        gf.open_build(built.folder)
    monkeypatch.setitem(BACKENDS, Zipped.name, Zipped)
    np.testing.assert_equal(
        built.run(built.samples[0]), build(MODEL, tmp_path / "usual", count=16).run(built.samples[0])
    )


def test_a_tflite_build_opens_without_its_back_end(tmp_path):
    class Unregistered(gf.TfliteBackend):
        name = "unregistered"

    assert build(MODEL, tmp_path, target=replace(gf.base_target("ethos-n78"), backend=Unregistered())).error() < 0.05


def test_replace_takes_whichever_of_the_two_ways_was_changed():
    base, vela = gf.base_target("ethos-n78"), gf.base_target("ethos-u55").backend
    assert replace(base, name="renamed").backend is base.backend
    swapped = replace(base, backend=vela)
    assert (swapped.backend, swapped.compiler, swapped.deconv_scales) == (vela, "vela", "channel")
    assert replace(swapped, compiler_options={"accelerator-config": "other"}).backend.settings != vela.settings
    assert not replace(swapped, deconv_scales="tensor").backend.forms.deconvs_by_channel
