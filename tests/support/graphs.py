"""Small ONNX graphs with seeded random weights, built without any graphfix code."""

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper


class Net:
    """`net.Relu(x)` adds a node and returns its output's name. Arrays and numbers become constants."""

    def __init__(self, seed=0, opset=17):
        self.rng = np.random.default_rng(seed)
        self.opset = opset
        self.nodes, self.weights, self.inputs, self.declared = [], [], [], []

    def input(self, *shape, name=None, dtype=onnx.TensorProto.FLOAT):
        name = name or f"input{len(self.inputs)}"
        self.inputs.append(helper.make_tensor_value_info(name, dtype, shape))
        return name

    def declare(self, name, shape):
        """Where ONNX cannot infer it."""
        self.declared.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))

    def constant(self, values):
        array = np.asarray(values)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def random(self, *shape, scale=1.0):
        return self.rng.normal(0, scale, shape).astype(np.float32)

    def node(self, op_type, *inputs, outputs=1, **attributes):
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        results = [f"t{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(op_type, names, results, f"{op_type}_{len(self.nodes)}", **attributes))
        return results[0] if outputs == 1 else results

    def __getattr__(self, op_type):
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return lambda *inputs, **attributes: self.node(op_type, *inputs, **attributes)

    def shape(self, name):
        graph = onnx.shape_inference.infer_shapes(self._model([]), data_prop=True).graph
        value = next(value for value in [*graph.input, *graph.value_info] if value.name == name)
        return [dim.dim_value for dim in value.type.tensor_type.shape.dim]

    def conv(self, x, channels, kernel=1, stride=1, pads=None, group=1, **attributes):
        kernel, stride = (np.broadcast_to(value, 2).tolist() for value in (kernel, stride))
        if "auto_pad" not in attributes:
            attributes["pads"] = (
                [side // 2 for side in kernel] * 2 if pads is None else np.broadcast_to(pads, 4).tolist()
            )
        depth = self.shape(x)[1] // group
        weights = self.random(channels, depth, *kernel, scale=(depth * kernel[0] * kernel[1]) ** -0.5)
        return self.Conv(x, weights, self.random(channels, scale=0.2), strides=stride, group=group, **attributes)

    def deconv(self, x, channels, kernel, stride=2, pads=0, group=1, **attributes):
        depth = self.shape(x)[1]
        weights = self.random(depth, channels // group, kernel, kernel, scale=(depth / group) ** -0.5)
        attributes |= {"strides": [stride, stride], "pads": np.broadcast_to(pads, 4).tolist(), "group": group}
        return self.ConvTranspose(x, weights, self.random(channels, scale=0.2), **attributes)

    def silu(self, x):
        return self.Mul(x, self.Sigmoid(x))

    def batch_norm(self, x):
        count = self.shape(x)[1]
        spread = [self.rng.uniform(0.5, 1.5, count) for _ in range(2)]
        return self.BatchNormalization(
            x, spread[0], self.random(count, scale=0.3), self.random(count, scale=0.3), spread[1]
        )

    def resize(self, x, factor, mode="nearest", coordinates=None):
        coordinates = coordinates or ("asymmetric" if mode == "nearest" else "half_pixel")
        scales = [1.0, 1.0, float(factor), float(factor)]
        return self.Resize(x, "", scales, mode=mode, coordinate_transformation_mode=coordinates, nearest_mode="floor")

    def split(self, x, sizes, axis=1):
        return self.Split(x, sizes, axis=axis, outputs=len(sizes))

    def shuffle(self, x, groups=2):
        batch, channels, height, width = self.shape(x)
        grouped = self.Reshape(x, [batch, groups, channels // groups, height, width])
        return self.Reshape(self.Transpose(grouped, perm=[0, 2, 1, 3, 4]), [batch, channels, height, width])

    def attention(self, x, heads=2, key=4):
        _, channels, height, width = self.shape(x)
        qkv = self.Reshape(self.conv(x, channels + 2 * heads * key), [1, heads, -1, height * width])
        q, k, v = self.split(qkv, [key, key, channels // heads], axis=2)
        weights = self.Softmax(self.Mul(self.MatMul(self.Transpose(q, perm=[0, 1, 3, 2]), k), key**-0.5), axis=-1)
        mixed = self.Reshape(self.MatMul(v, self.Transpose(weights, perm=[0, 1, 3, 2])), [1, channels, height, width])
        return self.Add(mixed, self.conv(self.Reshape(v, [1, channels, height, width]), channels, 3, group=channels))

    def model(self, *outputs):
        inferred = onnx.shape_inference.infer_shapes(self._model([]), data_prop=True).graph
        known = {value.name: value for value in [*inferred.input, *inferred.value_info]}
        return self._model([known.get(name) or helper.make_tensor_value_info(name, 1, None) for name in outputs])

    def _model(self, outputs):
        graph = helper.make_graph(self.nodes, "net", self.inputs, outputs, self.weights, value_info=self.declared)
        domains = sorted({node.domain for node in self.nodes} - {""})
        opsets = [
            helper.make_opsetid("", self.opset),
            *(helper.make_opsetid(domain, 1) for domain in domains),
        ]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8 if self.opset < 20 else 10)


def random_feeds(model, count=1, seed=1):
    rng = np.random.default_rng(seed)
    stored = {weight.name for weight in model.graph.initializer}
    types = {value.name: value.type.tensor_type for value in model.graph.input if value.name not in stored}
    return [
        {
            name: rng.normal(size=[dim.dim_value or 1 for dim in t.shape.dim]).astype(
                helper.tensor_dtype_to_np_dtype(t.elem_type)
            )
            for name, t in types.items()
        }
        for _ in range(count)
    ]


def run_onnx(model, feeds):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    if {"QLinearConv", "QLinearMatMul", "QGemm"} & set(op_types(model)):
        # Their uint8 x int8 kernels saturate on x86 without VNNI, and the remedy is one of the optimizations.
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.add_session_config_entry("session.x64quantprecision", "1")
    session = ort.InferenceSession(model.SerializeToString(), options)
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, feeds), strict=True))


def op_types(model):
    return [node.op_type for node in model.graph.node]
