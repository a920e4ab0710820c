"""Reads a TFLite file back, and finds the forms that TVM 0.18 accepts and then gets wrong or crashes on."""

from dataclasses import dataclass

import numpy as np
from ai_edge_litert import schema_py_generated as schema

_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_CARRY_NO_QPARAMS = ("MAX_POOL_2D", "AVERAGE_POOL_2D", "RESHAPE", "SPLIT", "SPLIT_V", "DEPTH_TO_SPACE")
RESIZE = "RESIZE_NEAREST_NEIGHBOR"


@dataclass
class Operator:
    name: str
    inputs: list
    outputs: list
    options: object


class Tflite:
    """Tensors are known by their index."""

    def __init__(self, content):
        self._model = schema.ModelT.InitFromPackedBuf(content)
        graph = self._model.subgraphs[0]
        self.tensors, self.inputs, self.outputs = graph.tensors, list(graph.inputs), list(graph.outputs)
        names = [_NAMES[code.builtinCode] for code in self._model.operatorCodes]
        self.operators = [
            Operator(names[op.opcodeIndex], list(op.inputs), list(op.outputs), op.builtinOptions)
            for op in graph.operators
        ]

    def named(self, *names):
        return [op for op in self.operators if op.name in names]

    def values(self, tensor):
        """None for a computed tensor."""
        data, entry = self._model.buffers[self.tensors[tensor].buffer].data, self.tensors[tensor]
        dtype = np.int8 if entry.type == schema.TensorType.INT8 else np.int32
        return None if data is None else np.frombuffer(bytes(data), dtype).reshape(entry.shape)

    def scales(self, tensor):
        return self.tensors[tensor].quantization.scale

    def zero_point(self, tensor):
        return int(self.tensors[tensor].quantization.zeroPoint[0])

    def readers(self, tensor):
        return [op for op in self.operators if tensor in op.inputs]

    def reaches(self, tensor, through):
        """The operators that read a tensor, directly or through these; "output" if it leaves the file."""
        found = {"output"} if tensor in self.outputs else set()
        for reader in self.readers(tensor):
            found.add(reader.name)
            if reader.name in through:
                found.update(*(self.reaches(result, through) for result in reader.outputs))
        return found

    def with_scalar(self, name):
        """Each such operator with a constant of one value: the operator, its other input and the constant."""
        for op in self.named(name):
            for source, constant in (op.inputs, op.inputs[::-1]):
                if self.values(constant) is not None and self.values(constant).size == 1:
                    yield op, source, constant

    def multipliers(self):
        """Input scale x weight scale / output scale, for every channel of every convolution."""
        convs = [(*op.inputs[:2], op.outputs[0]) for op in self.named("CONV_2D", "DEPTHWISE_CONV_2D")]
        convs += [(op.inputs[2], op.inputs[1], op.outputs[0]) for op in self.named("TRANSPOSE_CONV")]
        return np.concatenate([self.scales(x) * self.scales(w) / self.scales(y) for x, w, y in convs])


def resize_without_qparams(file):
    is_first = any(RESIZE in file.reaches(tensor, _CARRY_NO_QPARAMS) for tensor in file.inputs)
    return is_first or any(
        {RESIZE, "output"} & file.reaches(op.outputs[0], _CARRY_NO_QPARAMS) for op in file.named(RESIZE)
    )


def scalar_add_that_is_no_relabelling(file):
    for op, source, constant in file.with_scalar("ADD"):
        amount = (file.values(constant).item() - file.zero_point(constant)) * file.scales(constant)[0]
        moved = file.zero_point(source) - file.zero_point(op.outputs[0])
        if file.scales(source) != file.scales(op.outputs[0]) or abs(amount / file.scales(source)[0] - moved) > 0.01:
            return True
    return False


def scalar_add_before_a_concat(file):
    through = ("SPLIT", "SPLIT_V", "QUANTIZE")
    return any("CONCATENATION" in file.reaches(op.outputs[0], through) for op, _, _ in file.with_scalar("ADD"))


def scalar_mul(file):
    return any(file.with_scalar("MUL"))


def split_with_an_unread_part(file):
    return any(not file.reaches(part, ()) for op in file.named("SPLIT", "SPLIT_V") for part in op.outputs)


def tensor_added_to_itself(file):
    return any(op.inputs[0] == op.inputs[1] for op in file.named("ADD"))


def pad_with_a_value(file):
    return bool(file.named("PADV2"))


def deconv_with_a_fused_activation(file):
    return any(op.options.fusedActivationFunction for op in file.named("TRANSPOSE_CONV"))


def integer_matrix_product(file):
    return bool(file.named("BATCH_MATMUL"))


def resize_with_a_flag(file):
    return any(op.options.alignCorners or op.options.halfPixelCenters for op in file.named(RESIZE))


TRAPS = (
    resize_without_qparams,
    scalar_add_that_is_no_relabelling,
    scalar_add_before_a_concat,
    scalar_mul,
    split_with_an_unread_part,
    tensor_added_to_itself,
    pad_with_a_value,
    deconv_with_a_fused_activation,
    integer_matrix_product,
    resize_with_a_flag,
)


def traps_in(content):
    file = Tflite(content)
    return [trap.__name__ for trap in TRAPS if trap(file)]
