"""Redraws the graphs in the README and in docs/graphs.md: python docs/images/draw_graphs.py"""

import sys
from pathlib import Path

import numpy as np

import autograd_lite as ag
from autograd_lite import nn
from autograd_lite.nn import functional as F


def neuron():
    x = ag.Tensor(2.0)
    w = ag.Tensor(-0.5, requires_grad=True)
    b = ag.Tensor(1.5, requires_grad=True)
    with ag.inspect():
        wx = w * x
        z = wx + b
        a = ag.tanh(z)
        a.backward()
    return ag.draw(a)


def two_layers():
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(4, 32)), rng.normal(size=(1, 32))
    W1 = ag.Tensor(rng.normal(size=(8, 4)) / 2, requires_grad=True)
    b1 = ag.Tensor(np.zeros((8, 1)), requires_grad=True)
    W2 = ag.Tensor(rng.normal(size=(1, 8)) / 3, requires_grad=True)
    with ag.inspect():
        Z1 = W1 @ X + b1
        A1 = ag.relu(Z1)
        Z2 = W2 @ A1
        loss = F.mse_loss(Z2, Y)
        loss.backward()
    return ag.draw(loss, formulas=True)


class Residual(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, x):
        return x + ag.relu(self.conv(x))


def residual_network():
    ag.manual_seed(0)
    blocks = [Residual(8) for _ in range(6)]
    model = nn.Sequential(nn.Conv2d(3, 8, 3), *blocks, nn.Flatten(), nn.Linear(6 * 6 * 8, 10))
    images = np.random.default_rng(0).normal(size=(16, 8, 8, 3)).astype(np.float32)
    labels = np.arange(16) % 10
    with ag.inspect():
        logits = model(images)
        loss = F.cross_entropy(logits, labels)
        loss.backward()
    return ag.draw(loss, depth=2, direction="TB")


def rnn():
    rng = np.random.default_rng(0)
    xs = list(rng.normal(size=(200, 16, 8)))
    U = ag.Tensor(rng.normal(size=(8, 32)) / 3, requires_grad=True)
    W = ag.Tensor(rng.normal(size=(32, 32)) / 6, requires_grad=True)
    h = h0 = np.zeros((16, 32))  # noqa: F841
    with ag.inspect():
        for x in xs:
            h = ag.tanh(x @ U + h @ W)
        loss = h.mean()
        loss.backward()
    del x
    return ag.draw(loss)


def nan():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(16, 4))
    W = ag.Tensor(rng.normal(size=(4, 3)), requires_grad=True)
    with ag.inspect(), np.errstate(invalid="ignore"):
        scores = X @ W
        loss = -ag.log(scores).mean()
        loss.backward()
    return ag.draw(loss)


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent
    for picture in (neuron, two_layers, residual_network, rnn, nan):
        picture().save(folder / f"{picture.__name__}.svg")
