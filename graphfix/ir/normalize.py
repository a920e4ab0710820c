"""Brings a model, as any exporter wrote it, to the one form that passes expect.

That form is valid, sorted, float32, at opset 17 or later, with fixed shapes and no constant arithmetic.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper, version_converter

from graphfix.errors import GraphfixError
from graphfix.ir import old_opsets
from graphfix.ir.constant_folding import fold_constants
from graphfix.ir.convert import attributes_of
from graphfix.ir.input_shapes import InputShapes
from graphfix.ir.limits import check_tensor_sizes, is_sized, unbounded_constants
from graphfix.ir.runnable import STANDARD_DOMAINS, forget_shapes, with_fixed_inputs

OLDEST_OPSET = 7
WORKING_OPSET = 17
_TRUE_CEIL_MODE_OPSET = 22
"""Runtimes drop a pool's window that starts beyond the image, but ONNX's shapes count it until this opset."""
# These keep their constant inputs: the first two carry scales, and the rest are not functions of them.
_NEVER_FOLDED = ("QuantizeLinear", "DequantizeLinear", "Constant", "If", "Loop", "RandomNormal", "RandomUniform")
_CONSTANT_TYPES = {"value_float": "float32", "value_floats": "float32", "value_int": "int64", "value_ints": "int64"}
_ONNX_ERRORS = (
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    version_converter.ConvertError,
    RuntimeError,
    ValueError,
)


def normalize(model: onnx.ModelProto, input_shapes: InputShapes | None = None) -> onnx.ModelProto:
    model = with_fixed_inputs(model, input_shapes)
    metadata = list(model.metadata_props)
    try:
        if model.functions:
            from onnx import inliner

            model = inliner.inline_local_functions(model, convert_version=True)
        _constants_as_tensors(model.graph)
        is_opset_10 = any(entry.domain in STANDARD_DOMAINS and entry.version == 10 for entry in model.opset_import)
        old_opsets.spell_out_deconv_pads(model.graph)
        model = _upgrade(model)
        _check_input_counts(model)
        _widen_half_floats(model.graph)
        model = _infer(model)
        if any(node.domain == "com.microsoft" for node in model.graph.node):
            model = _infer(_with_observed_shapes(model))
        if _has_constant_arithmetic(model.graph):
            model = _folded(model)
        while _declare_unpooled_shapes(model.graph):
            model = _folded(_infer(model))
        if is_opset_10:
            old_opsets.keep_early_rounding(model.graph)
            model = _infer(model)
        while old_opsets.keep_float32_sizes(model.graph):
            forget_shapes(model.graph)
            model = _infer(model)
    except _ONNX_ERRORS as error:
        raise GraphfixError(f"the model is not valid ONNX: {str(error).strip().splitlines()[0]}") from error
    model.ClearField("metadata_props")
    model.metadata_props.extend(metadata)
    return model


def _constants_as_tensors(graph: onnx.GraphProto) -> None:
    """A Constant may also spell its value as a number or a list."""
    for attribute in (each for node in graph.node if node.op_type == "Constant" for each in node.attribute):
        if dtype := _CONSTANT_TYPES.get(attribute.name):
            values = np.array(helper.get_attribute_value(attribute), dtype)
            attribute.CopyFrom(helper.make_attribute("value", numpy_helper.from_array(values)))


def _folded(model: onnx.ModelProto) -> onnx.ModelProto:
    """A constant is computed only once its size is known and checked, which can take several rounds."""
    waiting: set[str] = set()
    while unbounded := unbounded_constants(model.graph):
        before, waiting = waiting, {node.output[0] for node in unbounded}
        if waiting == before:  # Inference will never know.
            break
        model = _infer(fold_constants(model, unbounded))
    return _infer(fold_constants(model))


def _declare_unpooled_shapes(graph: onnx.GraphProto) -> bool:
    """ONNX does not infer that a MaxUnpool's result has the shape that its third input gives. True if any is new."""
    nodes = [node for node in graph.node if node.op_type == "MaxUnpool" and any(node.input[2:])]
    stored = {weight.name: weight for weight in graph.initializer}
    stored |= {node.output[0]: node.attribute[0].t for node in graph.node if nodes and node.op_type == "Constant"}
    shapes = {node.output[0]: stored[node.input[2]] for node in nodes if node.input[2] in stored}
    unknown = [v for v in (*graph.value_info, *graph.output) if v.name in shapes and not is_sized(v)]
    for value in unknown:
        shape = numpy_helper.to_array(shapes[value.name]).tolist()
        value.type.CopyFrom(helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shape))
    return bool(unknown)


