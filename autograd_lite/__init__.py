"""A computational-graph autodiff engine: PyTorch's habits on NumPy's semantics."""

import importlib
from typing import TYPE_CHECKING, Any

from autograd_lite._activations import log_softmax, logsumexp, relu, sigmoid, softmax
from autograd_lite._graph.mode import enable_grad, is_grad_enabled, no_grad
from autograd_lite._images import avg_pool2d, conv2d, max_pool2d
from autograd_lite._numpy.namespace import *  # noqa: F403
from autograd_lite._random import manual_seed, rand, randn
from autograd_lite._tensor.tensor import Tensor
from autograd_lite._transforms.batching import vmap
from autograd_lite._transforms.checkpoint import checkpoint
from autograd_lite._transforms.forward import hvp, jvp
from autograd_lite._transforms.jacobians import hessian, jacobian
from autograd_lite._transforms.reverse import grad, value_and_grad, vjp
from autograd_lite.errors import GradcheckError

if TYPE_CHECKING:
    from autograd_lite import data, distributed, fft, linalg, nn, optim
    from autograd_lite._checkpoint import get_rng_state, load, save, set_rng_state
    from autograd_lite._compile.function import compile
    from autograd_lite._compile.threads import get_num_threads, set_num_threads
    from autograd_lite._gradcheck import detect_anomaly, gradcheck
    from autograd_lite._transforms.custom_op import custom_op
    from autograd_lite.nn.summary import summary
    from autograd_lite.viz import draw, explain, inspect

__version__ = "0.1.0"

# Names that load on first use, which keeps `import autograd_lite` quick: name -> module.
# A name that is its own module, such as "nn": "nn", gives the module.
_LAZY: dict[str, str] = {
    "custom_op": "_transforms.custom_op",
    "gradcheck": "_gradcheck",
    "detect_anomaly": "_gradcheck",
    "data": "data",
    "fft": "fft",
    "linalg": "linalg",
    "get_rng_state": "_checkpoint",
    "load": "_checkpoint",
    "save": "_checkpoint",
    "set_rng_state": "_checkpoint",
    "summary": "nn.summary",
    "compile": "_compile.function",
    "get_num_threads": "_compile.threads",
    "set_num_threads": "_compile.threads",
    "distributed": "distributed",
    "nn": "nn",
    "optim": "optim",
    "draw": "viz",
    "explain": "viz",
    "inspect": "viz",
}


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{_LAZY[name]}")
    globals()[name] = module if _LAZY[name] == name else getattr(module, name)
    return globals()[name]
