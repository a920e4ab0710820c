"""Writes one of the networks as ONNX, with random weights."""

import argparse

import onnx

from models.builders import BUILDERS

parser = argparse.ArgumentParser("python -m models.builders", description=__doc__)
parser.add_argument("name", choices=BUILDERS)
parser.add_argument("output", help="the ONNX file to write")
args = parser.parse_args()
with open(args.output, "xb") as file:  # noqa: PTH123
    onnx.save(BUILDERS[args.name](), file)