def _upgrade(model: onnx.ModelProto) -> onnx.ModelProto:
    opset = next((entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS), None)
    if opset is None:
        model.opset_import.add(domain="", version=WORKING_OPSET)
    elif not OLDEST_OPSET <= opset <= onnx.defs.onnx_opset_version():
        raise GraphfixError(
            f"the model has opset {opset}; graphfix reads {OLDEST_OPSET} to {onnx.defs.onnx_opset_version()}"
        )
    elif opset < (wanted := _TRUE_CEIL_MODE_OPSET if any(map(_may_overshoot, model.graph.node)) else WORKING_OPSET):
        hidden = old_opsets.hide_tf_half_pixels(model.graph)
        # The converter would trip over its own shapes in the last step, which changes no operator's form.
        model = version_converter.convert_version(model, min(wanted, _TRUE_CEIL_MODE_OPSET - 1))
        next(entry for entry in model.opset_import if entry.domain in STANDARD_DOMAINS).version = wanted
        forget_shapes(model.graph)
        old_opsets.restore_tf_half_pixels(model.graph, hidden)
        if opset < 11:
            old_opsets.keep_early_coordinates(model.graph)
    needed = helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    model.ir_version = max(model.ir_version, needed)
    return model


def _check_input_counts(model: onnx.ModelProto) -> None:
    """Shape inference lets these through. ONNX's checker would not, but it also refuses models that run."""
    opset = next(entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS)
    standard = [node for node in model.graph.node if node.domain in STANDARD_DOMAINS]
    known = {op_type for op_type in {node.op_type for node in standard} if onnx.defs.has(op_type, opset)}
    least = {op_type: onnx.defs.get_schema(op_type, opset).min_input for op_type in known}
    for node in standard:
        if sum(map(bool, node.input)) < least.get(node.op_type, 0) and node.op_type != "Loop":
            raise GraphfixError(f"node {node.name!r} lacks an input: a {node.op_type} needs {least[node.op_type]}")


def _may_overshoot(node: onnx.NodeProto) -> bool:
    """Whether a pool's last window could start beyond the image."""
    if node.op_type not in ("MaxPool", "AveragePool"):
        return False
    given = attributes_of(node)
    reach = max(given.get("strides", [1])) + max(given.get("pads", [0]))
    return bool(given.get("ceil_mode")) and reach > min(given.get("kernel_shape", [reach]))


def _widen_half_floats(graph: onnx.GraphProto) -> None:
    """Compute in float32. Inputs and outputs widen too; runners convert what they are given."""
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for weight in [*graph.initializer, *(attribute.t for attribute in attributes if attribute.HasField("t"))]:
        if weight.data_type == TensorProto.FLOAT16:
            weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight).astype(np.float32), weight.name))
    for value in [*graph.input, *graph.output, *graph.value_info]:
        if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    for attribute in attributes:
        if attribute.name in ("to", "dtype") and attribute.i == TensorProto.FLOAT16:
            attribute.i = TensorProto.FLOAT
        elif attribute.HasField("g"):
            _widen_half_floats(attribute.g)


def _infer(model: onnx.ModelProto) -> onnx.ModelProto:
    """Inference copies its model four times, and reads only scalars and vectors: so it gets no other weights."""
    graph = model.graph
    weights = [
        w if len(w.dims) < 2 else TensorProto(name=w.name, dims=w.dims, data_type=w.data_type)
        for w in graph.initializer
    ]
    light = onnx.GraphProto(
        initializer=weights, **{f.name: v for f, v in graph.ListFields() if f.name != "initializer"}
    )
    outline = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, graph=light)
    outline.functions.extend(model.functions)
    inferred = onnx.shape_inference.infer_shapes(outline, strict_mode=True, data_prop=True).graph
    for name in ("node", "value_info", "output"):
        graph.ClearField(name)
        getattr(graph, name).extend(getattr(inferred, name))
    check_tensor_sizes(model)
    return model


def _with_observed_shapes(model: onnx.ModelProto) -> onnx.ModelProto:
    """ONNX has no schemas for onnxruntime's own operators, so run them once and look."""
    from graphfix.ir.runtime import Session, zero_feeds

    names = [name for node in model.graph.node if node.domain == "com.microsoft" for name in node.output if name]
    try:
        session = Session(model, extra_outputs=names)
        seen = session.run(zero_feeds(session.inputs))
    except GraphfixError:
        return model  # Those nodes then have unknown shapes, and stay on the CPU.
    outputs = {value.name for value in model.graph.output}
    model.graph.ClearField("value_info")
    model.graph.value_info.extend(
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(seen[name].dtype), seen[name].shape)
        for name in names
        if name not in outputs
    )
    return model


def _has_constant_arithmetic(graph: onnx.GraphProto) -> bool:
    constants = {"", *(weight.name for weight in graph.initializer)}
    for node in graph.node:
        if node.op_type == "Constant":
            constants.update(node.output)
            if node.attribute[0].name != "value":
                return True
        elif node.op_type in ("Shape", "Size") or (
            node.op_type not in _NEVER_FOLDED and all(name in constants for name in node.input)
        ):
            return True
    return False
