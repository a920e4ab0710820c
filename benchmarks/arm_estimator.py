"""Asks Arm's Support Library for its own estimate of a build's NPU cycles, from the delivered TFLite files.

    python benchmarks/arm_estimator.py --ask COMMAND BUILD...

COMMAND is a client of the Support Library of driver stack 25.03. It reads one network on standard input, as
`netlist` writes it, and prints `ID supported COMPILED PASSES MCE_CYCLES DRAM_BYTES CYCLES` or `ID unsupported WHY`.
CYCLES is the compiler's `EstimatedOpGraph::m_Metric`. The client gives every tensor one scale, and must know
`reshape NAME INPUT HEIGHT WIDTH CHANNELS`, which the folded stem uses.
"""

import argparse
import json
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from graphfix.ir.windows import NO_PADS, Window

_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if isinstance(code, int)}
_PLAIN = {
    "LOGISTIC": "sigmoid",
    "TANH": "tanh",
    "MEAN": "mean",
    "RELU": "relu",
    "RELU6": "relu",
    "RELU_N1_TO_1": "relu",
}
_FILTERS = {"CONV_2D": "conv", "DEPTHWISE_CONV_2D": "depthwise", "TRANSPOSE_CONV": "deconv"}


class Netlist:
    """The operators that TVM would hand to the library, with their real weights, since those are compressed."""

    def __init__(self, content: bytes, folder: Path) -> None:
        self._model = schema.ModelT.InitFromPackedBuf(content)
        self._graph, self._folder = self._model.subgraphs[0], folder
        self._same: dict[int, int] = {}
        self._pads: dict[int, tuple[int, ...]] = {}

    def lines(self) -> Iterator[str]:
        for index in self._graph.inputs:
            yield _line("input", self._name(index), *self._shape(index)[1:])
        for operator in self._graph.operators:
            yield from self._operator(_NAMES[self._model.operatorCodes[operator.opcodeIndex].builtinCode], operator)
        for index in self._graph.outputs:
            yield _line("output", self._name(index))

    def _operator(self, code: str, operator: schema.OperatorT) -> Iterator[str]:
        inputs, result, options = list(operator.inputs), operator.outputs[0], operator.builtinOptions
        source = inputs[2 if code == "TRANSPOSE_CONV" else 0]
        ends, shape = (self._name(result), self._name(source)), self._shape(result)
        is_relabelling = code == "ADD" and len(self._shape(inputs[1])) == 1
        if code == "PAD" or is_relabelling:
            self._same[result] = self._same.get(source, source)
            if code == "PAD":
                self._pads[result] = tuple(self._values(inputs[1], np.int32)[1:3].T.ravel())
        elif code == "QUANTIZE":  # The library requantizes with a depthwise convolution.
            yield _line("depthwise", *ends, shape[3], 1, 1, 1, 1, *NO_PADS)
        elif code in _FILTERS:
            weights = self._values(inputs[1], np.int8).transpose(1, 2, 3, 0)
            weights.tofile(path := self._folder / ends[0])
            padded = result if code == "TRANSPOSE_CONV" else source
            yield _line(_FILTERS[code], *ends, shape[3], *self._window(padded, weights.shape[:2], options), path)
        elif code.endswith("POOL_2D"):
            window = self._window(source, (options.filterHeight, options.filterWidth), options)
            yield _line("maxpool" if code == "MAX_POOL_2D" else "avgpool", *ends, *window)
        elif code == "CONCATENATION":
            yield _line("concat", ends[0], options.axis, len(inputs), *map(self._name, inputs))
        elif code == "SPLIT_V":
            axis = self._values(inputs[2], np.int32).item()
            parts = [word for part in operator.outputs for word in (self._name(part), self._shape(part)[axis])]
            yield _line("split", ends[1], axis, len(operator.outputs), *parts)
        elif code == "ADD":
            yield _line("add", *ends, self._name(inputs[1]))
        elif code == "RESIZE_NEAREST_NEIGHBOR":
            yield _line("resize", *ends, "nearest", *shape[1:3])
        elif code == "RESHAPE":
            yield _line("reshape", *ends, *shape[1:])
        elif code == "LEAKY_RELU":
            yield _line("leaky", *ends, options.alpha)
        else:
            yield _line("d2s", *ends, 2) if code == "DEPTH_TO_SPACE" else _line(_PLAIN.get(code, code), *ends)

    def _window(self, image: int, kernel: tuple[int, int], options: object) -> tuple[int, ...]:
        window = Window(tuple(self._shape(image)[1:3]), kernel, (options.strideH, options.strideW))
        pads = window.same_pads("after") if options.padding == schema.Padding.SAME else self._pads.get(image, NO_PADS)
        return *kernel, *window.strides, *pads

    def _name(self, index: int) -> str:
        return f"t{self._same.get(index, index)}"

    def _shape(self, index: int) -> list[int]:
        return list(map(int, self._graph.tensors[index].shape))

    def _values(self, index: int, dtype: type) -> np.ndarray:
        return self._model.buffers[self._graph.tensors[index].buffer].data.view(dtype).reshape(self._shape(index))


def _line(*words: object) -> str:
    return " ".join(map(str, words))


def arm_cycles(ask: str, build: Path) -> int:
    manifest = json.loads((build / "manifest.json").read_bytes())
    variant, total = "Ethos-N78_{tops}TOPS_{ple_ratio}PLE_RATIO".format(**manifest["options"]), 0
    for file in (stage["file"] for stage in manifest["stages"] if stage["device"] == "npu"):
        with tempfile.TemporaryDirectory() as folder:
            lines = [f"net {file} {variant}", *Netlist((build / file).read_bytes(), Path(folder)).lines(), "end\n"]
            answer = subprocess.check_output(shlex.split(ask), input="\n".join(lines), text=True)
        if answer.split()[1:3] != ["supported", "1"]:
            raise SystemExit(f"Arm's library did not compile {build / file}: {answer.strip()}")
        total += int(answer.split()[-1])
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--ask", required=True, metavar="COMMAND")
    parser.add_argument("builds", nargs="+", type=Path, metavar="BUILD")
    args = parser.parse_args()
    print("| Build | Arm's estimate | graphfix's | Difference |")
    for build in args.builds:
        arm, own = arm_cycles(args.ask, build), json.loads((build / "report.json").read_bytes())["estimated_cycles"]
        print(f"| {build.name} | {arm / 1e6:.3f} M | {own / 1e6:.3f} M | {own / arm - 1:+.1%} |", flush=True)


if __name__ == "__main__":
    main()
