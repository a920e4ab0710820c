"""report.html as a person meets it, in headless Chromium."""

import json
from dataclasses import replace

import onnx
import pytest
from support.builds import build
from support.graphs import Net

from graphfix.report.model import Accuracy, LayerError, NodeReport
from graphfix.report.page.blocks import Block
from graphfix.report.page.previews import Previews
from graphfix.report.page.render import render
from graphfix.train.record import Check, Recovery

MARKUP = "\"'></title></style></svg><script>alert(1)</script><img src=missing.png onerror=alert(2)>{{7*7}}&amp;"


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """A classifier with markup in every name that a model can hold."""
    net = Net()
    x = net.conv(net.silu(net.conv(net.input(1, 3, 8, 8), 16, 3)), 4, 3)
    model = net.model(net.Softmax(net.Flatten(net.GlobalAveragePool(x))))
    for node in model.graph.node:
        node.name = f"{node.name}{MARKUP}\u202e\x1b"
    model.graph.output[0].name = model.graph.node[-1].output[0] = MARKUP
    onnx.helper.set_model_props(model, {"names": json.dumps([f"{MARKUP}{at}" for at in range(4)])})
    folder = tmp_path_factory.mktemp("hostile")
    onnx.save(model, path := folder / "<img src=x>&.onnx")
    return build(model, folder, path=path)


def test_a_page_that_misbehaves_is_noticed(visit, tmp_path):
    (tmp_path / "bad.html").write_text(f"<p>{MARKUP}")
    problems = visit(tmp_path / "bad.html").problems
    assert "1" in problems
    assert (tmp_path / "missing.png").as_uri() in problems


def test_the_demo_report_shows_the_build(visit, demo_build):
    report, opened = json.loads((demo_build / "report.json").read_bytes()), visit(demo_build / "report.html")
    page = opened.page
    assert page.inner_text(".verdict").startswith("Built, but not compiled for the NPU. Keeps about")
    assert f"{min(report['agreement'].values()):.3f}" in page.inner_text(".figures")
    assert page.locator("#layers g").count() == len(report["layers"]) > 0
    assert page.locator(".curves figure").count() == sum(len(step["curves"]) for step in report["passes"]) > 0
    assert page.locator("#graph .inside tr").count() == len(report["nodes"])
    assert page.locator("#passes summary").count() == sum(
        bool(s["rewritten"] or s["declined"]) for s in report["passes"]
    )
    assert next(node["reason"] for node in report["nodes"] if node["reason"]) in page.inner_text(".reasons")
    fills = {page.locator(f".map .{d} rect").first.evaluate("e => getComputedStyle(e).fill") for d in ("npu", "cpu")}
    assert len(fills) == 2
    labels = page.locator(".mark text").all_text_contents()
    assert len(labels) >= 6
    assert {label.split()[0] for label in labels} <= {"circle", "square", "triangle"}
    assert opened.problems == []


def test_a_block_on_the_map_opens_its_nodes(visit, demo_build):
    page = visit(demo_build / "report.html").page
    assert not page.is_visible("#block-3 table")
    page.click(".map a[href='#block-3']")
    page.wait_for_selector("#block-3 table", timeout=5000)


def test_hostile_names_are_shown_as_text(visit, hostile):
    opened = visit(hostile.folder / "report.html")
    page = opened.page
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.inner_text("h1") == "<img src=x>&.onnx"
    assert MARKUP in page.inner_text("#outputs")
    for section in ("#graph", "#passes", "#layers", "#curves"):
        assert f"{MARKUP}\\u202e\\x1b" in page.inner_text(section)
    assert page.locator("script, img:not([src^='data:'])").count() == 0
    assert opened.problems == []


def test_nothing_spills_off_a_phone(visit, demo_build, hostile):
    for folder in (demo_build, hostile.folder):
        assert visit(folder / "report.html", width=390).page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_huge_collapsed_build_with_recovery(visit, hostile, tmp_path):
    names = [f"node{at}" for at in range(5000)]
    layers = [LayerError(name, name, "Conv", "npu", 0.9 if name == "node4321" else 0.02, 0) for name in names]
    history = [Check(step, step / 10, error, 0.2) for step, error in ((0, 1.0), (50, 0.4), (100, 0.6))]
    report = replace(
        hostile.report,
        status="collapsed",
        nodes=[NodeReport(name, name, "Conv", "npu", 10**7, None, None) for name in names],
        layers=layers,
        recovery=Recovery(100, 10.0, "cpu", 1, 0, 50, history),
        accuracy=Accuracy("box AP", 40.0, 3.5, 400, "the labels", 50.0),
    )
    blocks = [Block("npu", "npu", names[125 * at : 125 * at + 125], None, (8, 8), [at - 1][:at]) for at in range(40)]
    (tmp_path / "report.html").write_text(content := render(report, blocks, Previews()), "utf-8")
    opened = visit(tmp_path / "report.html")
    assert len(content) < 10**6
    assert opened.page.inner_text(".verdict").startswith("Collapsed.")
    assert "40.0 → 3.5" in opened.page.inner_text(".figures")
    assert opened.page.text_content("#recovery .kept").startswith("Step 50: 40%")
    assert opened.page.locator("#layers g").count() < 500
    assert "node4321 (Conv): 90%" in opened.page.text_content("#layers svg")
    assert opened.problems == []
