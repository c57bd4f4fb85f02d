"""A physics-informed network: solve u'' = -pi^2 sin(pi x) with u(-1) = u(1) = 0, from no data.

The loss holds the network's second derivative, so training it takes a third.
"""

import numpy as np

import autograd_lite as ag
from autograd_lite import nn, optim


def main(steps=500):
    ag.manual_seed(0)
    network = nn.Sequential(
        nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1)
    )
    optimizer = optim.Adam(network.parameters(), lr=0.01)

    def u(x):
        """The solution at one point. The first factor meets the boundary conditions."""
        return (1 - x * x) * network(x[None])[0]

    curvature = ag.vmap(ag.grad(ag.grad(u)))
    points = np.linspace(-1, 1, 64, dtype=np.float32)
    source = -(np.pi**2) * np.sin(np.pi * points)

    for step in range(steps):
        optimizer.zero_grad()
        loss = ((curvature(points) - source) ** 2).mean()
        loss.backward()
        optimizer.step()
        if step % 100 == 0:
            print(f"step {step:4}: mean square residual {loss.item():.2e}")

    grid = np.linspace(-1, 1, 201, dtype=np.float32)
    with ag.no_grad():
        error = np.abs(ag.vmap(u)(grid) - np.sin(np.pi * grid)).max()
    print(f"largest error against the exact solution, sin(pi x): {error:.1e}")
    return error


if __name__ == "__main__":
    main()
