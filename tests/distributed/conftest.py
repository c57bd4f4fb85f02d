import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

PRELUDE = """
import os, signal, sys
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
import autograd_lite as ag
import autograd_lite.distributed as dist
import autograd_lite.nn.functional as F
from autograd_lite import nn
from autograd_lite.data import DataLoader
rank, size = dist.rank(), dist.world_size()
"""


@pytest.fixture
def launch(tmp_path):
    """Run a script, or a body after `PRELUDE`, on real ranks. 0 ranks means without mpiexec."""
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    mpiexec = shutil.which("mpiexec", path=search)

    def run(ranks, script, *options, check=True, **variables):
        if isinstance(script, str):
            (tmp_path / "job.py").write_text(PRELUDE + textwrap.dedent(script))
            script = "job.py"
        launcher = [
            mpiexec,
            "-launcher",
            "fork",
            "-hosts",
            "127.0.0.1",
            "-localhost",
            "127.0.0.1",
            "-n",
            str(ranks),
        ]
        command = [*(launcher if ranks else []), sys.executable, script, *options]
        # The launcher's own limit also ends the ranks, should they ever hang.
        variables = {**os.environ, "MPIEXEC_TIMEOUT": "120", **variables}
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert "TIMED OUT" not in done.stdout + done.stderr
        assert done.returncode == 0 or not check, done.stderr
        return done

    return run
