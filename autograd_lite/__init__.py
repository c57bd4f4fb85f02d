"""A computational-graph autodiff engine: PyTorch's habits on NumPy's semantics."""

from autograd_lite._activations import log_softmax, logsumexp, relu, sigmoid, softmax
from autograd_lite._graph.mode import enable_grad, is_grad_enabled, no_grad
from autograd_lite._images import avg_pool2d, conv2d, max_pool2d
from autograd_lite._numpy.namespace import *  # noqa: F403
from autograd_lite._random import manual_seed
from autograd_lite._tensor.tensor import Tensor
from autograd_lite.errors import GradcheckError

__version__ = "0.1.0"
