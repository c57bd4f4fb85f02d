"""PyTorch at its best: fused optimizers, channels_last, its own attention and static shapes."""

from functools import partial, reduce
from types import SimpleNamespace

import torch
import torch.nn.functional as F

nx = SimpleNamespace(
    relu=torch.relu_,  # always on a layer's fresh output
    sigmoid=torch.sigmoid,
    tanh=torch.tanh,
    exp=torch.exp,
    log=torch.log,
    linear=F.linear,
    cross_entropy=F.cross_entropy,
    embedding=F.embedding,
    gelu=partial(F.gelu, approximate="tanh"),
    layer_norm=lambda x, gain, shift: F.layer_norm(x, gain.shape, gain, shift),
    causal_attention=lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
    conv=lambda x, w, b, stride, padding, groups: F.conv2d(x, w, b, stride, padding, 1, groups),
    pool=lambda x: F.max_pool2d(x, 2),
    flatten=lambda x: x.permute(0, 2, 3, 1).flatten(1),  # a view, in channels_last
    split=lambda x, parts: x.chunk(parts, -1),
    fold=lambda cell, state, xs: reduce(cell, xs.unbind(), state),
)


def _tensor(array, axes):
    tensor = torch.from_numpy(array)
    if tensor.ndim != 4:
        return tensor
    return tensor.permute(axes).clone(memory_format=torch.channels_last)


class _Model(torch.nn.Module):
    """What DistributedDataParallel needs to find the parameters."""

    def __init__(self, forward, parameters):
        super().__init__()
        self.forward = forward
        self.weights = torch.nn.ParameterList(parameters)


def build(workload, compiled, inference=False, distributed=False, keep_python=False):
    # Adam's averages decay into subnormal numbers, which are slow. JAX flushes them by default.
    torch.set_flush_denormal(True)
    loss_function = workload.loss
    p = {k: torch.nn.Parameter(_tensor(v, (3, 2, 0, 1))) for k, v in workload.parameters.items()}
    batch = [_tensor(array, (0, 3, 1, 2)) for array in workload.batch]
    optimizer = getattr(torch.optim, workload.optimizer)(p.values(), lr=workload.rate, fused=True)

    def model(*batch):
        return loss_function(nx, p, *batch)

    if distributed:
        model = torch.nn.parallel.DistributedDataParallel(
            _Model(model, p.values()), gradient_as_bucket_view=True, static_graph=True
        )
    if compiled:
        model = torch.compile(model, dynamic=False)

    losses = []

    def train():
        optimizer.zero_grad()
        loss = model(*batch)
        loss.backward()
        if not keep_python:
            optimizer.step()
        else:
            losses.append(loss.item())
            if torch.isfinite(loss):
                optimizer.step()
        return loss.item()

    def infer():
        with torch.inference_mode():
            return model(*batch).item()

    return infer if inference else train
