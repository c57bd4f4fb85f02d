"""JAX at its best: the whole update under one jit, donated buffers, and scan for a recurrence."""

from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
from jax import lax


def _cross_entropy(logits, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()


def _layer_norm(x, gain, shift):
    return jax.nn.standardize(x, epsilon=1e-5) * gain + shift


def _causal_attention(q, k, v):
    scores = q @ k.mT * q.shape[-1] ** -0.5
    return jax.nn.softmax(jnp.where(jnp.tri(q.shape[-2], dtype=bool), scores, -jnp.inf)) @ v


def _conv(x, w, b, stride, padding, groups):
    return b + lax.conv_general_dilated(
        x,
        w,
        (stride, stride),
        [(padding, padding)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=groups,
    )


def _pool(x):
    """On a CPU this has a faster gradient than lax.reduce_window."""
    batch, height, width, channels = x.shape
    return x.reshape(batch, height // 2, 2, width // 2, 2, channels).max((2, 4))


def _linear(x, w, b):
    return (x.reshape(-1, x.shape[-1]) @ w + b).reshape(*x.shape[:-1], -1)


nx = SimpleNamespace(
    relu=jax.nn.relu,
    sigmoid=jax.nn.sigmoid,
    tanh=jnp.tanh,
    exp=jnp.exp,
    log=jnp.log,
    linear=_linear,
    cross_entropy=_cross_entropy,
    embedding=lambda ids, table: table[ids],
    gelu=partial(jax.nn.gelu, approximate=True),
    layer_norm=_layer_norm,
    causal_attention=_causal_attention,
    conv=_conv,
    pool=_pool,
    flatten=lambda x: x.reshape(len(x), -1),
    split=lambda x, parts: jnp.split(x, parts, -1),
    fold=lambda cell, state, xs: lax.scan(lambda h, x: (cell(h, x), None), state, xs)[0],
)


def _sgd(rate, p, gradients, state):
    return jax.tree.map(lambda w, g: w - rate * g, p, gradients), state


def _adam(rate, p, gradients, state):
    t, m, v = state
    t += 1
    m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, gradients)
    v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, v, gradients)
    size, scale = rate / (1 - 0.9**t), lax.rsqrt(1 - 0.999**t)
    p = jax.tree.map(lambda w, m, v: w - size * m / (jnp.sqrt(v) * scale + 1e-8), p, m, v)
    return p, (t, m, v)


def build(workload, compiled, inference=False):
    jax.config.update("jax_enable_x64", workload.batch[0].dtype == "float64")
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # the loss is read at once anyway
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # Linear layers store (in, out), as in JAX's own libraries.
    p = {k: jnp.array(v.T if k.endswith(".weight") else v) for k, v in workload.parameters.items()}
    batch = [jnp.array(array) for array in workload.batch]
    model = partial(workload.loss, nx)
    if inference:
        forward = jax.jit(model)
        return lambda: float(forward(p, *batch))
    update, state = partial(_sgd, workload.rate), ()
    if workload.optimizer == "Adam":
        update = partial(_adam, workload.rate)
        state = jnp.zeros(()), jax.tree.map(jnp.zeros_like, p), jax.tree.map(jnp.zeros_like, p)

    @partial(jax.jit, donate_argnums=(0, 1))
    def train(p, state, *batch):
        loss, gradients = jax.value_and_grad(model)(p, *batch)
        return loss, *update(p, gradients, state)

    def step():
        nonlocal p, state
        loss, p, state = train(p, state, *batch)
        return float(loss)

    return step
