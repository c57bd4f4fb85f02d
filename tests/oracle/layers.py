"""Rows like the case table's, for the primitives that NumPy lacks. Each has a NumPy formula."""

import numpy as np

import autograd_lite as ag
import autograd_lite.nn.functional as F
from tests.numpy.cases import Case, rows

START, GRADIENT = np.array([0.5, -1.0, 2.0]), np.array([0.3, 0.2, -0.4])


def stepped(name):
    """A constant parameter after an optimizer's first step."""
    w = ag.Tensor(START, requires_grad=True)
    w.grad = GRADIENT
    getattr(ag.optim, name)([w], lr=0.1).step()
    return w.detach()


def standardized(x, axis):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


NAMES = {"F": F, "stepped": stepped, "standardized": standardized}
NAMES |= {"START": START, "GRADIENT": GRADIENT}
CASES = [
    Case(row, NAMES)
    for row in rows("""
    F.linear(x, y)  ==  x @ y.T
    F.linear(t, y, v[:3])  ==  t @ y.T + v[:3]
    F.gelu(x)  ==  (x * special.ndtr(x)).astype(x.dtype)
    F.gelu(x, 'tanh')  ==  x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))
    F.leaky_relu(x, 0.2)  ==  np.maximum(x, 0.2 * x)
    F.hardtanh(x)  ==  np.clip(x, -1, 1)
    F.elu(x)  ==  np.where(x > 0, x, np.expm1(x))
    F.logsigmoid(x)  ==  -np.logaddexp(0, -x)
    F.softplus(x)  ==  np.logaddexp(0, x)
    F.layer_norm(x, 4, v, w)  ==  standardized(x, 1) * v + w
    F.batch_norm(t, None, None, v, w, True)  ==  standardized(t, (0, 1)) * v + w
    F.rms_norm(x, 4, eps=0.1)  ==  x / np.sqrt(np.mean(x * x, 1, keepdims=True) + 0.1)
    F.cross_entropy(x.T, labels)  ==  -special.log_softmax(x, 0)[labels, range(4)].mean()
    F.binary_cross_entropy(u, p / 3)  ==  -np.mean(p / 3 * np.log(u) + (1 - p / 3) * np.log1p(-u))
    F.huber_loss(x, y)  ==  special.huber(1, x - y).mean().astype(x.dtype)
    F.kl_div(x, u)  ==  np.mean(u * (np.log(u) - x))
    F.embedding(labels, x)  ==  x[labels]
    ag.checkpoint(lambda a: np.sin(a) * a)(x)  ==  np.sin(x) * x
    x * (ag.rand(3, 4) < 1)  ==  x * True
    v[:3] * stepped('SGD')  ==  v[:3] * (START - 0.1 * GRADIENT)
    v[:3] * stepped('Adam')  ==  v[:3] * (START - 0.1 * GRADIENT / (abs(GRADIENT) + 1e-8))
    v[:3] * stepped('RMSprop')  ==  v[:3] * (START - GRADIENT / (abs(GRADIENT) + 1e-7))
    after(lambda a: a.assign(a * 1), ag.asarray(np.sin(x)))  ==  np.sin(x)
    np.spacing(np.full_like(x, 3)) * x
    """)
]
