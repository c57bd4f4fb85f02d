"""A small training run. `version_1.safetensors` holds it after `STEPS` steps.

Commit 3bad095 wrote that file, by running this script. Never write it again: it stands for the
checkpoints that users have.
"""

import sys

import numpy as np

import autograd_lite as ag
from autograd_lite import nn, optim
from autograd_lite.data import DataLoader
from autograd_lite.optim import lr_scheduler

STEPS = 3


class Halving(lr_scheduler.LRScheduler):
    def __init__(self, optimizer):
        self.factor = 0.5
        super().__init__(optimizer)

    def get_lr(self):
        return [lr * self.factor**self.last_epoch for lr in self.base_lrs]


def build():
    model = nn.ModuleDict({name: nn.Linear(2, 2) for name in ("adam", "sgd", "rmsprop", "half")})
    model.half.to(np.float16)
    adam = optim.AdamW(model.adam.parameters(), 0.1, amsgrad=True)
    sgd = optim.SGD(model.sgd.parameters(), 0.1, momentum=0.9, dampening=0.5)
    rmsprop = optim.RMSprop(model.rmsprop.parameters(), 0.01, momentum=0.5, centered=True)
    half = optim.Adam(model.half.parameters(), 0.01, eps=1e-2)
    stages = [lr_scheduler.LinearLR(adam, total_iters=2), lr_scheduler.CosineAnnealingLR(adam, 8)]
    return {
        "model": model,
        **{"adam": adam, "sgd": sgd, "rmsprop": rmsprop, "half": half},
        "sequence": lr_scheduler.SequentialLR(adam, stages, [2]),
        "halving": Halving(sgd),
        "loader": DataLoader(np.arange(20, dtype=np.float32).reshape(10, 2) / 10, 2, True),
    }


def train(parts, x):
    parts["model"].zero_grad()
    sum((layer(x) ** 2).sum() for layer in parts["model"].values()).backward()
    for name in ("adam", "sgd", "rmsprop", "half", "sequence", "halving"):
        parts[name].step()


if __name__ == "__main__":
    ag.manual_seed(0)
    parts = build()
    for step, x in enumerate(parts["loader"], 1):
        train(parts, x)
        if step == STEPS:
            saved = {name: part.state_dict() for name, part in parts.items()}
            saved["random"] = ag.get_rng_state()
    ag.save({**saved, "model at the end": parts["model"].state_dict()}, sys.argv[1])
