"""Collectives and their gradients. The assertions run on every rank of a real job."""

import pytest


@pytest.mark.parametrize("ranks", [0, 3])
def test_values_and_gradients(launch, ranks):
    launch(
        ranks,
        """
        rng = np.random.default_rng(0)
        everyone = rng.standard_normal((size, 3, 2))
        for collective, in_one_process in [
            (dist.all_reduce, lambda x: x.sum(0)),
            (lambda x: dist.all_reduce(x, "mean"), lambda x: x.mean(0)),
            (lambda x: dist.all_reduce(x, "max"), lambda x: x.max(0)),
            (lambda x: dist.broadcast(x, size - 1), lambda x: x[-1]),
            (dist.all_gather, lambda x: x),
        ]:
            def mine(x):
                return ag.tanh(collective(x.T) * (rank + 1)).sum()

            def total(x):
                return sum(ag.tanh(in_one_process(x) * (r + 1)).sum() for r in range(size))

            x, direction = everyone[rank], rng.standard_normal(everyone.shape)
            assert_allclose(collective(x), in_one_process(everyone), strict=True)
            assert_allclose(ag.grad(mine)(x), ag.grad(total)(everyone)[rank], atol=1e-12)
            assert_allclose(
                ag.hvp(mine, (x,), (direction[rank],))[0],
                ag.hvp(total, (everyone,), (direction,))[0][rank],
                atol=1e-12,
            )

        for dtype in ["float16", "complex64", "uint8", "bool"]:
            for shape in [(), (0, 2), (2,)]:
                everyone = np.full((size, *shape), 200).astype(dtype)
                assert_array_equal(dist.all_reduce(everyone[rank]), everyone.sum(0), strict=True)
                assert_array_equal(dist.all_gather(everyone[rank]), everyone, strict=True)
                assert_array_equal(dist.broadcast(everyone[rank]), everyone[0], strict=True)
        """,
    )


def test_compiled_collectives_run_once_per_call(launch):
    launch(
        2,
        """
        double = ag.custom_op(lambda x: (2 * x, None), lambda g, cache: (2 * g,))

        def f(x):
            total = dist.all_reduce(x.sum())
            dist.barrier()
            return double(dist.all_gather(total * (rank + 1)))

        compiled = ag.compile(f)
        for rows in [2, 2, 2 + rank, 2]:  # one rank records again while the other does not
            x = np.arange(rows, dtype=float) + rank
            assert_allclose(compiled(x), f(ag.Tensor(x)))
        """,
    )


def test_ranks_on_one_machine_share_its_cores(launch):
    launch(
        2,
        """
        from threadpoolctl import threadpool_info
        limit = max(1, os.cpu_count() // size)
        assert ag.get_num_threads() <= limit
        assert all(pool["num_threads"] <= limit for pool in threadpool_info())
        """,
    )


def test_ranks_share_what_is_usable_and_not_all_that_is_there(launch, tmp_path):
    (script := tmp_path / "quota.py").write_text(
        "import os, loky\n"
        "os.sched_getaffinity = lambda process: set(range(64))\n"
        "loky.cpu_count = lambda only_physical_cores: 6\n"
        "import autograd_lite as ag, autograd_lite.distributed\n"
        "assert ag.get_num_threads() == 3\n"
    )
    launch(2, script, OMP_NUM_THREADS="")


def test_a_float16_mean_does_not_overflow(launch):
    launch(
        2,
        """
        mean = dist.all_reduce(np.float16([60_000]), "mean")
        assert mean.dtype == np.float16 and mean.item() == 60_000
        """,
    )


def test_bad_arguments(launch):
    launch(
        0,
        """
        import pytest
        with pytest.raises(ValueError, match="op must be"):
            dist.all_reduce([1.0], "avg")
        with pytest.raises(ValueError, match="from 0 to 0"):
            dist.broadcast([1.0], 1)
        with pytest.raises(TypeError, match="wraps an optimizer"):
            dist.DistributedOptimizer(nn.Linear(1, 1))
        """,
    )
