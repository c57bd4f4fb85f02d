"""The models, each written once over `nx`, an engine's table of functions.

Images are (batch, height, width, channels), filters are (f, f, in, out) and the weights of a linear
layer are (out, in). An engine that prefers another layout converts once, when it loads them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np


@dataclass
class Workload:
    """`loss(nx, parameters, *batch)` is what one step differentiates."""

    loss: Callable[..., Any]
    parameters: dict[str, np.ndarray]
    batch: tuple[np.ndarray, ...]
    optimizer: str = "Adam"
    rate: float = 1e-3


def _normal(rng, *shape, scale=1.0, dtype=np.float32):
    return rng.standard_normal(shape, dtype) * scale


def _dense(rng, name, n_in, n_out):
    weight = _normal(rng, n_out, n_in, scale=n_in**-0.5)
    return {f"{name}.weight": weight, f"{name}.bias": np.zeros(n_out, np.float32)}


def _linear(nx, p, name, x):
    return nx.linear(x, p[f"{name}.weight"], p[f"{name}.bias"])


def _head(rng, sizes):
    layers = [_dense(rng, f"dense{i}", *pair) for i, pair in enumerate(pairwise(sizes))]
    return {name: array for layer in layers for name, array in layer.items()}


def _classify(nx, p, depth, x, y):
    for i in range(depth - 1):
        x = nx.relu(_linear(nx, p, f"dense{i}", x))
    return nx.cross_entropy(_linear(nx, p, f"dense{depth - 1}", x), y)


def mlp(rng, sizes, batch, **training):
    def loss(nx, p, x, y):
        return _classify(nx, p, len(sizes) - 1, x, y)

    data = _normal(rng, batch, sizes[0]), rng.integers(sizes[-1], size=batch)
    return Workload(loss, _head(rng, sizes), data, **training)


def course(rng, sizes=(12288, 20, 7, 5, 1), m=209):
    def loss(nx, p, A, Y):
        for i in range(1, len(sizes)):
            Z = p[f"W{i}"] @ A + p[f"b{i}"]
            A = nx.relu(Z) if i < len(sizes) - 1 else nx.sigmoid(Z)
        return -(Y * nx.log(A) + (1 - Y) * nx.log(1 - A)).mean()

    p = {}
    for i, (n_in, n_out) in enumerate(pairwise(sizes), 1):
        p[f"W{i}"] = _normal(rng, n_out, n_in, scale=n_in**-0.5, dtype=np.float64)
        p[f"b{i}"] = np.zeros((n_out, 1))
    data = rng.random((sizes[0], m)), rng.integers(2, size=(1, m)).astype(np.float64)
    return Workload(loss, p, data, "SGD", 0.0075)


class Conv(NamedTuple):
    """A convolution and a ReLU, then 2×2 max pooling if `pool`."""

    channels: int
    size: int = 3
    padding: int = 1
    stride: int = 1
    groups: int = 1
    pool: bool = False


def cnn(rng, side, channels, batch, convs, dense):
    def loss(nx, p, x, y):
        for i, conv in enumerate(convs):
            filters, bias = p[f"conv{i}.filters"], p[f"conv{i}.bias"]
            x = nx.relu(nx.conv(x, filters, bias, conv.stride, conv.padding, conv.groups))
            x = nx.pool(x) if conv.pool else x
        return _classify(nx, p, len(dense), nx.flatten(x), y)

    data = _normal(rng, batch, side, side, channels), rng.integers(dense[-1], size=batch)
    p = {}
    for i, conv in enumerate(convs):
        fan_in = conv.size, conv.size, channels // conv.groups
        p[f"conv{i}.filters"] = _normal(
            rng, *fan_in, conv.channels, scale=math.prod(fan_in) ** -0.5
        )
        p[f"conv{i}.bias"] = np.zeros(conv.channels, np.float32)
        side = ((side + 2 * conv.padding - conv.size) // conv.stride + 1) // (2 if conv.pool else 1)
        channels = conv.channels
    return Workload(loss, p | _head(rng, [side * side * channels, *dense]), data)


def gru(rng, steps, batch, inputs, hidden):
    def loss(nx, p, xs, h, y):
        def cell(h, x):
            x_reset, x_update, x_new = nx.split(_linear(nx, p, "input", x), 3)
            h_reset, h_update, h_new = nx.split(_linear(nx, p, "hidden", h), 3)
            reset, update = nx.sigmoid(x_reset + h_reset), nx.sigmoid(x_update + h_update)
            return (1 - update) * nx.tanh(x_new + reset * h_new) + update * h

        return _classify(nx, p, 1, nx.fold(cell, h, xs), y)

    p = _dense(rng, "input", inputs, 3 * hidden) | _dense(rng, "hidden", hidden, 3 * hidden)
    start = np.zeros((batch, hidden), np.float32)
    data = _normal(rng, steps, batch, inputs), start, rng.integers(10, size=batch)
    return Workload(loss, p | _head(rng, [hidden, 10]), data)


def gpt(rng, tokens, batch, width, heads, blocks=2, vocabulary=65):
    def loss(nx, p, ids, y):
        def norm(name, x):
            return nx.layer_norm(x, p[f"{name}.gain"], p[f"{name}.shift"])

        x = nx.embedding(ids, p["tokens"]) + p["positions"]
        for i in range(blocks):
            qkv = nx.split(_linear(nx, p, f"qkv{i}", norm(f"first{i}", x)), 3)
            q, k, v = (t.reshape(batch, tokens, heads, -1).swapaxes(1, 2) for t in qkv)
            mixed = nx.causal_attention(q, k, v).swapaxes(1, 2).reshape(batch, tokens, width)
            x = x + _linear(nx, p, f"mix{i}", mixed)
            inner = nx.gelu(_linear(nx, p, f"up{i}", norm(f"second{i}", x)))
            x = x + _linear(nx, p, f"down{i}", inner)
        return _classify(nx, p, 1, norm("last", x).reshape(-1, width), y)

    p = _head(rng, [width, vocabulary])
    p["tokens"] = _normal(rng, vocabulary, width, scale=0.02)
    p["positions"] = _normal(rng, tokens, width, scale=0.02)
    norms = ["last"]
    for i in range(blocks):
        norms += [f"first{i}", f"second{i}"]
        for name, n_in, n_out in [("qkv", 1, 3), ("mix", 1, 1), ("up", 1, 4), ("down", 4, 1)]:
            p |= _dense(rng, f"{name}{i}", n_in * width, n_out * width)
    for name in norms:
        p[f"{name}.gain"] = np.ones(width, np.float32)
        p[f"{name}.shift"] = np.zeros(width, np.float32)
    data = (
        rng.integers(vocabulary, size=(batch, tokens)),
        rng.integers(vocabulary, size=batch * tokens),
    )
    return Workload(loss, p, data)


def mixture(rng, parts=8, points=100_000):
    def loss(nx, p, x):
        weights = nx.exp(p["logits"]) / nx.exp(p["logits"]).sum()
        sigma = nx.exp(p["log_sigma"])
        z = (x - p["mean"]) / sigma
        density = weights / (sigma * math.sqrt(2 * math.pi)) * nx.exp(-0.5 * z * z)
        return -nx.log(density.sum(1)).mean()

    p = {"logits": np.zeros(parts), "mean": rng.normal(0, 2, parts), "log_sigma": np.zeros(parts)}
    return Workload(loss, p, (rng.normal(0, 2, (points, 1)),), "SGD", 0.01)


def _cnn(side, channels, batch, *convs, dense=(10,)):
    return partial(cnn, side=side, channels=channels, batch=batch, convs=convs, dense=dense)


MAIN = {
    "tiny": partial(mlp, sizes=(2, 16, 16, 2), batch=32, optimizer="SGD", rate=0.01),
    "course": course,
    "mlp": partial(mlp, sizes=(784, 256, 128, 10), batch=128),
    "wide": partial(mlp, sizes=(1024, 2048, 2048, 10), batch=512),
    "lenet": _cnn(
        28, 1, 64, Conv(6, 5, 2, pool=True), Conv(16, 5, 0, pool=True), dense=(120, 84, 10)
    ),
    "vgg": _cnn(32, 3, 64, *(Conv(c, pool=pool) for c in (32, 64, 128) for pool in (False, True))),
    "gru": partial(gru, steps=50, batch=16, inputs=32, hidden=64),
    "gpt": partial(gpt, tokens=64, batch=16, width=128, heads=4),
    "mixture": mixture,
}
OTHER_SHAPES = {
    "odd-widths": partial(mlp, sizes=(301, 173, 67, 11), batch=50),
    "one-row": partial(mlp, sizes=(784, 256, 128, 10), batch=1),
    "one-image": _cnn(64, 3, 1, Conv(16, pool=True), Conv(32, pool=True), Conv(32, pool=True)),
    "odd-channels": _cnn(28, 3, 50, Conv(20, pool=True), Conv(72, pool=True)),
    "strided": _cnn(45, 3, 32, Conv(24, 5, 2, stride=2), Conv(48, stride=2), Conv(96, stride=2)),
    "pointwise": _cnn(14, 72, 32, Conv(144, 1, 0), Conv(72, 1, 0), Conv(20, 1, 0, pool=True)),
    "depthwise": _cnn(
        32, 3, 32,
        Conv(32), Conv(32, groups=32), Conv(72, 1, 0), Conv(72, stride=2, groups=72),
        Conv(20, 1, 0, pool=True),
    ),
    "long-gru": partial(gru, steps=200, batch=8, inputs=20, hidden=50),
    "long-gpt": partial(gpt, tokens=512, batch=2, width=96, heads=3),
}  # fmt: skip
SETS = {"main": MAIN, "other": OTHER_SHAPES}


def load(name: str, seed: int = 0) -> Workload:
    """A workload's initial parameters and data: the same for every engine."""
    return (MAIN | OTHER_SHAPES)[name](np.random.default_rng(seed))
