"""`graphfix compare`, on files written as rtvm writes them."""

import json
import shutil
import tarfile
from unittest import mock

import numpy as np
import pytest
from support.builds import build
from support.commands import graphfix
from support.earlier_builds import as_earlier
from support.graphs import Net
from support.miscompiled_nets import CASES
from support.rtvm import rtvm_saves

from graphfix.backends.rtvm import finish_archive

FUNCTION = "tvmgen_default_ethos_n_main_0"


def expected(folder, stage="npu"):
    return dict(np.load(folder / f"{stage}_expected.npz"))


def shifted(values, steps):
    return (values.astype(int) + steps).clip(-128, 127).astype(np.int8)


def compare(*words):
    result = graphfix("compare", *words)
    return result.status, result.out + result.err


@pytest.fixture(scope="module")
def forked(tmp_path_factory):
    """One NPU stage with two outputs of one shape, and a head."""
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, 8, 8), 16, 3))
    model = net.model(net.Mul(net.Sin(net.conv(x, 4)), net.Exp(net.conv(x, 4))))
    return build(model, tmp_path_factory.mktemp("forked")).folder


@pytest.fixture(scope="module")
def chained(tmp_path_factory):
    """Three NPU stages. The first two have outputs of one shape."""
    net = Net()
    x = net.input(1, 16, 16, 16)
    for _ in range(2):
        x = net.Sin(net.conv(x, 16, 3))
    return build(net.model(net.conv(x, 32, 3)), tmp_path_factory.mktemp("chained")).folder


def test_the_expected_output_matches_and_gives_the_expected_result(forked, tmp_path):
    board = rtvm_saves(tmp_path / "board.npz", expected(forked))
    with pytest.raises(ValueError, match="descr"):
        dict(np.load(board))
    status, text = compare(forked, board, "-o", tmp_path / "out.npz")
    assert status == 0
    assert text.count("100.0% equal") == 2
    np.testing.assert_equal(dict(np.load(tmp_path / "out.npz")), dict(np.load(forked / "expected_output.npz")))
    assert compare(forked, forked / "npu_expected.npz")[0] == 0


def test_the_head_runs_on_the_boards_values(forked, tmp_path):
    board = rtvm_saves(tmp_path / "board.npz", {name: shifted(v, 1) for name, v in expected(forked).items()})
    assert compare(forked, board, "-o", tmp_path / "out.npz")[0] == 0
    (got,), (wanted,) = np.load(tmp_path / "out.npz").values(), np.load(forked / "expected_output.npz").values()
    assert 0 < np.abs(got - wanted).mean() < 0.2 * wanted.std()
    assert compare(forked, board, "--mean-steps", 0.5)[0] == compare(forked, board, "--max-steps", 0)[0] == 1


@pytest.mark.parametrize(("count", "flags"), [(3, []), (1, ["--max-steps", 32])])
def test_wild_values_fail_beyond_one_in_a_hundred_or_a_given_limit(forked, tmp_path, count, flags):
    arrays = expected(forked)
    arrays["output_1"][0, 0, 0, :count] ^= -128
    status, text = compare(forked, rtvm_saves(tmp_path / "board.npz", arrays), *flags)
    assert status == 1
    assert "ok   npu output_0" in text
    assert f"FAIL npu output_1 [1, 8, 8, 4]: mean {count / 2:.2f}" in text


def test_an_output_that_was_never_computed_fails_at_any_tolerance(forked, tmp_path):
    board = rtvm_saves(tmp_path / "board.npz", {name: 0 * values for name, values in expected(forked).items()})
    status, text = compare(forked, board, "--mean-steps", 255, "--max-steps", 255)
    assert (status, "USE_ETHOSN_HW" in text) == (1, True)


@pytest.mark.parametrize(("shifts", "wanted"), [((60, 0), 0), ((0, 60), 1)])
def test_the_last_appended_run_counts(forked, tmp_path, shifts, wanted):
    for steps in shifts:
        rtvm_saves(tmp_path / "board.npz", {name: shifted(v, steps) for name, v in expected(forked).items()})
    status, text = compare(forked, tmp_path / "board.npz")
    assert (status, "holds 2 runs" in text) == (wanted, True)


def test_other_names_go_by_their_numbers(forked, tmp_path):
    first, second = expected(forked).values()
    assert compare(forked, rtvm_saves(tmp_path / "a.npz", {f"{FUNCTION}:1": second, f"{FUNCTION}:0": first}))[0] == 0
    assert compare(forked, rtvm_saves(tmp_path / "b.npz", {f"{FUNCTION}:0": second, f"{FUNCTION}:1": first}))[0] == 1


def test_only_the_last_output_is_checked_but_is_no_pass(forked, tmp_path):
    board = rtvm_saves(tmp_path / "board.npz", {FUNCTION: expected(forked)["output_1"]})
    status, text = compare(forked, board, "-o", tmp_path / "out.npz")
    assert (status, (tmp_path / "out.npz").exists()) == (2, False)
    assert "ok   npu output_1" in text
    assert "only the last of the 2 outputs" in text


