"""Which axis holds the channels, for the layers that are being built."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_default = ContextVar("layout", default="NHWC")


def chosen_layout(layout: str | None) -> str:
    """`layout`, or the default if it is None."""
    if layout not in (None, "NHWC", "NCHW"):
        raise ValueError(f'layout must be "NHWC" or "NCHW", not {layout!r}')
    return layout or _default.get()


@contextmanager
def default_layout(layout: str) -> Iterator[None]:
    """Give this layout to every layer that is built in the block, in this thread.

    >>> from autograd_lite import nn
    >>> with default_layout("NCHW"):
    ...     nn.Conv2d(3, 8, 5).weight.shape
    (8, 3, 5, 5)
    """
    token = _default.set(chosen_layout(layout))
    try:
        yield
    finally:
        _default.reset(token)
