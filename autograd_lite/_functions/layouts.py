"""Which axis of an image holds the channels, where a call does not say."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self

from autograd_lite._tensor.context import context

# The innermost `default_layout` block's layout, and the module that was running when it began.
_block: ContextVar[tuple[str, Any]] = ContextVar("layout", default=("NHWC", None))


class HoldsLayout:
    """Remembers the layout under which it was built. That is the default inside its methods."""

    _image_layout: str

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        vars(self)["_image_layout"] = _default()
        return self


def _running_module() -> HoldsLayout | None:
    """The innermost one with a method on the stack: `model.encode(x)` passes through no hook."""
    frame: Any = sys._getframe(1)
    while frame := frame.f_back:
        code = frame.f_code
        if code.co_argcount and code.co_varnames[0] == "self":
            owner = frame.f_locals.get("self")
            if issubclass(type(owner), HoldsLayout):
                return owner
    return None


def _default() -> str:
    (layout, opened_in), module = _block.get(), _running_module()
    return layout if module is opened_in or module is None else module._image_layout


def chosen_layout(layout: str | None) -> str:
    """`layout`, or the default if it is None."""
    if layout in ("NHWC", "NCHW"):
        return layout
    if layout is not None:
        raise ValueError(f'layout must be "NHWC" or "NCHW", not {layout!r}')
    if context.recorder is not None:
        context.recorder.settings.add(_default)
    return _default()


@contextmanager
def default_layout(layout: str) -> Iterator[None]:
    """Give this layout to the modules built and the image functions called in the block.

    A module keeps it: the functions that its methods call get it too, wherever it is used.

    >>> from autograd_lite import nn
    >>> with default_layout("NCHW"):
    ...     nn.Conv2d(3, 8, 5).weight.shape
    (8, 3, 5, 5)
    """
    token = _block.set((chosen_layout(layout), _running_module()))
    try:
        yield
    finally:
        _block.reset(token)
