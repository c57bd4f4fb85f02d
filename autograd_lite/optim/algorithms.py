"""SGD, Adam, AdamW and RMSprop. Each update is one operation, which compiles to one loop."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from autograd_lite._core import Op, Value
from autograd_lite._core.dtypes import is_complex
from autograd_lite._ops.elementwise import astype, cast, maximum, sqrt, where
from autograd_lite._tensor.tensor import Tensor, as_setting
from autograd_lite.errors import UnsupportedError
from autograd_lite.optim.optimizer import Optimizer, ParamGroup, is_on, state_dtype, update_with

Values = tuple[Value, ...]


def _effective_grad(p: Value, g: Value, weight_decay: Value, decay: bool, maximize: bool) -> Value:
    """The gradient of what is being minimised, with the L2 penalty."""
    g = -g if maximize else g
    return g + weight_decay * p if decay else g


def _like(p: Value, scalar: Value) -> Value:
    """A scalar that does not widen the arithmetic on `p`."""
    return scalar if type(scalar) is float else astype(scalar, dtype=p.dtype)


def _sgd(
    p: Value,
    g: Value,
    lr: Value,
    weight_decay: Value,
    momentum: Value,
    dampening: Value,
    *state: Value,
    decay: bool,
    maximize: bool,
    nesterov: bool,
    damped: bool,
) -> Values:
    g, lr = _effective_grad(p, g, weight_decay, decay, maximize), _like(p, lr)
    if not state:
        return (p - lr * g,)
    step, velocity = state
    increment = g * _like(p, where(step == 0, 1.0, 1.0 - dampening)) if damped else g
    velocity = momentum * velocity + increment
    return p - lr * (g + momentum * velocity if nesterov else velocity), step + 1, velocity


def _adam(
    p: Value,
    g: Value,
    lr: Value,
    weight_decay: Value,
    beta1: Value,
    beta2: Value,
    eps: Value,
    step: Value,
    mean: Value,
    square: Value,
    *max_square: Value,
    decay: bool,
    maximize: bool,
    decoupled: bool,
) -> Values:
    g = _effective_grad(p, g, weight_decay, decay and not decoupled, maximize)
    mean = beta1 * mean + (1 - beta1) * g
    square = beta2 * square + (1 - beta2) * g * g
    max_square = tuple(maximum(old, square) for old in max_square)  # AMSGrad
    # Both bias corrections are moved into two scalars, which need float64 when beta is near 1.
    count = astype(step + 1, dtype=np.dtype(np.float64))
    root = sqrt(1 - beta2**count)
    step_size, scaled_eps = _like(p, lr * root / (1 - beta1**count)), _like(p, eps * root)
    p = p * _like(p, 1 - lr * weight_decay) if decay and decoupled else p
    p = p - step_size * mean / (sqrt(max_square[0] if max_square else square) + scaled_eps)
    return p, step + 1, mean, square, *max_square


def _rmsprop(
    p: Value,
    g: Value,
    lr: Value,
    weight_decay: Value,
    momentum: Value,
    alpha: Value,
    eps: Value,
    step: Value,
    square: Value,
    *rest: Value,
    decay: bool,
    maximize: bool,
    centered: bool,
) -> Values:
    g, lr = _effective_grad(p, g, weight_decay, decay, maximize), _like(p, lr)
    square = alpha * square + (1 - alpha) * g * g
    mean = [alpha * rest[0] + (1 - alpha) * g] if centered else []
    # The variance of a steady gradient may round below 0, through cancellation.
    variance = maximum(square - mean[0] * mean[0], 0.0) if centered else square
    direction = g / (sqrt(variance) + eps)
    velocity = [momentum * old + direction for old in rest[centered:]]
    return p - lr * (velocity[0] if velocity else direction), step + 1, square, *mean, *velocity


_sgd_update = Op("sgd", _sgd, composite=True, multiple=True)
_adam_update = Op("adam", _adam, composite=True, multiple=True)
_rmsprop_update = Op("rmsprop", _rmsprop, composite=True, multiple=True)


class _Fused(Optimizer):
    """An optimizer whose update of one parameter is one operation."""

    def check(self, group: Mapping[str, Any]) -> None:
        for name in ("lr", "eps", "momentum", "weight_decay"):
            if not group.get(name, 0) >= 0:
                raise ValueError(
                    f"{type(self).__name__}: {name} must be at least 0, not {group[name]}"
                )

    def _op_and_settings(self, group: ParamGroup) -> tuple[Op, Values, dict[str, bool]]:
        """The operation, its settings after the rate and the weight decay, and its flags."""
        raise NotImplementedError

    def updater(self, group: ParamGroup) -> Callable[[Tensor, Tensor], None]:
        op, more, flags = self._op_and_settings(group)
        given, names = (group["lr"], group["weight_decay"], *more), self.state_names(group)
        settings = [x if type(x) in (float, int) else as_setting(x) for x in given]
        flags["decay"], flags["maximize"] = is_on(settings[1]), bool(group["maximize"])
        names = ("step", *names) if names else ()

        def update(p: Tensor, g: Tensor) -> None:
            dtype = p.dtype
            if op is not _sgd_update and is_complex(dtype):
                raise UnsupportedError(
                    f"{type(self).__name__} cannot train a complex parameter. Use SGD, or keep "
                    "the real and imaginary parts as two parameters."
                )
            try:
                state = [*map(self.state[p].__getitem__, names)] if names else []
            except KeyError:  # a setting such as `momentum` has been switched on
                self.state[p] = self._fresh_state(p, group) | self.state[p]
                state = [self.state[p][name] for name in names]
            wide = state_dtype(dtype)
            operands = (p, g) if wide is dtype else (cast(p, wide), cast(g, wide))
            update_with(op, (*operands, *settings, *state), flags, (p, *state))

        return update


class SGD(_Fused):
    """Stochastic gradient descent, with momentum if asked.

    >>> w = Tensor([1.0], requires_grad=True)
    >>> optimizer = SGD([w], lr=0.25)
    >>> (w * w).backward()
    >>> optimizer.step()
    >>> w.item()
    0.5
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        defaults = {"lr": lr, "momentum": momentum, "dampening": dampening, "nesterov": nesterov}
        super().__init__(params, {**defaults, "weight_decay": weight_decay, "maximize": maximize})

    def check(self, group: Mapping[str, Any]) -> None:
        super().check(group)
        if group["nesterov"] and (group["momentum"] == 0 or group["dampening"] != 0):
            raise ValueError("SGD: nesterov=True needs a momentum, and no dampening")

    def state_names(self, group: ParamGroup) -> tuple[str, ...]:
        return ("momentum_buffer",) * is_on(group["momentum"])

    def _op_and_settings(self, group: ParamGroup) -> tuple[Op, Values, dict[str, bool]]:
        settings = group["momentum"], group["dampening"]
        flags = {"nesterov": bool(group["nesterov"]), "damped": is_on(group["dampening"])}
        return _sgd_update, settings, flags

    def state_dict(self) -> dict[str, Any]:
        saved = super().state_dict()
        # PyTorch's SGD saves no step count: the buffer shows that it began. A subclass may need it.
        for group in saved["param_groups"] if type(self) is SGD else ():
            for position in group["params"] if is_on(group["momentum"]) else ():
                saved["state"].get(position, {}).pop("step", None)
        return saved


