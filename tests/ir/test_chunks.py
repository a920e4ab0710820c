import numpy as np
import onnx
from support.graphs import random_feeds
from support.random_nets import random_net

from graphfix.ir import chunks
from graphfix.ir.runtime import Session


def test_a_model_in_chunks_gives_the_same_outputs_and_inner_tensors(monkeypatch):
    model = onnx.shape_inference.infer_shapes(random_net(3))
    inner, (feeds,) = [model.graph.node[1].output[0]], random_feeds(model)
    whole = Session(model, inner).run(feeds)
    monkeypatch.setattr(chunks, "MOST_NODES", 2)
    monkeypatch.setattr(chunks, "_NODES_A_PART", 2)
    assert len(chunks.in_chunks(model, list(whole))) > 1
    assert chunks.in_chunks(random_net(3), list(whole)) == []
    in_turn = Session(model, inner).run(feeds)
    assert list(in_turn) == list(whole)
    for name, values in whole.items():
        np.testing.assert_allclose(in_turn[name], values, atol=1e-5)
