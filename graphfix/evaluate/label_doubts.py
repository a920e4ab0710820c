"""Finds labels on which a model fails for a reason of their own. They can judge nothing."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from graphfix.evaluate.geometry import overlaps
from graphfix.evaluate.options import MIN_CONFIDENCE
from graphfix.evaluate.predictions import ClassScores, Objects, Prediction

_FAILS_BELOW = 10
"""In points of the task's most forgiving metric."""
_FORGIVING = {
    "box AP50": "boxes in another form, labels of other images, or wrong image flags",
    "keypoint AP50": "joints in another order, labels of other images, or wrong image flags",
    "mask AP50": "masks of other images, classes in another order, or wrong image flags",
    "oriented AP50": "boxes in another form, labels of other images, or wrong image flags",
    "mIoU": "classes in another order, masks of other images, or wrong image flags",
    "PSNR": "targets of other images, or wrong image flags",
    "characters right": "characters in another order, labels of other images, or wrong image flags",
    "top-1": "classes in another order, labels of other images, or wrong image flags",
    "delta1": "a wrong --depth-scale or --decoder, or wrong image flags",
}
_FEWEST_OF_A_CLASS, _FEWEST_MISTAKEN = 4, 8
_NEARLY_ALWAYS, _LEAST_SHARE = 0.75, 0.05


class Confusion:
    """What the model calls each labelled thing that it finds."""

    def __init__(self) -> None:
        self._called: defaultdict[int, Counter[int]] = defaultdict(Counter)

    def add(self, truth: object, prediction: Prediction) -> None:
        if isinstance(truth, int) and isinstance(prediction, ClassScores):
            self._called[truth][int(prediction.scores.argmax())] += 1
        elif isinstance(truth, Sequence) and isinstance(prediction, Objects) and prediction.angles is None:
            for each in truth:
                scores = prediction.scores * (overlaps(each.box, prediction.boxes) > 0.5)
                if scores.max(initial=0) >= MIN_CONFIDENCE:
                    self._called[int(each.label)][int(prediction.classes[scores.argmax()])] += 1

    def other_order(self, names: Mapping[int, str]) -> str | None:
        """A weak model mixes classes up too, but not into one whose own examples it calls something else."""
        usual = {label: called.most_common(1)[0] for label, called in self._called.items()}
        mistaken = {
            (label, found): count
            for label, (found, count) in usual.items()
            if count >= max(_FEWEST_OF_A_CLASS, _NEARLY_ALWAYS * self._called[label].total())
            and usual.get(found, (None,))[0] != found
        }
        total = sum(called.total() for called in self._called.values())
        if sum(mistaken.values()) < max(_FEWEST_MISTAKEN, _LEAST_SHARE * total):
            return None
        label, found = max(mistaken, key=mistaken.__getitem__)
        label_name, found_name = (repr(names[each]) if each in names else f"class {each}" for each in (label, found))
        return (
            f"their classes seem to be in another order than the model's: of the {self._called[label].total()} it "
            f"finds that are labelled {label_name}, it calls {mistaken[label, found]} {found_name}. Give both the same "
            "names, with --names and the labels' own list"
        )


def failure(metrics: Mapping[str, float]) -> str | None:
    for metric, causes in _FORGIVING.items():
        if metrics.get(metric, 100) < _FAILS_BELOW:
            return f"its {metric} is only {metrics[metric]:.1f}. The usual causes are {causes}"
    return None
