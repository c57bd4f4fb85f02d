"""A user's script: train a compiled model, draw its graph, and check a custom layer.

It must pass `mypy --strict`, and run in any environment that has the package alone.
"""

from pathlib import Path
from typing import assert_type

import numpy as np
from numpy.typing import NDArray

import autograd_lite as ag
import autograd_lite.nn.functional as F
from autograd_lite import nn, optim
from autograd_lite.data import DataLoader

Array = NDArray[np.floating]


class Classifier(nn.Module):
    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Linear(2, hidden), nn.Tanh())
        self.head = nn.Linear(hidden, 2)

    def forward(self, x: ag.Tensor) -> ag.Tensor:
        return self.head(ag.relu(self.body(x)) * 2 + 1)


def train(model: Classifier, points: NDArray[np.float32], labels: NDArray[np.int64]) -> float:
    optimizer = optim.Adam(model.parameters(), lr=0.03)
    schedule = optim.lr_scheduler.StepLR(optimizer, step_size=20)

    @ag.compile
    def step(x: ag.Tensor, y: ag.Tensor) -> ag.Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        optimizer.step()
        return loss

    for _ in range(30):
        for x, y in DataLoader((points, labels), batch_size=32, shuffle=True):
            assert_type(step(x, y), ag.Tensor)
        schedule.step()
    assert step.recordings == 1
    with ag.no_grad():
        guesses = model.eval()(ag.Tensor(points)).argmax(axis=1)
    return float(np.mean(guesses.numpy() == labels))


def mean_square(x: ag.Tensor) -> ag.Tensor:
    return ag.mean(ag.tanh(x) ** 2) + (x @ x.T)[0].sum()


def cube(x: Array) -> tuple[Array, Array]:
    return x**3, x


def cube_backward(g: Array, x: Array) -> Array:
    return 3 * x**2 * g


def wrong_backward(g: Array, x: Array) -> Array:
    return 2 * x**2 * g


def main() -> None:
    ag.manual_seed(0)
    rng = np.random.default_rng(0)
    points = rng.uniform(-1, 1, (256, 2)).astype(np.float32)
    labels = (points[:, 0] * points[:, 1] > 0).astype(np.int64)
    model = Classifier(hidden=16)
    assert train(model, points, labels) > 0.9

    ag.save(model.state_dict(), "model.safetensors")
    model.load_state_dict(ag.load("model.safetensors"))
    assert ag.grad(mean_square)(ag.Tensor(points)).shape == points.shape

    loss = F.cross_entropy(model(ag.Tensor(points)), labels)
    loss.backward()
    ag.draw(loss, "graph.svg")
    assert b"head.weight" in Path("graph.svg").read_bytes()

    x = rng.normal(size=(3, 4))
    assert ag.gradcheck(ag.custom_op(cube, cube_backward), x)
    assert not ag.gradcheck(ag.custom_op(cube, wrong_backward), x, raise_exception=False)


if __name__ == "__main__":
    main()
