"""Properties of seeded random networks. `--seeds N` tries more of them."""

import numpy as np
from support.builds import build
from support.graphs import run_onnx
from support.random_nets import options_for, random_net
from support.rewriting import plan
from support.tflite_forms import traps_in

ONCE_WRONG = (28, 98, 158, 184, 195)


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", sorted({*range(metafunc.config.getoption("--seeds")), *ONCE_WRONG}))


def test_passes_keep_outputs_and_a_second_run_changes_nothing(seed):
    result = plan(random_net(seed), **options_for(seed)).assert_exact()
    assert set(result.refused) <= {"Add", "Mul"}  # Arithmetic on an output is left to the CPU.
    assert plan(result.model, **options_for(seed)).changed_by == []


def test_tflite_agrees_with_the_qdq_model_within_rounding(seed, tmp_path):
    built = build(random_net(seed), tmp_path, **options_for(seed))
    assert [trap for content in built.tflites() for trap in traps_in(content)] == []
    wanted, got = run_onnx(built.onnx(), built.samples[0]), built.run(built.samples[0])
    for port in built.manifest["stages"][0]["outputs"]:
        if port["name"] in wanted:
            # A tie that rounds the other way is one step where it happens, and later layers amplify it.
            steps = np.abs(got[port["name"]] - wanted[port["name"]]) / port["scale"]
            assert (steps.mean() < 0.75, steps.max() < 8) == (True, True), (steps.mean(), steps.max())


def test_with_the_forms_that_exporters_write_they_keep_their_outputs_and_build(seed, tmp_path):
    model = random_net(seed, exported_forms=True)
    plan(model, **options_for(seed)).assert_exact()
    assert [
        trap for content in build(model, tmp_path, **options_for(seed)).tflites() for trap in traps_in(content)
    ] == []
