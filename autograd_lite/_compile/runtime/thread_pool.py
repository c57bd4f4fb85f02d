"""The worker threads and the arenas that all executables share.

A worker is a Python thread that stays in generated code, without the GIL, while jobs keep coming,
and goes back to sleep on a lock when they stop. It is recalled to Python to run NumPy calls.
"""

import atexit
import contextlib
import ctypes
import functools
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from autograd_lite._compile.cpu.codegen import runtime
from autograd_lite._compile.cpu.machine_code import Library, compile_runtime
from autograd_lite._compile.cpu.spec import MAX_PARTS_PER_THREAD
from autograd_lite._compile.cpu.target import host
from autograd_lite._compile.runtime import buffer_pool, cache
from autograd_lite._compile.runtime.threads import MAX_THREADS

_TYPES = np.array(
    [id(kind) for kind in (float, np.ndarray, np.ndarray, buffer_pool.Lease)], np.int64
)


class Arena:
    """Scratch memory for one call at a time."""

    __slots__ = ("address", "memory", "size")

    def __init__(self, size: int, pool: "Pool") -> None:
        self.memory = buffer_pool.page_aligned(size)
        self.memory[8:24].view(np.int64)[:] = pool.address, _TYPES.ctypes.data
        self.address = ctypes.c_void_p(self.memory.ctypes.data)
        self.size = size


class _Task:
    """A function to call, and how it ended. A `Future` would cost as much as some of the tasks."""

    def __init__(self, function: Callable[[], None]) -> None:
        self.function = function
        self.error: Exception | None = None
        self.unfinished = threading.Lock()
        self.unfinished.acquire()

    def run(self) -> None:
        try:
            self.function()
        except Exception as error:
            self.error = error
        finally:
            self.unfinished.release()


class Pool:
    """The process's runtime. `enter(job, arrays, arena)` runs a job, and releases the GIL."""

    def __init__(self) -> None:
        target = host()
        code = cache.cached(f"runtime {target}", lambda: compile_runtime(target))
        self._library = Library(code, target, ["enter", "work", "ticks"])
        enter, work, ticks = self._library.addresses
        word, pointer = ctypes.c_int64, ctypes.c_void_p
        self.enter = ctypes.CFUNCTYPE(word, pointer, ctypes.py_object, pointer)(enter)
        self.enter_with_gil = ctypes.PYFUNCTYPE(word, pointer, ctypes.py_object, pointer)(enter)
        self._work = ctypes.CFUNCTYPE(word, pointer, word)(work)
        self.clock = ctypes.CFUNCTYPE(word)(ticks)
        memory = np.zeros(runtime.CLAIMS + 8 * MAX_PARTS_PER_THREAD * MAX_THREADS + 8, np.int64)
        self._words = memory[-memory.ctypes.data % 64 // 8 :]
        self.address, self.words = self._words.ctypes.data, self._words.data
        self.arenas: list[Arena] = []  # the idle ones
        self._reserved: list[int] = []
        self._reset()
        atexit.register(self._stop)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._words[:] = 0
        self.words[runtime.CREDIT] = runtime.MOST_CREDIT
        self._workers: list[tuple[threading.Thread, threading.Event]] = []
        self._starting = threading.Lock()
        self._queue: deque[_Task] = deque()
        self._stopped = False
        self.awake = 1  # threads from this number on may be asleep

    def reserve(self, user: object, size: int) -> None:
        """Let idle arenas be as large as `size` for as long as `user` lives."""
        self._reserved.append(size)
        weakref.finalize(user, self._unreserve, size).atexit = False

    def _unreserve(self, size: int) -> None:
        self._reserved.remove(size)
        self.trim()

    def trim(self) -> None:
        """Free the idle arenas that are larger than anything has reserved."""
        most = max(self._reserved, default=0)
        for arena in self.arenas[:]:
            if arena.size > most:
                with contextlib.suppress(ValueError):  # another thread has just taken it
                    self.arenas.remove(arena)

    def wake(self, threads: int) -> None:
        """Have this many threads, the caller's included, look for jobs."""
        if self.words[runtime.CREDIT] < 0 or self._stopped:
            return
        with self._starting:
            while len(self._workers) < threads - 1:
                call = threading.Event()
                number = len(self._workers) + 1
                worker = threading.Thread(target=self._serve, args=(number, call), daemon=True)
                worker.name = f"autograd_lite worker {number}"
                worker.start()
                self._workers.append((worker, call))
        self.awake = threads
        for _, call in self._workers[: threads - 1]:
            call.set()

    def share(self, tasks: Sequence[Callable[[], None]]) -> None:
        """Run the tasks, each on whichever thread is free first, and raise the first error."""
        queued = list(map(_Task, tasks))
        self._queue.extend(queued)
        self.words[runtime.RECALL] = 1
        self.wake(len(queued))
        self._run_tasks()
        for task in queued:
            with task.unfinished:
                if task.error:
                    raise task.error

    def _run_tasks(self) -> None:
        while True:
            try:
                task = self._queue.popleft()
            except IndexError:
                self.words[runtime.RECALL] = int(self._stopped)
                return
            task.run()

    def _serve(self, number: int, call: threading.Event) -> None:
        while call.wait() and not self._stopped:
            call.clear()
            self._run_tasks()
            self._work(self.address, number)
            self.words[runtime.LEAVING] = 0
            if self.words[runtime.BUSY]:  # a job began while this thread waited for the GIL
                call.set()
            else:
                self.awake = min(self.awake, number)

    def _stop(self) -> None:
        """Get the workers out of generated code before the interpreter frees it."""
        self.words[runtime.RECALL] = self._stopped = True
        for worker, call in self._workers:
            while worker.is_alive():
                call.set()
                worker.join(0.01)


@functools.cache
def pool() -> Pool:
    return Pool()
