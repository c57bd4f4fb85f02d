"""Threads, processes, interrupts, damaged caches and limits."""

import gc
import os
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite._compile.capture import dispatcher
from autograd_lite._compile.runtime import cache
from autograd_lite._program import recorder
from autograd_lite.errors import TraceError
from tests.compile.processes import finish, posix, start


def fit(seed):
    rng = np.random.default_rng(seed)
    x, w = ag.Tensor(rng.random((300, 200))), ag.Tensor(np.zeros((200, 40)), requires_grad=True)
    optimizer = ag.optim.Adam([w])

    @ag.compile
    def step():
        optimizer.zero_grad()
        ((ag.tanh(x @ w) - 0.5) ** 2).mean().backward()
        optimizer.step()

    for _ in range(100):
        step()
    return w.numpy()


def test_threads_get_the_same_bits_as_a_run_alone():
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(fit, range(4)))
    np.testing.assert_array_equal(together, [fit(seed) for seed in range(4)])


def test_threads_share_one_function():
    compiled = ag.compile(lambda x: np.maximum(x @ x, 0) @ x)

    def call(n):
        return compiled(np.full((100 + n % 2,) * 2, float(n)))[-1, -1]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(call, range(400))) == [n**3 * (100 + n % 2) ** 2 for n in range(400)]


@posix
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_process_runs_and_compiles(tmp_path, method):
    code = f"""
        import multiprocessing
        def child():
            use()
            assert f(x[:128, :128]) == 128**3
        if __name__ == "__main__":
            use()
            process = multiprocessing.get_context("{method}").Process(target=child)
            process.start()
            use()
            process.join()
            sys.exit(process.exitcode)
    """
    finish(start(tmp_path, code, PYTHONWARNINGS="ignore::DeprecationWarning"))


@posix
def test_an_interrupt_leaves_whole_steps(tmp_path):
    code = """
        import signal
        a, b = ag.zeros((300, 300)), ag.zeros((300, 300))
        @ag.compile
        def step():
            a.assign(a + 1)
            b.assign(a @ ag.eye(300))
        step()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for attempt in range(100):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.001 + attempt * 1e-5)
                while True:
                    step()
            except KeyboardInterrupt:
                assert (a.numpy() == b.numpy()).all()
    """
    finish(start(tmp_path, code))


def test_an_idle_process_uses_no_processor_and_exits_cleanly(tmp_path):
    code = """
        use()
        time.sleep(0.3)
        before = time.process_time()
        time.sleep(0.5)
        assert time.process_time() - before < 0.02
        use()
    """
    finish(start(tmp_path, code))


@posix
def test_no_state_of_the_cache_matters(tmp_path):
    folder = tmp_path / "cache" / "plans"
    for process in [start(tmp_path, "use()") for _ in range(3)]:  # missing, and a race
        finish(process)
    assert folder.stat().st_mode & 0o077 == 0
    first, second = folder.iterdir()
    shutil.copy(first, second)  # a whole entry under the wrong name
    first.write_bytes(first.read_bytes()[:-100] + bytes(100))
    finish(start(tmp_path, "use()"))
    shutil.rmtree(folder)
    full = """
        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        use()
    """
    finish(start(tmp_path, full, PYTHONDONTWRITEBYTECODE="1"))
    finish(start(tmp_path, "use()", AUTOGRAD_LITE_CACHE=f"{__file__}/not-a-folder"))


@posix
def test_a_cache_that_others_can_write_to_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOGRAD_LITE_CACHE", str(tmp_path))
    assert [cache.cached("key", lambda n=n: n) for n in (1, 2)] == [1, 1]
    (tmp_path / "plans").chmod(0o777)
    assert cache.cached("key", lambda: 3) == 3


def test_the_cache_stays_bounded(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOGRAD_LITE_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_BYTES", 10_000)
    for key in range(300):
        cache.cached(str(key), lambda: bytes(950))
        assert len(list((tmp_path / "plans").iterdir())) <= 10
    assert cache.cached("299", lambda: "dropped") == bytes(950)


@pytest.mark.parametrize("wrap", [ag.compile, lambda step: step])
def test_memory_stays_flat_over_many_steps(wrap):
    w = ag.Tensor([1.0, 2.0], requires_grad=True)

    @wrap
    def step(x):
        w.grad = None
        loss = (w * x).sum()
        loss.backward()
        return loss

    counts = []
    for steps in (100, 100_000):
        for _ in range(steps):
            step(np.ones(2))
        gc.collect()
        counts.append(sys.getallocatedblocks())
    assert counts[1] - counts[0] < 500


def test_memory_stays_bounded_over_many_shapes(monkeypatch):
    def live_entries():
        gc.collect()
        return sum(type(x) is dispatcher.Replay for x in gc.get_objects())

    monkeypatch.setattr(dispatcher, "MAX_REPLAYS", 4)
    compiled, before = ag.compile(lambda x: x * 2), live_entries()
    for size in range(1, 80):
        assert compiled(np.ones(size)).sum() == 2 * size
    assert live_entries() - before == 4
    tracemalloc.start()
    sizes = []
    for first in (100, 140):
        for size in range(first, first + 40):
            compiled(np.ones(size))
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[1] - sizes[0] < 300_000


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_scratch_memory_goes_with_its_function(tmp_path):
    code = """
        import gc
        def megabytes():
            gc.collect()
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6
        use()
        before, v = megabytes(), np.arange(8000.0)
        step = ag.compile(lambda v: np.sort(v[:, None] * v, axis=1).sum())
        step(v)
        assert megabytes() > before + 500
        del step
        assert megabytes() < before + 100
    """
    finish(start(tmp_path, code))


def test_too_long_a_program_is_not_compiled(monkeypatch):
    monkeypatch.setattr(recorder, "MAX_INSTRUCTIONS", 100)

    def chain(x, count):
        for _ in range(count):
            x = x + 1
        return x

    for x in (np.ones(2), ag.ones(2)):
        with pytest.warns(UserWarning, match="(?s)x = x \\+ 1.*more than 100 operations"):
            assert ag.compile(chain)(x, 250)[0] == 251
    with pytest.raises(TraceError, match="more than 100 operations"):
        ag.compile(chain, strict=True)(ag.ones(2), 10**12)


def test_more_than_two_to_the_31_elements():
    x = np.zeros(2**31 + 77, np.uint8)  # the system maps pages only when they are written
    x[-1] = 7
    assert ag.compile(lambda x: (x.max(), x[np.array([-1])]))(x) == (7, 7)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs processor affinity")
def test_the_thread_count_follows_the_environment():
    def count(prefix="", **variables):
        code = f"import os; {prefix}import autograd_lite as ag; print(ag.get_num_threads())"
        return int(
            subprocess.check_output([sys.executable, "-c", code], env=os.environ | variables)
        )

    assert count(OMP_NUM_THREADS="1") == 1
    assert 1 <= count(OMP_NUM_THREADS="") <= len(os.sched_getaffinity(0))
    assert (
        count("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); ", OMP_NUM_THREADS="8") == 1
    )
