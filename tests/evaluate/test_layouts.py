"""However an exporter lays a trained model's findings out, they are read as the same findings."""

import numpy as np
import pytest
from scipy.special import expit, logit
from support.task_models import FOLDER

from graphfix import EvalOptions, Preprocess
from graphfix.data.samples import read_samples
from graphfix.evaluate.decoders.anchors import grid
from graphfix.evaluate.decoders.tables import Selection
from graphfix.evaluate.finding import find_task
from graphfix.evaluate.geometry import centres_and_sides
from graphfix.evaluate.predictor import Predictor
from graphfix.ir.runtime import open_model

ANCHORS = (30, 30, 24, 44, 50, 36, 60, 60, 40, 70, 90, 50)


class Relaid:
    """A trained model with `change` after it, and samples."""

    def __init__(self, path, images, runner):
        session = open_model(path)
        self._shape, self._runner = session.inputs[0].shape, runner
        self._run = lambda x: list(session.run({"images": x}).values())
        self.samples = [{"x": each["images"]} for each in read_samples(images, session.inputs, Preprocess(), 8)[0]]
        self.usual = Predictor(
            session, Preprocess(), find_task(session, [{"images": x["x"]} for x in self.samples], EvalOptions())
        )

    def task(self, change, samples=None, metadata=None, **options):
        self.model = self._runner(lambda x: change(*self._run(x)), self._shape, metadata or {})
        return find_task(self.model, samples or self.samples, EvalOptions(**options), Preprocess())

    def pairs(self, change, decoder, **options):
        """What is read from the changed outputs, and from the usual ones."""
        task = self.task(change, **options)
        assert task.decoder == decoder, task.reason
        predictor = Predictor(self.model, Preprocess(), task)
        predictor.selection = self.usual.selection = Selection(0.3)
        return [(predictor.on_feeds(each), self.usual.on_feeds({"images": each["x"]})) for each in self.samples[:3]]

    def assert_same_objects(self, change, decoder, **options):
        for found, usual in self.pairs(change, decoder, **options):
            assert len(usual.scores) and sorted(found.classes) == sorted(usual.classes)
            np.testing.assert_allclose(*(np.sort(each.boxes, 0) for each in (found, usual)), atol=0.01)


@pytest.fixture
def detector(models, runner):
    return Relaid(models / "shapes_detector.onnx", models / "shapes" / "calib", runner)


@pytest.fixture
def relaid(task_of_its_own, runner):
    return lambda name: Relaid(FOLDER / f"{name}.onnx", task_of_its_own(name).calib, runner)


def as_format(boxes, box_format, unit=1):
    """From rows of centres and sizes."""
    low, high = boxes[:, :2] - boxes[:, 2:4] / 2, boxes[:, :2] + boxes[:, 2:4] / 2
    parts = {
        "xyxy": (low, high),
        "yxyx": (low[:, ::-1], high[:, ::-1]),
        "xywh": (low, high - low),
        "cxcywh": (boxes[:, :4],),
    }
    return np.hstack(parts[box_format]) / unit


def with_background(scores):
    return np.hstack([(1 - scores.sum(1, keepdims=True)).clip(1e-6), scores])


@pytest.mark.parametrize("unit", [1, 128])
@pytest.mark.parametrize("box_format", ["xyxy", "yxyx", "xywh", "cxcywh"])
@pytest.mark.parametrize("is_apart", [False, True])
def test_boxes_in_any_format(box_format, unit, is_apart, detector):
    def change(table):
        boxes, scores = as_format(table[0].T, box_format, unit), table[0, 4:].T
        return (scores[None], boxes[None]) if is_apart else np.hstack([boxes, scores])[None]

    usual = (
        "distances"
        if is_apart and (box_format, unit) == ("xyxy", 1)
        else "yolov8"
        if not is_apart and (box_format, unit) == ("cxcywh", 1)
        else "boxes"
    )
    detector.assert_same_objects(change, usual)


@pytest.mark.parametrize(
    "scoring",
    [
        with_background,
        lambda x: np.log(np.roll(with_background(x), -1, 1) + 1e-30) + 5,
        lambda x: logit(x.clip(1e-9, 0.9999)),
    ],
    ids=["background", "softmax logits", "logits"],
)
def test_queries_in_no_order_with_other_scores(scoring, detector):
    order = np.random.default_rng(0).permutation(320)
    detector.assert_same_objects(
        lambda table: (as_format(table[0].T, "cxcywh", 128)[None, order, None], scoring(table[0, 4:].T)[None, order]),
        "boxes",
    )


