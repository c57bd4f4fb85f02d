"""Data-parallel training that resumes from its checkpoint, on any number of ranks.

    mpiexec -n 2 python examples/data_parallel.py

Three lines differ from a script for one process: the import, `shard=` and the optimizer.
"""

import argparse
from contextlib import suppress

import numpy as np

import autograd_lite as ag
import autograd_lite.distributed as dist
import autograd_lite.nn.functional as F
from autograd_lite import nn
from autograd_lite.data import DataLoader

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--checkpoint", help="a file to resume from, and to write after each epoch")
args = parser.parse_args()

# Which of four quadrants, turned by an angle that grows with the radius, is a point in?
points = np.random.default_rng(0).standard_normal((2001, 2), np.float32)
angles = np.arctan2(*points.T) + np.hypot(*points.T)
labels = (angles // (np.pi / 2)).astype(np.int64) % 4

ag.manual_seed(0)
model = nn.Sequential(nn.Linear(2, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 4))
loader = DataLoader((points, labels), 100, shuffle=True, shard=(dist.rank(), dist.world_size()))
optimizer = dist.DistributedOptimizer(ag.optim.Adam(model.parameters(), lr=0.005))
parts = {"model": model, "optimizer": optimizer, "loader": loader}

done = 0
if args.checkpoint:
    with suppress(FileNotFoundError):
        saved = dist.load(args.checkpoint)
        done = saved["epochs"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])


@ag.compile
def step(x, y):
    optimizer.zero_grad()
    F.cross_entropy(model(x), y).backward()
    optimizer.step()


for epoch in range(done + 1, args.epochs + 1):
    for x, y in loader:
        step(x, y)
    if args.checkpoint:
        state = {name: part.state_dict() for name, part in parts.items()}
        dist.save({**state, "epochs": epoch}, args.checkpoint)
    if dist.rank() == 0:
        with ag.no_grad():
            print(f"Epoch {epoch}: loss {F.cross_entropy(model(points), labels):.4f}", flush=True)
