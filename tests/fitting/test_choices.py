import pytest

from graphfix.fitting.choices import Choice, fastest, upgrades, worth_their_cycles


@pytest.mark.parametrize(
    ("effect", "risk", "cycles", "chosen"),
    [(0.002, 0, 1e7, "fit"), (0.002, 0, 1e4, "clip"), (0.05, 0, 1, "fit"), (0.002, 0.05, 1, "fit")],
)
def test_a_faster_choice_must_pay_and_may_not_lose_much(effect, risk, cycles, chosen):
    sites = {"site": [Choice("fit", 0.001, 1000), Choice("clip", effect, 0, risk)]}
    assert worth_their_cycles(sites, cycles)["site"].mode == chosen


@pytest.mark.parametrize(("gain", "chosen"), [(0.01, "fit"), (0.1, "pieces-2")])
def test_a_network_gets_slower_than_its_usual_choices_only_for_a_large_gain(gain, chosen):
    sites = {"site": [Choice("fit", 0.2, 0), Choice("pieces-2", 0.2 - gain, 100)]}
    assert worth_their_cycles(sites, 1000)["site"].mode == chosen


def test_upgrades_pass_over_a_choice_that_a_slower_one_beats_for_its_time():
    choices = [Choice("poor", 0.9, 10), Choice("start", 1.0, 0), Choice("best", 0.1, 40), Choice("good", 0.3, 20)]
    assert [fastest(choices).mode, *(choice.mode for choice, *_ in upgrades(choices, fastest(choices)))] == [
        "start",
        "good",
        "best",
    ]


def test_a_limit_on_the_cycles_drops_the_choices_that_gain_least():
    sites = {f"{gain}": [Choice("fit", 0.01, 0), Choice("exact", 0.01 - gain, 10)] for gain in (0.001, 0.0011, 0.009)}
    modes = [[each.mode for each in worth_their_cycles(sites, 1000, most=most).values()] for most in (30, 20, 0)]
    assert modes == [["exact"] * 3, ["fit", "exact", "exact"], ["fit", "fit", "exact"]]