def listing(predictor, *outputs):
    """Centres and sizes, scores and classes, after suppression."""
    predictor.selection = Selection(0.3)
    found = predictor.decode(outputs)
    return found, np.hstack(centres_and_sides(found.boxes)), found.scores[:, None], found.classes[:, None]


def padded(rows):
    return np.pad(rows, ((0, 20 - len(rows)), (0, 0)))[None]


LISTS = {
    "batch first": lambda b, s, c: np.hstack([0 * c, as_format(b, "xyxy"), c, s]),
    "class first": lambda b, s, c: np.hstack([c, s, as_format(b, "xyxy")]),
    "labels apart": lambda b, s, c: (np.hstack([as_format(b, "xyxy"), s])[None], c.T),
    "four outputs": lambda b, s, c: (padded(as_format(b, "yxyx", 128)), padded(c)[..., 0], padded(s)[..., 0], [len(s)]),
    "y first": lambda b, s, c: padded(np.hstack([as_format(b, "yxyx"), s, c])),
    "fractions": lambda b, s, c: padded(np.hstack([as_format(b, "cxcywh", 128), s, c])),
}


@pytest.mark.parametrize("name", LISTS)
def test_lists_after_nms(name, detector):
    detector.assert_same_objects(lambda table: LISTS[name](*listing(detector.usual, table)[1:]), "listed")


def test_a_list_with_nothing_in_it_is_not_guessed_at(detector):
    blank = [{"x": np.full_like(detector.samples[0]["x"], 0.5)}]
    task = detector.task(lambda table: LISTS["batch first"](*listing(detector.usual, table)[1:]), blank)
    assert task.decoder is None and "has none in these samples" in task.reason


def test_the_user_settles_the_box_format(detector):
    def change(table):
        return LISTS["y first"](*listing(detector.usual, table)[1:])

    assert detector.task(change, box_format="xyxy").decoder == "end-to-end"
    assert detector.task(change, box_format="yxyx").layouts["listed"]["format"] == "yxyx"


