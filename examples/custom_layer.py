"""Write a layer by hand, get it wrong, read the report, fix it, and train with it."""

import numpy as np

import autograd_lite as ag


def dense_forward(A, W, b):
    """A is (inputs, m), with one example per column."""
    return W @ A + b, (A, W)


def textbook_backward(dZ, cache):
    A, W = cache
    m = A.shape[1]
    return W.T @ dZ, dZ @ A.T / m, dZ.sum(axis=1, keepdims=True) / m


def dense_backward(dZ, cache):
    A, W = cache
    return W.T @ dZ, dZ @ A.T, dZ.sum(axis=1, keepdims=True)


def main():
    rng = np.random.default_rng(0)
    A, W, b = rng.normal(size=(3, 32)), rng.normal(size=(4, 3)), rng.normal(size=(4, 1))

    print("First try:")
    wrong = ag.custom_op(dense_forward, textbook_backward)
    print(ag.gradcheck(wrong, A, W, b, raise_exception=False))

    print("\nWithout the 1/m:")
    dense = ag.custom_op(dense_forward, dense_backward)
    print(ag.gradcheck(dense, A, W, b))

    # Learn which points lie inside a circle.
    X = rng.uniform(-1, 1, (2, 400))
    Y = ((X**2).sum(axis=0, keepdims=True) < 0.6).astype(float)
    shapes = [(16, 2), (16, 1), (1, 16), (1, 1)]
    parameters = [ag.Tensor(rng.normal(size=shape), requires_grad=True) for shape in shapes]
    W1, b1, W2, b2 = parameters
    optimizer = ag.optim.Adam(parameters, lr=0.05)
    for _ in range(300):
        optimizer.zero_grad()
        logits = dense(ag.tanh(dense(X, W1, b1)), W2, b2)
        ag.nn.functional.binary_cross_entropy_with_logits(logits, Y).backward()
        optimizer.step()
    print(f"\nTraining accuracy: {((logits.numpy() > 0) == Y).mean():.1%}")


if __name__ == "__main__":
    main()
