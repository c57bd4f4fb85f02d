"""The first random programs of the long run. They hold every row of the case tables."""

import math
import subprocess
import sys
from pathlib import Path

from tests.oracle.generator import ROWS, ROWS_PER_PROGRAM


def run(count):
    """In a new process, where the only primitives are the package's."""
    command = [sys.executable, "-m", "tests.oracle.check", str(count)]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


def test_every_mode_agrees_with_numpy_on_every_primitive():
    done = run(math.ceil(len(ROWS) / ROWS_PER_PROGRAM))
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_run_that_misses_a_primitive_fails():
    done = run(1)
    assert done.returncode == 1
    assert "1 passed, 0 failed" in done.stdout
    assert "cholesky" in done.stdout.partition("never generated")[2]
