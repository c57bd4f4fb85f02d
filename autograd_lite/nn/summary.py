"""`summary`: a table of a model's layers, with their output shapes and parameter counts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from autograd_lite._functions import randomness
from autograd_lite._tensor.grad_mode import no_grad
from autograd_lite.errors import UnsupportedError
from autograd_lite.nn.module import Module


@dataclass
class Row:
    """One call of one layer. `parameters` includes those of the layers inside it."""

    name: str
    kind: str
    depth: int
    parameters: int
    shape: Any = None


@dataclass(repr=False)
class Summary:
    """The layers in the order of their calls. `total` and `trainable` count tied weights once."""

    rows: list[Row]
    total: int
    trainable: int

    def __repr__(self) -> str:
        table = [("Layer", "Output shape", "Parameters")]
        for row in self.rows:
            label = f"{row.name} ({row.kind})" if row.name else row.kind
            table.append(("  " * row.depth + label, str(row.shape), f"{row.parameters:,}"))
        a, b, c = (max(map(len, column)) for column in zip(*table, strict=True))
        header, *lines = (f"{name:{a}}  {shape:{b}}  {n:>{c}}" for name, shape, n in table)
        rule = "-" * len(header)
        totals = f"{self.total:,} parameters, {self.trainable:,} trainable"
        return "\n".join([header, rule, *lines, rule, totals])


def _shapes(out: Any) -> Any:
    if isinstance(out, Mapping):
        return {key: _shapes(value) for key, value in out.items()}
    if isinstance(out, tuple | list):
        return [_shapes(part) for part in out]
    return getattr(out, "shape", None)


def summary(model: Module, *inputs: Any, **keywords: Any) -> Summary:
    """Run the model once in evaluation mode, and tabulate its layers. Nothing about it changes.

    >>> import numpy as np
    >>> from autograd_lite import nn
    >>> summary(nn.Sequential(nn.Conv2d(3, 10, 3), nn.ReLU()), np.ones((1, 8, 8, 3)))
    Layer         Output shape   Parameters
    ---------------------------------------
    Sequential    (1, 6, 6, 10)         280
      0 (Conv2d)  (1, 6, 6, 10)         280
      1 (ReLU)    (1, 6, 6, 10)           0
    ---------------------------------------
    280 parameters, 280 trainable
    """
    if not isinstance(model, Module):
        raise UnsupportedError(f"summary: expected an nn.Module, not a {type(model).__name__}.")
    shapes = [x for x in inputs if type(x) is tuple and all(type(n) is int for n in x)]
    if len(shapes) == len(inputs) and not keywords:
        raise UnsupportedError(
            "summary runs the model, so it needs an example batch, not a shape: "
            "ag.summary(model, np.zeros((1, ...), np.float32))."
        )
    rows: list[Row] = []
    running: list[Row] = []

    def hooked(name: str, module: Module) -> Callable[..., Any]:
        forward, count = module.forward, sum(p.size for p in module.parameters())

        def hook(*args: Any, **kwargs: Any) -> Any:
            rows.append(Row(name, type(module).__name__, len(running), count))
            running.append(rows[-1])
            out = forward(*args, **kwargs)
            running.pop().shape = _shapes(out)
            return out

        return hook

    # The hooks go in as attributes for this one call, so that other calls pay nothing.
    modules = [(name, module, dict(vars(module))) for name, module in model.named_modules()]
    random_state = randomness.state.detach()
    try:
        for name, module, _ in modules:
            vars(module).update(forward=hooked(name, module), training=False)
        with no_grad():
            model(*inputs, **keywords)
    finally:
        randomness.state.assign(random_state)
        for _, module, attributes in modules:
            vars(module).clear()
            vars(module).update(attributes)
    parameters = list(model.parameters())
    trainable = sum(p.size for p in parameters if p.requires_grad)
    return Summary(rows, sum(p.size for p in parameters), trainable)
