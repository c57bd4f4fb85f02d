"""The loss functions of `functional`, as layers that are called with (input, target).

>>> MSELoss(reduction="sum")([1.0, 2.0], [1.0, 4.0])
Tensor(4.)
"""

from collections.abc import Callable
from typing import Any

from autograd_lite._tensor.tensor import Tensor
from autograd_lite.nn import functional as F
from autograd_lite.nn.module import Module


class _Loss(Module):
    """Keeps a function's keyword arguments as attributes; the weights among them are buffers."""

    def __init__(self, function: Callable[..., Tensor], **settings: Any) -> None:
        super().__init__()
        self._function, self._settings = function, tuple(settings)
        for name, value in settings.items():
            if name.endswith("weight"):
                self.register_buffer(name, value)
            else:
                setattr(self, name, value)

    def forward(self, input: Any, target: Any) -> Tensor:
        settings = {name: getattr(self, name) for name in self._settings}
        return self._function(input, target, **settings)


class CrossEntropyLoss(_Loss):
    """See `functional.cross_entropy`."""

    def __init__(
        self,
        weight: Any = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(
            F.cross_entropy,
            weight=weight,
            ignore_index=ignore_index,
            reduction=reduction,
            label_smoothing=label_smoothing,
        )


class NLLLoss(_Loss):
    """See `functional.nll_loss`."""

    def __init__(
        self, weight: Any = None, *, ignore_index: int = -100, reduction: str = "mean"
    ) -> None:
        super().__init__(F.nll_loss, weight=weight, ignore_index=ignore_index, reduction=reduction)


class BCELoss(_Loss):
    """See `functional.binary_cross_entropy`."""

    def __init__(self, weight: Any = None, *, reduction: str = "mean") -> None:
        super().__init__(F.binary_cross_entropy, weight=weight, reduction=reduction)


class BCEWithLogitsLoss(_Loss):
    """See `functional.binary_cross_entropy_with_logits`."""

    def __init__(
        self, weight: Any = None, *, reduction: str = "mean", pos_weight: Any = None
    ) -> None:
        function = F.binary_cross_entropy_with_logits
        super().__init__(function, weight=weight, reduction=reduction, pos_weight=pos_weight)


class MSELoss(_Loss):
    """See `functional.mse_loss`."""

    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__(F.mse_loss, reduction=reduction)


class L1Loss(_Loss):
    """See `functional.l1_loss`."""

    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__(F.l1_loss, reduction=reduction)


class HuberLoss(_Loss):
    """See `functional.huber_loss`."""

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(F.huber_loss, reduction=reduction, delta=delta)


class SmoothL1Loss(_Loss):
    """See `functional.smooth_l1_loss`."""

    def __init__(self, *, reduction: str = "mean", beta: float = 1.0) -> None:
        super().__init__(F.smooth_l1_loss, reduction=reduction, beta=beta)


class KLDivLoss(_Loss):
    """See `functional.kl_div`."""

    def __init__(self, *, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__(F.kl_div, reduction=reduction, log_target=log_target)
