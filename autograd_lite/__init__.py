"""A computational-graph autodiff engine: PyTorch's habits on NumPy's semantics."""

import importlib
from typing import TYPE_CHECKING, Any

from autograd_lite._compile.eager.backend import KernelBackend as _KernelBackend
from autograd_lite._core import install as _install

# `x as x` tells editors and type checkers that a name is public.
from autograd_lite._functions.activations import log_softmax as log_softmax
from autograd_lite._functions.activations import logsumexp as logsumexp
from autograd_lite._functions.activations import relu as relu
from autograd_lite._functions.activations import sigmoid as sigmoid
from autograd_lite._functions.activations import softmax as softmax
from autograd_lite._functions.images import avg_pool2d as avg_pool2d
from autograd_lite._functions.images import conv2d as conv2d
from autograd_lite._functions.images import max_pool2d as max_pool2d
from autograd_lite._functions.randomness import manual_seed as manual_seed
from autograd_lite._functions.randomness import rand as rand
from autograd_lite._functions.randomness import randn as randn
from autograd_lite._numpy.namespace import *  # noqa: F403
from autograd_lite._tensor.grad_mode import enable_grad as enable_grad
from autograd_lite._tensor.grad_mode import is_grad_enabled as is_grad_enabled
from autograd_lite._tensor.grad_mode import no_grad as no_grad
from autograd_lite._tensor.tensor import Tensor as Tensor
from autograd_lite._transforms.batching import vmap as vmap
from autograd_lite._transforms.checkpoint import checkpoint as checkpoint
from autograd_lite._transforms.forward import hvp as hvp
from autograd_lite._transforms.forward import jvp as jvp
from autograd_lite._transforms.jacobians import hessian as hessian
from autograd_lite._transforms.jacobians import jacobian as jacobian
from autograd_lite._transforms.reverse import grad as grad
from autograd_lite._transforms.reverse import value_and_grad as value_and_grad
from autograd_lite._transforms.reverse import vjp as vjp
from autograd_lite.errors import GradcheckError as GradcheckError

if TYPE_CHECKING:
    from autograd_lite import data as data
    from autograd_lite import distributed as distributed
    from autograd_lite import fft as fft
    from autograd_lite import linalg as linalg
    from autograd_lite import nn as nn
    from autograd_lite import optim as optim
    from autograd_lite._compile.capture.function import compile as compile
    from autograd_lite._compile.runtime.threads import get_num_threads as get_num_threads
    from autograd_lite._compile.runtime.threads import set_num_threads as set_num_threads
    from autograd_lite._gradcheck import detect_anomaly as detect_anomaly
    from autograd_lite._gradcheck import gradcheck as gradcheck
    from autograd_lite._serialize.files import get_rng_state as get_rng_state
    from autograd_lite._serialize.files import load as load
    from autograd_lite._serialize.files import save as save
    from autograd_lite._serialize.files import set_rng_state as set_rng_state
    from autograd_lite._transforms.custom_op import custom_op as custom_op
    from autograd_lite.nn.summary import summary as summary
    from autograd_lite.viz import draw as draw
    from autograd_lite.viz import explain as explain
    from autograd_lite.viz import inspect as inspect

__version__ = "0.1.0"

_install(_KernelBackend)

# What loads on first use, which keeps `import autograd_lite` quick.
_SUBPACKAGES = "data", "distributed", "fft", "linalg", "nn", "optim"
_HOMES = {
    "_compile.capture.function": "compile",
    "_compile.runtime.threads": "get_num_threads set_num_threads",
    "_gradcheck": "detect_anomaly gradcheck",
    "_serialize.files": "get_rng_state load save set_rng_state",
    "_transforms.custom_op": "custom_op",
    "nn.summary": "summary",
    "viz": "draw explain inspect",
} | {name: name for name in _SUBPACKAGES}
_LAZY = {name: module for module, names in _HOMES.items() for name in names.split()}

_PYTORCH_NAMES = {
    "tensor": "ag.Tensor(data)",
    "from_numpy": "ag.Tensor(array), or pass the array as it is",
    "cat": "ag.concatenate(tensors, axis)",
    "float32": "np.float32",
    "float64": "np.float64",
    "randint": "np.random.randint",
    "randperm": "np.random.permutation",
    "cuda": "nothing: there is no GPU support",
    "device": "nothing: there is no GPU support",
}


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})


if not TYPE_CHECKING:  # or a misspelt name would pass for a lazy one

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            hint = f". Write {_PYTORCH_NAMES[name]}." if name in _PYTORCH_NAMES else ""
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}{hint}")
        module = importlib.import_module(f"{__name__}.{_LAZY[name]}")
        globals()[name] = module if _LAZY[name] == name else getattr(module, name)
        return globals()[name]
