"""Compiles ONNX graphs of fixed shapes to objects that need no runtime of TVM's. Runs as a child process.

Each kernel is a C function of pointers, with its scratch memory among them. `objects.py` reads what this writes.
"""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tvm
import tvm_ffi
from tvm import relax, s_tir, tirx
from tvm.relax.frontend.onnx import from_onnx

from graphfix.backends.cpu.hosts import LLVM_TARGETS
from graphfix.backends.cpu.schedules import scheduled, use_vector_functions


@relax.expr_functor.mutator
class _ItemsApart(relax.PyExprMutator):
    """Gives each item of a tuple a second name, across which nothing is fused.

    Where a kernel takes items of two tuples, FuseOps mixes up its arguments in some runs, by the order of a hash table.
    """

    def visit_tuple_getitem_(self, item: relax.TupleGetItem) -> relax.Expr:
        return self.builder_.emit(super().visit_tuple_getitem_(item))


def _fused(model: onnx.ModelProto) -> tvm.IRModule:
    passes = relax.transform
    steps = [passes.DecomposeOpsForInference(), relax.backend.DispatchSortScan(), passes.LegalizeOps()]
    steps += [passes.AnnotateTIROpPattern(), passes.FoldConstant()]
    fusing = [passes.FuseOps(), passes.FuseTIR(), passes.DeadCodeElimination()]
    with tvm.target.Target("llvm"):
        module = tvm.ir.transform.Sequential(steps)(from_onnx(model))
        module["main"] = _ItemsApart(module).visit_expr(module["main"])
        return tvm.ir.transform.Sequential(fusing)(module)


def _bytes(tensor: Any) -> int:
    return math.prod(map(int, tensor.shape)) * np.dtype(str(tensor.dtype)).itemsize


def _with_scratch_as_parameters(function: tirx.PrimFunc) -> tirx.PrimFunc:
    """Or TVM would ask its runtime for that memory. Tiles of sums stay inside, where they become registers."""
    if not isinstance(function.body, s_tir.SBlockRealize):
        return function
    root = function.body.block
    kept = [buffer for buffer in root.alloc_buffers if buffer.scope() != "global"]
    lifted = [buffer for buffer in root.alloc_buffers if buffer.scope() == "global"]
    block = s_tir.SBlock(root.iter_vars, root.reads, root.writes, root.name_hint, root.body, None, kept)
    body = s_tir.SBlockRealize(function.body.iter_values, function.body.predicate, block)
    return tirx.PrimFunc([*function.params, *lifted], body, function.ret_type, function.attrs)


class _Kernels:
    def __init__(self, prefix: str) -> None:
        self.functions: dict[str, tirx.PrimFunc] = {}
        self._prefix = prefix
        self._names: dict[tvm_ffi.StructuralKey, str] = {}

    def add(self, function: tirx.PrimFunc) -> tuple[str, list[int]]:
        """Its symbol, and the sizes of its scratch parameters. Equal functions share one."""
        key = tvm_ffi.StructuralKey(function)  # type: ignore[call-arg]
        name = self._names.setdefault(key, f"{self._prefix}{len(self.functions)}")
        if name not in self.functions:
            self.functions[name] = _with_scratch_as_parameters(scheduled(function))
        return name, [_bytes(buffer) for buffer in self.functions[name].params[len(function.params) :]]


class _Calls:
    """A graph as calls on numbered buffers. The first buffers are its inputs."""

    def __init__(self, module: tvm.IRModule, kernels: _Kernels) -> None:
        self._module, self._kernels = module, kernels
        main = module["main"]
        self.sizes: list[int] = []
        self.constants: dict[str, np.ndarray] = {}
        self.calls: list[dict[str, Any]] = []
        self._buffers: dict[Any, Any] = {variable: self._new(_bytes(variable.ty)) for variable in main.params}
        for binding in (binding for block in main.body.blocks for binding in block.bindings):
            self._buffers[binding.var] = self._visit(binding.value)
        results = self._visit(main.body.body)
        self.outputs = results if isinstance(results, list) else [results]

    def _new(self, size: int) -> int:
        self.sizes.append(size)
        return len(self.sizes) - 1

    def _visit(self, value: Any) -> Any:
        if isinstance(value, relax.Var):
            return self._buffers[value]
        if isinstance(value, relax.Tuple):
            return [self._visit(field) for field in value.fields]
        if isinstance(value, relax.TupleGetItem):
            return self._visit(value.tuple_value)[value.index]
        if isinstance(value, tvm.ir.Constant):
            values = value.value.numpy()
            self.constants[str(len(self.sizes))] = values
            return self._new(values.nbytes)
        if not isinstance(value, relax.Call) or getattr(value.op, "name", "") != "relax.call_tir":
            raise NotImplementedError(f"{getattr(getattr(value, 'op', None), 'name', 'a step')} needs TVM's runtime")
        function, inputs = self._module[value.args[0]], self._visit(value.args[1])
        sizes = list(map(_bytes, function.params))
        if len(inputs) == 1 and sizes == [sizes[0]] * 2 and relax.analysis.has_reshape_pattern(function):
            return inputs[0]
        outputs = list(map(self._new, sizes[len(inputs) :]))
        name, scratch = self._kernels.add(function)
        self.calls.append({"kernel": name, "inputs": inputs, "outputs": [*outputs, *map(self._new, scratch)]})
        return outputs if isinstance(value.ty, relax.TupleType) else outputs[0]


