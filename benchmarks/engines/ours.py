"""autograd_lite, through its public interface only."""

from functools import partial, reduce
from types import SimpleNamespace

import numpy as np

import autograd_lite as ag
import autograd_lite.nn.functional as F

nx = SimpleNamespace(
    relu=ag.relu,
    sigmoid=ag.sigmoid,
    tanh=ag.tanh,
    exp=ag.exp,
    log=ag.log,
    linear=F.linear,
    cross_entropy=F.cross_entropy,
    embedding=F.embedding,
    gelu=partial(F.gelu, approximate="tanh"),
    layer_norm=lambda x, gain, shift: F.layer_norm(x, gain.shape, gain, shift),
    causal_attention=lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
    conv=lambda x, w, b, stride, padding, groups: ag.conv2d(x, w, b, stride, padding, 1, groups),
    pool=lambda x: ag.max_pool2d(x, 2),
    flatten=lambda x: x.reshape(len(x), -1),
    split=lambda x, parts: np.split(x, parts, -1),
    fold=lambda cell, state, xs: reduce(cell, xs, state),
)


def build(workload, compiled, inference=False, distributed=False, keep_python=False):
    model = workload.loss
    p = {name: ag.Tensor(array, requires_grad=True) for name, array in workload.parameters.items()}
    batch = [ag.Tensor(array) for array in workload.batch]
    optimizer = getattr(ag.optim, workload.optimizer)(p.values(), lr=workload.rate)
    if distributed:
        optimizer = ag.distributed.DistributedOptimizer(optimizer)

    losses = []

    def train(*batch):
        optimizer.zero_grad()
        loss = model(nx, p, *batch)
        loss.backward()
        if not keep_python:
            optimizer.step()
        else:
            losses.append(loss.item())
            if np.isfinite(loss):
                optimizer.step()
        return loss

    def infer(*batch):
        with ag.no_grad():
            return model(nx, p, *batch)

    function = infer if inference else train
    function = ag.compile(function) if compiled else function

    def step():
        return function(*batch).item()

    step.function, step.batch = function, batch
    return step