def test_stages_are_known_by_file_name_or_by_shape(chained, tmp_path):
    def saved(stage, name):
        return rtvm_saves(tmp_path / name, {FUNCTION: expected(chained, stage)["output_0"]})

    files = [saved("npu_2", "board.npz"), saved("npu_1", "npu_1_output.npz"), saved("npu", "npu.npz")]
    status, text = compare(chained, *files)
    assert (status, text.count("100.0% equal"), "simulated" in text) == (0, 3, False)
    status, text = compare(chained, files[1])
    assert (status, "no file was given: npu, npu_2" in text) == (0, True)
    assert compare(chained, saved("npu", "npu_1_wrong.npz"))[0] == 1
    for words, message in ([saved("npu", "which.npz")], "fits the stages npu, npu_1"), (files[:1] * 2, "second file"):
        status, text = compare(chained, *words)
        assert (status, message in text) == (2, True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda v: {"output_0": v, "output_1": v.transpose(0, 3, 1, 2)}, "[1, 8, 8, 4] (NHWC), not int8 [1, 4, 8, 8]"),
        (lambda v: {"output_0": v.astype(np.float32), "output_1": v}, "not float32"),
        (lambda v: {"output_0": v}, "it holds 'output_0', but the outputs are output_0, output_1"),
        (lambda v: dict.fromkeys("abc", v), "it holds 'a', 'b', 'c'"),
        (lambda v: {"output_0": np.array([{}])}, "not an .npz file of plain arrays"),
        (lambda v: {}, "holds no arrays"),
    ],
)
def test_wrong_arrays_are_named(forked, tmp_path, change, message):
    status, text = compare(forked, rtvm_saves(tmp_path / "board.npz", change(expected(forked)["output_0"])))
    assert (status, message in text) == (2, True)


def test_bad_files_and_flags_are_named(forked, tmp_path):
    board = rtvm_saves(tmp_path / "board.npz", expected(forked))
    (tmp_path / "short.npz").write_bytes(board.read_bytes()[:300])
    for words, message in [
        ((forked, tmp_path / "short.npz"), "cut short"),
        ((forked, tmp_path / "absent.npz"), "cannot read"),
        ((tmp_path, board), "not a graphfix build"),
        ((forked, board, "--max-steps", "nan"), "--max-steps must be 0 or more"),
        ((forked, board, "-o", board), "is an input"),
        ((forked, board, "-o", forked / "expected_output.npz"), "is an input"),
    ]:
        status, text = compare(*words)
        assert (status, message in text) == (2, True)


def test_a_custom_head_is_reported_as_skipped(tmp_path):
    net = Net()
    built = build(net.model(net.Decode(net.conv(net.input(1, 3, 8, 8), 16, 3), domain="acme")), tmp_path)
    status, text = compare(built.folder, shutil.copy(built.folder / "npu_expected.npz", tmp_path))
    assert (status, "the CPU head was skipped" in text) == (0, True)


def test_each_compiled_output_gets_a_name_on_its_own_storage(tmp_path):
    graph = {
        "nodes": [{"op": "null", "name": "input_0"}, {"op": "tvm_op", "name": FUNCTION}],
        "heads": [[1, 1, 0], [1, 0, 0]],
        "node_row_ptr": [0, 1, 3],
        "attrs": {"storage_id": ["list_int", [0, 1, 2]], "shape": ["list_shape", [[3], [4], [5]]]},
    }
    (tmp_path / "mod.json").write_text(json.dumps(graph))
    (tmp_path / "mod.so").write_bytes(b"code")
    with tarfile.open(tmp_path / "npu.tar", "w") as tar:
        for name in ("mod.so", "mod.json"):
            tar.add(tmp_path / name, name)
    finish_archive(tmp_path / "npu.tar", {})
    with tarfile.open(tmp_path / "npu.tar") as tar:
        graph, library = json.load(tar.extractfile("mod.json")), tar.extractfile("mod.so").read()
    assert library == b"code"
    assert [graph["nodes"][head[0]]["name"] for head in graph["heads"]] == ["output_0", "output_1"]
    assert graph["node_row_ptr"] == [0, 1, 3, 4, 5]
    assert (graph["attrs"]["storage_id"][1], graph["attrs"]["shape"][1][3:]) == ([0, 1, 2, 2, 1], [[5], [4]])


@pytest.mark.ethos_n
def test_the_real_compilers_outputs_are_named_in_the_manifests_order(tvmc, tmp_path):
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, 8, 8), 16, 3))
    built = build(net.model(net.conv(x, 4), net.conv(x, 8)), tmp_path, tvmc=tvmc)
    with tarfile.open(built.folder / "npu.tar") as tar:
        graph = json.load(tar.extractfile("mod.json"))
    shapes = graph["attrs"]["shape"][1]
    named = [(graph["nodes"][node]["name"], shapes[graph["node_row_ptr"][node]]) for node, _, _ in graph["heads"]]
    assert named == [(port["port"], port["shape"]) for port in built.manifest["stages"][0]["outputs"]]


@pytest.mark.parametrize("name", CASES)
def test_an_earlier_build_with_a_miscompiled_form_gets_a_warning(name, tmp_path):
    folder = build(CASES[name].model(), tmp_path, **CASES[name].options).folder
    assert "Warning" not in compare(folder, folder / "npu_expected.npz")[1]
    with mock.patch("graphfix.targets.ethos_n.compiler_rules", return_value=[]):  # For the stored file's ports.
        folder = build(CASES[name].model(), tmp_path / "earlier", **CASES[name].options).folder
    shutil.copy(CASES[name].stored(name), as_earlier(folder) / "npu.tflite")
    status, text = compare(folder, folder / "npu_expected.npz")
    (warning,) = (line for line in text.splitlines() if CASES[name].form in line)
    assert (status, f"{CASES[name].driver} can miscompile" in warning) == (0, True)
