"""LLVM: from the builder's functions to object code, and from object code to addresses."""

from collections.abc import Sequence
from typing import Any

import llvmlite.binding as llvm

from autograd_lite._compile.codegen import butterflies, contraction, copies, maps, runtime
from autograd_lite._compile.codegen.body import KERNEL_PARAMETERS
from autograd_lite._compile.codegen.builder import Function
from autograd_lite._compile.spec import Spec
from autograd_lite._compile.target import Target

_GENERATORS = {"map": maps, "contract": contraction, "transpose": copies, "fourier": butterflies}
_ATTRIBUTES = (
    'attributes #0 = { nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" }'
)

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()


def _machine(target: Target) -> Any:
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=2, jit=True
    )


def _object_code(functions: Sequence[Function], declarations: set[str], target: Target) -> bytes:
    # The builder's code is already in registers and vectors, so it needs no optimisation passes.
    text = "\n".join([*[fn.text() for fn in functions], *sorted(declarations), _ATTRIBUTES])
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.verify()
        return _machine(target).emit_object(module)


def compile_kernels(specs: Sequence[Spec], target: Target) -> bytes:
    """Object code in which kernel number i is called k<i>."""
    declarations: set[str] = set()
    functions = [Function(f"k{i}", KERNEL_PARAMETERS, declarations) for i in range(len(specs))]
    for fn, spec in zip(functions, specs, strict=True):
        _GENERATORS[spec.generator].generate(fn, spec)
    return _object_code(functions, declarations, target)


def compile_runtime(target: Target) -> bytes:
    declarations: set[str] = set()
    return _object_code(runtime.generate(target, declarations), declarations, target)


class Library:
    """Loaded object code. Its addresses are valid for as long as it lives."""

    def __init__(self, code: bytes, target: Target) -> None:
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(target))
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        return self._engine.get_function_address(name)