def as_yolov5(table):
    """For each stride, [anchors, height, width, values] of sigmoids. Only a cell's first anchor finds anything."""
    rows, (cells, strides), levels = table[0].T, grid(320, (128, 128)), []
    for at, stride in enumerate((8, 16)):
        own = rows[is_own := strides[:, 0] == stride]
        best, sizes = own[:, 4:].max(1, keepdims=True), own[:, 2:4].clip(1) / ANCHORS[6 * at : 6 * at + 2]
        first = np.hstack(
            [(own[:, :2] / stride - cells[is_own] + 0.5) / 2, np.sqrt(sizes) / 2, best, own[:, 4:] / best.clip(1e-9)]
        )
        level = np.stack([first, *[first * [1, 1, 1, 1, 0, 1, 1, 1]] * 2]).clip(1e-6, 1 - 1e-6)
        levels.append(level.reshape(3, 128 // stride, -1, 8))
    return levels


RAW = {
    "table": lambda levels: np.concatenate([each.reshape(1, -1, 8) for each in levels], 1),
    "five axes": lambda levels: tuple(logit(each)[None] for each in levels),
    "sigmoid grids": lambda levels: tuple(
        each.transpose(0, 3, 1, 2).reshape(1, 24, *each.shape[1:3]) for each in levels
    ),
    "logit grids": lambda levels: tuple(logit(each) for each in RAW["sigmoid grids"](levels[::-1])),
}


@pytest.mark.parametrize("name", RAW)
def test_raw_yolov5_needs_its_anchors(name, detector):
    def change(table):
        return RAW[name](as_yolov5(table))

    assert "need --anchors" in detector.task(change).reason
    for found, usual in detector.pairs(change, "yolov5-raw", anchors=ANCHORS):
        # Its formulas cannot reach a centre that is over a cell away.
        assert all(np.abs(found.boxes - box).max(1).min() < 4 for box in usual.boxes)


def test_masks_after_a_top_k(relaid):
    segmenter = relaid("segmenter")

    def change(table, prototypes):
        found, _, scores, classes = listing(segmenter.usual, table, prototypes)
        return padded(np.hstack([found.boxes, scores, classes, found.masks.coefficients])), prototypes

    for found, usual in segmenter.pairs(change, "end-to-end"):
        assert [found.mask(at).runs((96, 96)) for at in range(len(found.scores))] == [
            usual.mask(at).runs((96, 96)) for at in range(len(usual.scores))
        ]
    segmenter.assert_same_objects(
        lambda table, maps: (maps.transpose(0, 2, 3, 1), table.transpose(0, 2, 1)), "yolo-seg"
    )


def test_an_angle_is_known_by_the_head_or_by_the_metadata(relaid):
    oriented = relaid("oriented")

    def listed(table):
        found, boxes, scores, classes = listing(oriented.usual, table)
        return padded(np.hstack([boxes, scores, classes, found.angles[:, None]]))

    assert oriented.usual.decoder.name == "yolo-obb"
    assert oriented.task(lambda table: table).decoder is None
    for change, decoder in ((lambda table: table, "yolo-obb"), (listed, "end-to-end")):
        for found, usual in oriented.pairs(change, decoder, metadata={"task": "obb"}):
            np.testing.assert_allclose(found.outlines, usual.outlines, atol=1e-3)


def softmax(x):
    return (powers := np.exp(x - x.max(1, keepdims=True))) / powers.sum(1, keepdims=True)


def margins(x):
    """Of each shape over all other classes."""
    return np.stack([x[:, at] - np.delete(x, at, 1).max(1) for at in (1, 2, 3)], 1)


SEMANTIC = {
    "channels last": lambda x: softmax(x).transpose(0, 2, 3, 1),
    "numbers": lambda x: x.argmax(1),
    "each for itself": lambda x: expit(margins(x)),
    "an output each": lambda x: tuple(np.split(expit(margins(x)), 3, 1)),
    "with a side output": lambda x: (x, x[..., ::2, ::2]),
}


@pytest.mark.parametrize("name", SEMANTIC)
def test_semantic_maps(name, relaid):
    for found, usual in relaid("semantic").pairs(SEMANTIC[name], "semantic"):
        np.testing.assert_array_equal(found.classes, usual.classes)


@pytest.mark.parametrize("end", [expit, lambda x: x], ids=["sigmoid", "logits"])
def test_one_map_is_a_foreground(end, relaid):
    for found, usual in relaid("semantic").pairs(lambda x: end(x[:, 1:].max(1) - x[:, 0]), "semantic"):
        np.testing.assert_array_equal(found.classes, usual.classes > 0)


def test_features_and_flows_are_no_semantic_maps(relaid):
    semantic = relaid("semantic")
    assert semantic.task(lambda x: np.maximum(x, 0)).decoder is None
    assert semantic.task(lambda x: 30 * np.concatenate(np.gradient(x[:, :1], axis=(2, 3)), 1)).decoder is None


@pytest.mark.parametrize(("sign", "decoder"), [(1, "inverse-depth"), (-1, "relative-depth"), (0, None)])
def test_a_depth_is_known_by_its_ground(sign, decoder, relaid):
    task = relaid("semantic").task(lambda x: 9 + sign * np.linspace(-4, 4, 96)[:, None] + expit(x[:, :1]))
    assert task.decoder == decoder and (decoder or "--decoder semantic, depth (metres)" in task.reason)


@pytest.mark.parametrize(
    "change",
    [lambda x: 255 * x, lambda x: 2 * x - 1, lambda x: x[0].transpose(1, 2, 0)],
    ids=["255", "centred", "no batch"],
)
def test_a_pictures_levels_are_found(change, relaid):
    for found, usual in relaid("enlarger").pairs(change, "image"):
        np.testing.assert_allclose(found.pixels, usual.pixels, atol=1e-3)


@pytest.mark.parametrize(
    ("change", "shift"),
    [(lambda x: np.log(x + 1e-30).transpose(1, 0, 2), 0), (lambda x: np.roll(x, -1, 2).transpose(0, 2, 1), 1)],
    ids=["steps first", "blank last"],
)
def test_text_in_other_orders(change, shift, relaid):
    for found, usual in relaid("reader").pairs(change, "ctc"):
        assert [each + shift for each in found.classes] == list(usual.classes) and found.score == pytest.approx(
            usual.score
        )