class Adam(_Fused):
    """Steps along the running mean of the gradient, divided by its running root mean square.

    >>> w = Tensor([1.0], requires_grad=True)
    >>> optimizer = Adam([w], lr=0.25)
    >>> (100 * w).backward()
    >>> optimizer.step()
    >>> round(w.item(), 6)
    0.75
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
    ) -> None:
        defaults = {"lr": lr, "betas": tuple(betas), "eps": eps, "weight_decay": weight_decay}
        flags = {"amsgrad": amsgrad, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(params, {**defaults, **flags, "maximize": maximize})

    def check(self, group: Mapping[str, Any]) -> None:
        super().check(group)
        if len(group["betas"]) != 2 or not all(0 <= beta < 1 for beta in group["betas"]):
            raise ValueError(f"Adam: betas must be two numbers in [0, 1), not {group['betas']}")

    def state_names(self, group: ParamGroup) -> tuple[str, ...]:
        return ("exp_avg", "exp_avg_sq") + ("max_exp_avg_sq",) * bool(group["amsgrad"])

    def _op_and_settings(self, group: ParamGroup) -> tuple[Op, Values, dict[str, bool]]:
        settings = *group["betas"], group["eps"]
        return _adam_update, settings, {"decoupled": bool(group["decoupled_weight_decay"])}


class AdamW(Adam):
    """`Adam` whose weight decay shrinks the weights directly, not through the gradient."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        settings = lr, betas, eps, weight_decay, amsgrad
        super().__init__(params, *settings, maximize=maximize, decoupled_weight_decay=True)


class RMSprop(_Fused):
    """Steps along the gradient divided by its running root mean square."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        defaults = {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay}
        more = {"momentum": momentum, "centered": centered, "maximize": maximize}
        super().__init__(params, {**defaults, **more})

    def check(self, group: Mapping[str, Any]) -> None:
        super().check(group)
        if not 0 <= group["alpha"] <= 1:  # above 1, the mean square turns negative
            raise ValueError(f"RMSprop: alpha must be in [0, 1], not {group['alpha']}")

    def state_names(self, group: ParamGroup) -> tuple[str, ...]:
        mean = ("grad_avg",) * bool(group["centered"])
        return ("square_avg", *mean) + ("momentum_buffer",) * is_on(group["momentum"])

    def _op_and_settings(self, group: ParamGroup) -> tuple[Op, Values, dict[str, bool]]:
        settings = group["momentum"], group["alpha"], group["eps"]
        return _rmsprop_update, settings, {"centered": bool(group["centered"])}
