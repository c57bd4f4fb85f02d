"""Recurrent layers, and the cells that take one step of them."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from autograd_lite._functions.activations import as_floating
from autograd_lite._tensor.tensor import Tensor, as_tensor
from autograd_lite.errors import ShapeError
from autograd_lite.nn import functional as F
from autograd_lite.nn import init
from autograd_lite.nn.functional.dense import check_probability
from autograd_lite.nn.module import Module, blank

State = tuple[Tensor, ...]
"""(h,), or (h, c) for an LSTM."""
_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


def _gates(z: Tensor, count: int) -> list[Tensor]:
    width = z.shape[-1] // count
    return [z[..., i * width : (i + 1) * width] for i in range(count)]


class _Recurrence(Module):
    """What a layer and its cell share. `_step` gets W_ih x + b_ih and W_hh h + b_hh."""

    _gate_count: ClassVar[int]
    _state_count: ClassVar[int] = 1
    _step: Callable[[Tensor, Tensor, State], State]

    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        if hidden_size < 1:
            raise ValueError(f"{type(self).__name__}: hidden_size must be at least 1")
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias

    def _add_weights(self, suffix: str, inputs: int, dtype: DTypeLike | None) -> None:
        rows = self._gate_count * self.hidden_size
        shapes = [(rows, inputs), (rows, self.hidden_size), (rows,), (rows,)]
        for name, shape in zip(_WEIGHTS, shapes, strict=True):
            wanted = self.bias or len(shape) == 2
            setattr(self, name + suffix, blank(*shape, dtype=dtype) if wanted else None)

    def _weights(self, suffix: str) -> list[Any]:
        return [getattr(self, name + suffix) for name in _WEIGHTS]

    def reset_parameters(self) -> None:
        """Draw new starting values."""
        bound = 1 / math.sqrt(self.hidden_size)
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def _input(self, input: Any, ranks: tuple[int, int]) -> Tensor:
        x = as_floating(input)
        if x.ndim not in ranks or x.shape[-1] != self.input_size or (ranks[0] > 1 and not x.size):
            raise ShapeError(
                f"{type(self).__name__}: expected a non-empty input with {ranks[0]} or {ranks[1]} "
                f"axes that ends in input_size, {self.input_size}, but got shape {x.shape}."
            )
        return x

    def _checked_state(self, given: Any, shape: tuple[int, ...], dtype: np.dtype) -> State:
        if given is None:
            return (Tensor(np.zeros(shape, dtype)),) * self._state_count
        paired = self._state_count == 2 and isinstance(given, tuple | list)
        state = tuple(map(as_tensor, given if paired else [given]))
        if [part.shape for part in state] != [shape] * self._state_count:
            form = "a pair (h, c), each" if self._state_count == 2 else "one tensor"
            raise ShapeError(
                f"{type(self).__name__}: the initial state must be {form} of shape {shape}, but "
                f"got {[part.shape for part in state]}."
            )
        return state


class _Layer(_Recurrence):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        check_probability(dropout)
        if num_layers < 1:
            raise ValueError(f"{type(self).__name__}: num_layers must be at least 1")
        self.num_layers, self.batch_first = num_layers, batch_first
        self.dropout, self.bidirectional = dropout, bidirectional
        for layer in range(num_layers):
            inputs = hidden_size * (1 + bidirectional) if layer else input_size
            for suffix in self._suffixes(layer):
                self._add_weights(suffix, inputs, dtype)
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def _run_direction(self, x: Tensor, state: State, suffix: str) -> tuple[Tensor, State]:
        w_ih, w_hh, b_ih, b_hh = self._weights(suffix)
        projected = F.linear(x, w_ih, b_ih)  # one matmul for all the steps
        outputs: list[Any] = [None] * len(x)
        for t in range(len(x))[:: -1 if suffix.endswith("reverse") else 1]:
            state = self._step(projected[t], F.linear(state[0], w_hh, b_hh), state)
            outputs[t] = state[0]
        return as_tensor(np.stack(outputs)), state

    def forward(self, input: Any, hx: Any = None) -> tuple[Tensor, Any]:
        """The last layer's output at every step, and every layer's final state.

        Args:
            input: (L, m, input_size), or (m, L, input_size) with `batch_first`, or (L, input_size).
            hx: (layers * directions, m, hidden_size), or a pair of those for an LSTM. Default 0.
        """
        x = self._input(input, (2, 3))
        swap = self.batch_first and x.ndim == 3
        x = x.swapaxes(0, 1) if swap else x
        runs = self.num_layers * (1 + self.bidirectional)
        start = self._checked_state(hx, (runs, *x.shape[1:-1], self.hidden_size), x.dtype)
        ends: list[State] = []
        for layer in range(self.num_layers):
            x = F.dropout(x, self.dropout, self.training) if layer else x
            outputs = []
            for suffix in self._suffixes(layer):
                state = tuple(part[len(ends)] for part in start)
                output, end = self._run_direction(x, state, suffix)
                outputs.append(output)
                ends.append(end)
            x = as_tensor(np.concatenate(outputs, axis=-1)) if self.bidirectional else outputs[0]
        final = tuple(np.stack(parts) for parts in zip(*ends, strict=True))
        return x.swapaxes(0, 1) if swap else x, final if self._state_count == 2 else final[0]


class _Cell(_Recurrence):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self._add_weights("", input_size, dtype)
        self.reset_parameters()

    def forward(self, input: Any, hx: Any = None) -> Any:
        """The next state, (m, hidden_size) or a pair of those, for an input (m, input_size)."""
        x = self._input(input, (1, 2))
        state = self._checked_state(hx, (*x.shape[:-1], self.hidden_size), x.dtype)
        w_ih, w_hh, b_ih, b_hh = self._weights("")
        state = self._step(F.linear(x, w_ih, b_ih), F.linear(state[0], w_hh, b_hh), state)
        return state if self._state_count == 2 else state[0]


class _ElmanStep(_Recurrence):
    _gate_count = 1

    def _set_nonlinearity(self, nonlinearity: str) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f'nonlinearity must be "tanh" or "relu", not {nonlinearity!r}')
        self.nonlinearity = nonlinearity

    def _step(self, x: Tensor, h: Tensor, state: State) -> State:
        return (F.tanh(x + h) if self.nonlinearity == "tanh" else F.relu(x + h),)


class _GRUStep(_Recurrence):
    _gate_count = 3

    def _step(self, x: Tensor, h: Tensor, state: State) -> State:
        split = 2 * self.hidden_size
        reset, update = _gates(F.sigmoid(x[..., :split] + h[..., :split]), 2)
        new = F.tanh(x[..., split:] + reset * h[..., split:])
        return (new + update * (state[0] - new),)


class _LSTMStep(_Recurrence):
    _gate_count, _state_count = 4, 2

    def _step(self, x: Tensor, h: Tensor, state: State) -> State:
        i, f, g, o = _gates(x + h, 4)  # the input, forget, cell and output gates
        c = F.sigmoid(f) * state[1] + F.sigmoid(i) * F.tanh(g)
        return F.sigmoid(o) * F.tanh(c), c


class RNN(_ElmanStep, _Layer):
    """h = tanh(W_ih x + b_ih + W_hh h + b_hh) at every step of a sequence.

    >>> output, h = RNN(3, 4)(np.ones((5, 2, 3)))
    >>> output.shape, h.shape
    ((5, 2, 4), (1, 2, 4))
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        settings = num_layers, bias, batch_first, dropout, bidirectional
        _Layer.__init__(self, input_size, hidden_size, *settings, dtype=dtype)
        self._set_nonlinearity(nonlinearity)


class GRU(_GRUStep, _Layer):
    """A gated recurrent unit over a sequence.

    >>> GRU(3, 4, bidirectional=True)(np.ones((5, 2, 3)))[0].shape
    (5, 2, 8)
    """


class LSTM(_LSTMStep, _Layer):
    """A long short-term memory over a sequence.

    >>> output, (h, c) = LSTM(3, 4, num_layers=2)(np.ones((5, 2, 3)))
    >>> c.shape
    (2, 2, 4)
    """


class RNNCell(_ElmanStep, _Cell):
    """One step of `RNN`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        _Cell.__init__(self, input_size, hidden_size, bias, dtype=dtype)
        self._set_nonlinearity(nonlinearity)


class GRUCell(_GRUStep, _Cell):
    """One step of `GRU`."""


class LSTMCell(_LSTMStep, _Cell):
    """One step of `LSTM`."""
