"""Running a script that compiles, in a process of its own."""

import os
import subprocess
import sys
import textwrap

import pytest

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals or file modes")
PRELUDE = """
import os, sys, time
import numpy as np
import autograd_lite as ag
ag.set_num_threads(2)
x = np.ones((256, 256), np.float32)
f = ag.compile(lambda x: (x @ x).sum())
def use():
    assert f(x) == 256**3
"""


def start(tmp_path, code, **variables):
    script = tmp_path / f"script{len(list(tmp_path.iterdir()))}.py"
    script.write_text(PRELUDE + textwrap.dedent(code))
    variables = os.environ | {"AUTOGRAD_LITE_CACHE": str(tmp_path / "cache")} | variables
    return subprocess.Popen(
        [sys.executable, script], env=variables, stderr=subprocess.PIPE, text=True
    )


def finish(process):
    errors = process.communicate(timeout=200)[1]
    assert (process.returncode, errors) == (0, "")
