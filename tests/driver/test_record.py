"""A build says how it was made."""

import hashlib
import json
from importlib.metadata import version

from support.builds import build
from support.commands import sandwich, silu
from support.graphs import random_feeds


def test_the_options_as_asked_the_data_the_versions_and_each_file(tmp_path):
    model = sandwich(silu)
    built = build(model, tmp_path, max_ms=50, silu="fit", seed=3)
    manifest = built.manifest
    assert manifest["asked"] == {"max_ms": 50, "silu": "fit", "seed": 3, "calib": True}
    assert manifest["options"]["max_ms"] == 50
    assert {name: manifest["versions"][name] for name in ("onnxruntime", "apache-tvm")} == {
        name: version(name) for name in ("onnxruntime", "apache-tvm")
    }
    files = [path for path in built.folder.iterdir() if path.name != "manifest.json"]
    assert manifest["sha256"] == {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
    assert str(tmp_path) not in json.dumps(manifest)


def test_the_digest_follows_every_sample_and_not_its_place(tmp_path):
    model = sandwich(silu)
    samples = random_feeds(model, 6)
    changed = [*samples[:3], {name: 0.5 * values for name, values in samples[3].items()}, *samples[4:]]
    first, moved, other = (
        build(model, tmp_path / str(at), each, silu="plain").manifest["calibration"]["sha256"]
        for at, each in enumerate([samples, samples, changed])
    )
    assert first == moved != other
