import numpy as np
import onnx
import pytest
from support.commands import graphfix, sandwich
from support.graphs import random_feeds, run_onnx

from graphfix import GraphfixError
from graphfix.evaluate.class_choice import class_numbers, with_only_classes as narrowed_by
from graphfix.evaluate.finding import find_task
from graphfix.evaluate.labels.names import names_in_metadata
from graphfix.evaluate.options import EvalOptions
from graphfix.ir.normalize import normalize
from graphfix.ir.runtime import open_model


@pytest.fixture
def demo(models):
    return normalize(onnx.load(models / "shapes_detector.onnx"))


def with_only_classes(model, chosen, options):
    return narrowed_by(model, chosen, find_task(open_model(model), [], options))


def names_of(model):
    return names_in_metadata({entry.key: entry.value for entry in model.metadata_props})


@pytest.mark.parametrize("kept", [[0], [2], [0, 2], [0, 1, 2]])
def test_the_classes_that_stay_are_unchanged(demo, kept):
    names = [names_of(demo)[number] for number in kept]
    narrowed, (feeds,) = with_only_classes(demo, names[::-1], EvalOptions()), random_feeds(demo)
    (whole,), (part,) = (run_onnx(model, feeds).values() for model in (demo, narrowed))
    np.testing.assert_allclose(part, whole[:, [0, 1, 2, 3, *(4 + number for number in kept)]], atol=1e-4)
    assert list(names_of(narrowed).values()) == names


def test_a_name_wins_over_a_number():
    assert class_numbers(["1", 2], {0: "1", 1: "2", 2: "x"}, 3) == [0, 1]


@pytest.mark.parametrize("chosen", ["circel", "3", "-1"])
def test_an_unknown_class_is_named(demo, chosen):
    with pytest.raises(GraphfixError, match=f"no class '{chosen}'"):
        with_only_classes(demo, [chosen], EvalOptions())


def test_a_model_that_is_no_detector_is_refused():
    with pytest.raises(GraphfixError, match="--classes cannot narrow this model"):
        with_only_classes(normalize(sandwich()), [0], EvalOptions())


def test_a_narrowed_build_writes_less_and_is_scored_on_its_own_class(models, tmp_path):
    model, folder = models / "shapes_detector.onnx", tmp_path / "build"
    whole, part = (graphfix("profile", model, "--json", *flags).json for flags in ([], ["--classes", "2"]))
    assert part["stages"][0]["output_bytes"] < whole["stages"][0]["output_bytes"]
    assert graphfix("run", model, "--classes", 2, "--calib", models / "shapes" / "calib", "-o", folder).status == 0
    scores = graphfix("eval", model, folder, "--data", models / "shapes" / "val", "--json").json
    source, built = (score["metrics"]["box AP"] for score in scores["results"])
    assert built > 0.9 * source > 50
