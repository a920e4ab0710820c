"""Single operators in the format of verdicts.jsonl, and the driver rules' answer for each."""

import numpy as np

from graphfix.backends.ethos_n.variant import Variant
from graphfix.ir.convert import from_onnx
from graphfix.ir.normalize import normalize
from graphfix.targets.ethos_n.compiler_rules import compiler_rules
from support.graphs import Net


def network_of(case):
    net, op_type, attributes = Net(), case["op"], case["attrs"]
    operands = [net.input(*shape) for shape in case["inputs"]]
    if op_type in ("Conv", "ConvTranspose"):
        inputs, outputs, group = case["inputs"][0][1], case["out_channels"], attributes["group"]
        channels = (outputs, inputs // group) if op_type == "Conv" else (inputs, outputs // group)
        operands.append(np.zeros((*channels, *attributes["kernel_shape"]), np.float32))
    elif op_type == "Resize":
        operands += ["", "", case["sizes"]]
    else:
        operands += [case[key] for key in ("split", "pads") if key in case]
    results = net.node(op_type, *operands, outputs=len(case.get("split", [0])), **attributes)
    return from_onnx(normalize(net.model(*([results] if isinstance(results, str) else results))))


def driver_refusals(target, network):
    """By the rules for the driver's support queries, which know nothing of its compiler's faults."""
    (node,) = network.nodes
    faults = {rule.code for rule in compiler_rules(Variant.of("25.03", 8, 2, None))}
    found = [(rule, violation) for rule, violation in target.violations(node) if rule.code not in faults]
    return [f"{rule.code}: {violation}" for rule, violation in found if rule.origin == "driver"]