def _lowered(functions: dict[str, tirx.PrimFunc]) -> tvm.IRModule:
    """TVM's own pipeline, less what is for GPUs, and with plain pointers in place of its packed calls."""
    blocks, loops = s_tir.transform, tirx.transform
    steps = [
        *(blocks.CanonicalizeLoop(), blocks.LowerInitBlock(), blocks.PlanAndUpdateBufferAllocationLocation()),
        *(blocks.ConvertBlocksToOpaque(), blocks.CompactBufferAllocation(), blocks.LowerMatchBuffer()),
        *(blocks.StmtSimplify(), blocks.LowerOpaqueBlock(), loops.FlattenBuffer(), loops.NarrowDataType(32)),
        *(loops.VectorizeLoop(), loops.StorageRewrite(), loops.UnrollLoop(), blocks.RenormalizeSplitPattern()),
        *(loops.StmtSimplify(), loops.RemoveNoOp(), blocks.RewriteUnsafeSelect(), loops.Apply(_with_pointers)),
    ]
    named = {name: function.with_attr("global_symbol", name) for name, function in functions.items()}
    return tvm.ir.transform.Sequential(steps)(tvm.IRModule(named))


def _with_pointers(function: tirx.PrimFunc) -> tirx.PrimFunc:
    pointers = [
        tirx.Var(each.name, tvm.ir.PointerType(tvm.ir.PrimType(str(each.dtype)), "global")) for each in function.params
    ]
    views = [tirx.DeclBuffer(buffer, data=data) for buffer, data in zip(function.params, pointers, strict=True)]
    # Hand-written operators leave their offsets open, and use TVM's thread pool.
    offsets = [each.elem_offset for each in function.params if isinstance(each.elem_offset, tirx.Var)]
    zeros = [tirx.Bind(offset, tirx.const(0, offset.ty.dtype)) for offset in offsets]
    body = tvm_ffi.structural_map(function.body, (tirx.For, _serial))
    return tirx.PrimFunc(pointers, tirx.SeqStmt([*zeros, *views, body]), function.ret_type, function.attrs)


def _serial(loop: tirx.For) -> tirx.For:
    is_parallel = loop.kind == tirx.ForKind.PARALLEL
    return tirx.For(loop.loop_var, loop.min, loop.extent, tirx.ForKind.SERIAL, loop.body) if is_parallel else loop


def _write_object(module: tvm.IRModule, cpu: str) -> None:
    target = tvm.target.Target(LLVM_TARGETS[cpu])
    module = tirx.transform.LowerIntrin()(tirx.transform.BindTarget(target)(module))
    tvm.get_global_func("target.build.llvm")(module, target).write_to_file(f"{cpu}.o", "o")


def main(prefix: str, count: str) -> None:
    """Reads 0.onnx, 1.onnx... in the current folder. Writes a .json and an .npz for each, and the objects."""
    use_vector_functions()
    kernels = _Kernels(prefix)
    for stem in range(int(count)):
        try:
            calls = _Calls(_fused(onnx.load(f"{stem}.onnx")), kernels)
        except Exception as failure:  # The importer raises anything, for operators that it lacks.
            error = str(failure).strip().rpartition("\n")[2][:300] or type(failure).__name__
            Path(f"{stem}.json").write_text(json.dumps({"error": error}), "utf-8")
            return
        content = {"sizes": calls.sizes, "calls": calls.calls, "outputs": calls.outputs}
        Path(f"{stem}.json").write_text(json.dumps(content), "utf-8")
        np.savez(f"{stem}.npz", **calls.constants)  # type: ignore[arg-type]
    if kernels.functions:
        module = _lowered(kernels.functions)
        for cpu in LLVM_TARGETS:
            _write_object(module, cpu)
