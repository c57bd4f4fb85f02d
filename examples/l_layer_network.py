"""The textbook's L-layer network in bare tensor expressions, learning two interleaved spirals.

Each column is an example: W[l] is (n[l], n[l-1]), b[l] is (n[l], 1), and A and Z are (n[l], m).
Only the forward pass is written out. `cost.backward()` derives the rest.
"""

import numpy as np

import autograd_lite as ag

rng = np.random.default_rng(0)
n = [2, 32, 16, 1]
L, m, learning_rate = len(n) - 1, 400, 0.1


def spirals(m):
    """X of shape (2, m), and Y of shape (1, m), which says which arm each point is on."""
    Y, radius = rng.integers(2, size=(1, m)), rng.uniform(0.3, 2, (1, m))
    angle = 3 * radius + np.pi * Y + rng.normal(0, 0.2, (1, m))
    return radius * np.vstack([np.cos(angle), np.sin(angle)]), Y


W, b = {}, {}
for l in range(1, L + 1):
    W[l] = ag.Tensor(rng.normal(0, np.sqrt(2 / n[l - 1]), (n[l], n[l - 1])), requires_grad=True)
    b[l] = ag.Tensor(np.zeros((n[l], 1)), requires_grad=True)


def forward(X):
    A, Z = {0: X}, {}
    for l in range(1, L + 1):
        Z[l] = W[l] @ A[l - 1] + b[l]
        A[l] = ag.relu(Z[l]) if l < L else ag.sigmoid(Z[l])
    return A, Z


X, Y = spirals(m)
for iteration in range(1501):
    A, Z = forward(X)
    cost = -(Y * ag.log(A[L]) + (1 - Y) * ag.log(1 - A[L])).mean()
    cost.backward()
    if iteration % 250 == 0:
        print(f"Cost after iteration {iteration}: {cost:.6f}")
    with ag.no_grad():
        for l in range(1, L + 1):
            W[l] -= learning_rate * W[l].grad
            b[l] -= learning_rate * b[l].grad
            W[l].grad = b[l].grad = None

# Intermediate tensors get gradients too. The textbook's dZ is per example: m times the mean's.
dZ = m * Z[L].grad
print(f"Largest gap between dZ[L] and the textbook's AL - Y: {abs(dZ - (A[L] - Y)).max():.1e}")

X_test, Y_test = spirals(1000)
with ag.no_grad():
    A, _ = forward(X_test)
print(f"Test accuracy: {((A[L] > 0.5) == Y_test).mean():.2%}")
