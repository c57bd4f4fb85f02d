"""Compiling and running beside other threads, signals and forks."""

import threading

import numpy as np
import pytest

import autograd_lite as ag
from tests.compile.processes import finish, posix, start


@pytest.mark.parametrize(
    ("size", "update"),
    [
        (200_000, lambda w: w + 1),
        (4_000_000, lambda w: w + np.cos(np.sin(w) * 0)),  # long enough to release the GIL
        (200_000, lambda w: np.sort(w) + 1),  # with a NumPy call between native parts
    ],
)
def test_a_snapshot_never_mixes_two_steps(size, update):
    w, done = ag.zeros(size), threading.Event()
    step = ag.compile(lambda: w.assign(update(w)))
    step()

    def train():
        while not done.is_set():
            step()

    trainer, seen = threading.Thread(target=train), set()
    trainer.start()
    try:
        while len(seen) < 15 and trainer.is_alive():
            snapshot = w.detach()
            first, again = snapshot.numpy(), snapshot.numpy()
            assert first.min() == first.max() == again.min() == again.max()
            seen.add(first[0])
    finally:
        done.set()
        trainer.join()
    assert len(seen) == 15


@posix
def test_ctrl_c_just_after_each_call_to_llvm(tmp_path):
    code = """
        import itertools, signal, threading
        from llvmlite.binding import ffi
        main, call = threading.get_ident(), ffi._lib_fn_wrapper.__call__
        def interrupting(*args, **kwargs):
            result = call(*args, **kwargs)
            if next(countdown) == 0:
                signal.pthread_kill(main, signal.SIGINT)
            return result
        use()
        ffi._lib_fn_wrapper.__call__ = interrupting
        interrupts = 0
        for position in range(60):
            countdown = itertools.count(position, -1)
            g = ag.compile(lambda x: x * 2)
            try:
                g(np.ones(position + 1))
                time.sleep(0.01)
            except KeyboardInterrupt:
                interrupts += 1
            countdown = itertools.repeat(1)
            assert g(np.ones(position + 1)).sum() == 2 * position + 2
        assert interrupts > 20, interrupts
    """
    finish(start(tmp_path, code))


@posix
def test_a_child_compiles_though_another_thread_was_recording(tmp_path):
    code = """
        import signal, threading
        inside, leave = os.pipe(), os.pipe()
        from autograd_lite._compile.capture import trial
        def slow(*args, record=trial.record):
            trial.record = record
            os.write(inside[1], b".")
            os.read(leave[0], 1)
            return record(*args)
        trial.record = slow
        thread = threading.Thread(target=ag.compile(lambda x: x * 2), args=(x,))
        thread.start()
        os.read(inside[0], 1)
        if not (child := os.fork()):
            signal.alarm(60)
            use()
            os._exit(0)
        status = os.waitpid(child, 0)[1]
        os.write(leave[1], b"." * 9)
        thread.join()
        assert status == 0
    """
    finish(start(tmp_path, code, PYTHONWARNINGS="ignore::DeprecationWarning"))
