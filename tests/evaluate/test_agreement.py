import numpy as np

from graphfix.evaluate.agreement import COLLAPSED, DEGRADED, agreement


def faint_scores(logits):
    return [{"scores": 1 / (1 + np.exp(-logits))}]


def test_missing_a_chance_score_of_an_empty_image_is_no_collapse():
    rng = np.random.default_rng(0)
    logits = rng.normal(-10, 2, (1, 20, 400))
    close = logits + rng.normal(0, 0.3, logits.shape)
    logits[0, 0, 0] = 0
    assert agreement(faint_scores(logits), faint_scores(close))["scores"] < COLLAPSED
    assert agreement(faint_scores(logits), faint_scores(close), is_faint=True)["scores"] > DEGRADED


def test_ruined_faint_scores_are_still_a_collapse():
    logits = np.random.default_rng(0).normal(-10, 2, (1, 20, 400))
    for ruined in (logits - 30, logits + 10, logits[:, :, ::-1]):
        assert agreement(faint_scores(logits), faint_scores(ruined), is_faint=True)["scores"] < COLLAPSED
