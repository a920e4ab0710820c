import onnx
import pytest
from support.builds import build
from support.graphs import random_feeds
from support.rewriting import plan

from models.builders import BUILDERS


@pytest.mark.parametrize("name", BUILDERS)
def test_each_builder_is_valid_and_makes_one_npu_stage(name):
    model = BUILDERS[name](64, 64)
    onnx.checker.check_model(model, full_check=True)
    assert plan(model, gates="static").devices == ["npu"]


@pytest.mark.ethos_n
def test_the_pose_net_compiles_at_a_twentieth_of_its_size(tvmc, tmp_path):
    model = BUILDERS["resnet50_pose"]()
    built = build(model, tmp_path, random_feeds(model, 3), separable=True, prune=0.7, prune_by="l1", tvmc=tvmc)
    assert (built.stages, [step.status for step in built.report.compiles]) == (["npu"], ["compiled"])
    assert len(built.tflites()[0]) <= 0.05 * model.ByteSize()
