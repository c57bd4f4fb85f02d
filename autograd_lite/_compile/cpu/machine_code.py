"""LLVM: from the builder's functions to object code, and from object code to addresses."""

import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import llvmlite.binding as llvm

from autograd_lite._compile.cpu.codegen import butterflies, contraction, copies, maps, runtime
from autograd_lite._compile.cpu.codegen.body import KERNEL_PARAMETERS
from autograd_lite._compile.cpu.llvm_calls import uninterrupted
from autograd_lite._compile.cpu.spec import Spec
from autograd_lite._compile.cpu.target import Target
from autograd_lite._compile.ir.builder import Function
from autograd_lite._compile.lower.kernel import Contract, Fourier, Map, Transpose

_GENERATORS = {Map: maps, Contract: contraction, Transpose: copies, Fourier: butterflies}
_ATTRIBUTES = (
    'attributes #0 = { nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" }'
)

# Only `uninterrupted` code may free these, so they are kept here until it does.
_contexts: list[Any] = []
_engines: list[tuple[weakref.ref["Library"], Any]] = []


def _machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=2, jit=True
    )


@uninterrupted
def _object_code(functions: Sequence[Function], declarations: set[str], target: Target) -> bytes:
    # The builder's code is already in registers and vectors, so it needs no optimisation passes.
    text = "\n".join([*[fn.text() for fn in functions], *sorted(declarations), _ATTRIBUTES])
    _contexts.append(llvm.create_context())
    with llvm.parse_assembly(text, _contexts[-1]) as module:
        module.verify()
        code = _machine(target).emit_object(module)
    _contexts.pop().close()  # not after an error, whose traceback may still hold the module
    return code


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
    """Loaded object code. The `addresses` of its functions are valid for as long as it lives."""

    @uninterrupted
    def __init__(self, code: bytes, target: Target, names: Iterable[str]) -> None:
        _engines[:] = [(library, engine) for library, engine in _engines if library()]
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(target))
        _engines.append((weakref.ref(self), engine))
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        self.addresses: list[int] = [engine.get_function_address(name) for name in names]
