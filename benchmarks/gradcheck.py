"""Count the faults that three gradient checkers catch, and the correct layers that they reject.

Every checker gets the same NumPy forward and backward, the same inputs and its default settings.

    python -m benchmarks.gradcheck [--seeds 5] [--list]
"""

import argparse
import warnings
from collections import Counter

import jax
import numpy as np
import torch
from jax.test_util import check_grads

import autograd_lite as ag
from benchmarks.gradcheck_cases import cases


def gradients_of(case, g, cache):
    found = case.backward(np.array(g), cache)
    return found if isinstance(found, tuple) else (found,)


def ours(case):
    layer = ag.custom_op(case.forward, case.backward)
    return ag.gradcheck(layer, *case.inputs, raise_exception=False).status


def with_torch(case):
    class Layer(torch.autograd.Function):
        @staticmethod
        def forward(context, *inputs):
            output, context.cache = case.forward(*[x.detach().numpy().copy() for x in inputs])
            return torch.tensor(np.array(output))

        @staticmethod
        def backward(context, g):
            found = gradients_of(case, g.numpy(), context.cache)
            return tuple(None if x is None else torch.tensor(np.array(x)) for x in found)

    inputs = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in case.inputs]
    try:
        torch.autograd.gradcheck(Layer.apply, inputs)
    except RuntimeError:
        return "fail"
    return "pass"


def with_jax(case):
    count = sum(x.dtype.kind == "f" for x in case.inputs)  # the integer inputs come last
    caches = []

    def run(floats):
        return case.forward(*map(np.array, floats), *case.inputs[count:])

    def forward(*floats):
        output, cache = run(floats)
        caches.append(cache)
        return jax.numpy.asarray(output), None

    def backward(_, g):
        pairs = zip(gradients_of(case, g, caches[-1])[:count], case.inputs, strict=False)
        return tuple(None if d is None else jax.numpy.asarray(d, x.dtype) for d, x in pairs)

    layer = jax.custom_vjp(lambda *floats: jax.numpy.asarray(run(floats)[0]))
    layer.defvjp(forward, backward)
    try:
        check_grads(layer, case.inputs[:count], order=1, modes=["rev"])
    except (AssertionError, ValueError):
        return "fail"
    return "pass"


CHECKERS = {
    "ag.gradcheck": ours,
    "torch.autograd.gradcheck": with_torch,
    "jax.test_util.check_grads": with_jax,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="sets of inputs for each layer")
    parser.add_argument("--list", action="store_true", help="name the cases that each gets wrong")
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore")
    np.random.seed(0)
    table = [case for seed in range(arguments.seeds) for case in cases(seed)]
    faulty = sum(case.cause is not None for case in table)
    print(f"torch {torch.__version__}, jax {jax.__version__}")
    print("| Checker | Faults caught | Correct layers not passed |\n| --- | --- | --- |")
    for name, check in CHECKERS.items():
        missed = Counter(c.name for c in table if c.cause is not None and check(c) != "fail")
        alarms = Counter(c.name for c in table if c.cause is None and check(c) != "pass")
        caught, correct = faulty - missed.total(), len(table) - faulty
        print(f"| `{name}` | {caught} of {faulty} | {alarms.total()} of {correct} |")
        if arguments.list:
            print(f"  missed: {dict(missed)}\n  not passed: {dict(alarms)}")


if __name__ == "__main__":
    main()
