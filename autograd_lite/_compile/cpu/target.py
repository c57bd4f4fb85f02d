"""The processor that code is generated for."""

import functools
import os
from typing import NamedTuple

import numpy as np

from autograd_lite._compile.cpu.llvm_calls import uninterrupted

_FEATURES = {  # of the processors that AUTOGRAD_LITE_CPU may name
    "x86-64": "+sse2",
    "haswell": "+avx2,+fma",
    "x86-64-v3": "+avx2,+fma",
    "x86-64-v4": "+avx512f,+avx512bw,+avx512dq,+avx512vl",
}
# The kernels have fixed-width vectors. Some virtual machines report SVE2 but cannot run SVE, and
# a processor's name implies it too. The last mention of a feature wins, and ends those built on it.
_NOT_SCALABLE = ",-sve,-sme"


class Target(NamedTuple):
    """LLVM's names for a processor, and what the tiling needs to know about it."""

    triple: str
    cpu: str
    features: str

    @property
    def vector_bytes(self) -> int:
        return 64 if "+avx512f" in self.features else 32 if "+avx2" in self.features else 16

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def registers(self) -> int:
        return 32 if self.vector_bytes == 64 or self.is_arm else 16

    @property
    def cache_bytes(self) -> int:
        """One core's second-level cache, as is usual for its class of processor."""
        return 2**20 if self.vector_bytes == 64 else 2**19

    def lanes(self, dtype: np.dtype) -> int:
        return self.vector_bytes // dtype.itemsize


@functools.cache
@uninterrupted
def host() -> Target:
    """This machine, or the older x86 processor that AUTOGRAD_LITE_CPU names."""
    import llvmlite.binding as llvm

    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features().flatten()
    cpu = os.environ.get("AUTOGRAD_LITE_CPU")
    if not cpu:
        target = Target(triple, llvm.get_host_cpu_name(), features)
        return target._replace(features=features + _NOT_SCALABLE) if target.is_arm else target
    usable = [
        name for name, needs in _FEATURES.items() if {*needs.split(",")} <= {*features.split(",")}
    ]
    if cpu not in usable:
        raise ValueError(f"AUTOGRAD_LITE_CPU is {cpu!r}, but this machine runs only {usable}.")
    return Target(triple, cpu, _FEATURES[cpu])
