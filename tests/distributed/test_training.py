"""N ranks must give the parameters that one process gives on the combined batch."""

from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import autograd_lite as ag

EXAMPLE = Path(__file__).parents[2] / "examples" / "data_parallel.py"

AGAINST_ONE_PROCESS = """
dist.optimizer.BUCKET_BYTES = 64  # several buffers for each dtype
rng = np.random.default_rng(0)
X, Y = rng.standard_normal((15, 3)), rng.integers(2, size=15)  # batches of 7, 7 and 1
rare = np.arange(15) == 5

def train(seed, shard, wrap, transform):
    ag.manual_seed(seed)
    model = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2))
    sometimes, never = (ag.Tensor([1.0, 2.0], requires_grad=True) for _ in range(2))
    params = [*model.parameters(), sometimes, never]
    optimizer = wrap(ag.optim.AdamW(params, lr=0.05, weight_decay=0.3))
    schedule = ag.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)

    def clip():
        nn.utils.clip_grad_norm_(params, 0.1)

    @transform
    def step(x, y, mask, use):
        optimizer.zero_grad()
        logits = model(x) + mask[:, None] * sometimes if use else model(x)
        F.cross_entropy(logits, y).backward()
        if shard:
            optimizer.step(before_update=clip)
        else:
            clip()
            optimizer.step()

    loader = DataLoader((X, Y, rare), 7, shuffle=True, seed=1, shard=shard)
    for epoch in range(2):
        for x, y, mask in loader:
            step(x, y, mask, bool(mask.any()))
        schedule.step()
    return np.concatenate([p.numpy().ravel() for p in params])

plain = lambda f: f
alone = train(0, None, plain, plain)
transform = ag.compile if "compiled" in sys.argv else plain
together = train(rank, (rank, size), dist.DistributedOptimizer, transform)
assert_allclose(together, alone, atol=2e-6)
assert together[-2:].tolist() == [1, 2] != together[-4:-2].tolist()
assert (dist.all_gather(together) == together).all()
"""


@pytest.mark.parametrize(("ranks", "mode"), [(0, "eager"), (3, "eager"), (2, "compiled")])
def test_uneven_batches_and_unused_parameters(launch, ranks, mode):
    launch(ranks, AGAINST_ONE_PROCESS, mode)


def test_weights(launch):
    launch(
        2,
        """
        import pytest
        w = ag.Tensor(np.zeros(1, np.float16), requires_grad=True)
        optimizer = dist.DistributedOptimizer(ag.optim.SGD([w], lr=0))

        def average(**options):
            w.grad = np.array([4.0 * rank])
            optimizer.step(**options)
            return w.grad.item()

        assert average() == 2
        assert average(weight=[100_000, 300_000][rank]) == 3
        loader = DataLoader(np.arange(1), 2, shard=(rank, size))
        for _ in zip(loader, loader):
            assert average() == 0  # rank 1 has no rows
        assert average() == 2  # a finished loop leaves no weight behind
        for bad in [0, -1, np.nan]:
            with pytest.raises(ValueError, match="weight must be"):
                average(weight=bad)
        """,
    )


def test_an_optimizer_written_as_for_pytorch(launch):
    launch(
        2,
        """
        class Counting(ag.optim.Optimizer):
            def step(self):
                for p in self.param_groups[0]["params"]:
                    if p.grad is not None:
                        self.state[p]["step"] = self.state[p].get("step", 0) + 1
                        p.assign(p - p.grad / self.state[p]["step"])

        used, idle = (ag.Tensor([0.0], requires_grad=True) for _ in range(2))
        inner = Counting([used, idle], {})
        used.grad = [1.0]
        if rank == 0:
            inner.step()
        dist.DistributedOptimizer(inner).step()
        assert used.item() == -1.5 and inner.state_dict()["state"] == {0: {"step": 2}}
        """,
    )


def test_the_example_resumes_on_another_number_of_ranks(launch, tmp_path):
    launch(2, EXAMPLE, "--epochs=1", "--checkpoint=resumed")
    resumed = launch(0, EXAMPLE, "--epochs=2", "--checkpoint=resumed")
    straight = launch(2, EXAMPLE, "--epochs=2", "--checkpoint=straight")
    assert (resumed.stdout.count("Epoch"), straight.stdout.count("Epoch")) == (1, 2)
    ours, theirs = (ag.load(tmp_path / name)["model"] for name in ("resumed", "straight"))
    for key in ours:
        assert_allclose(ours[key], theirs[key], atol=1e-4)
