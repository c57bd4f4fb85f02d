"""Work past a limit is refused before it takes much memory. The limits here are the real ones."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))

import numpy as np
import autograd_lite as ag

def chain(x, length):
    for _ in range(length):
        x = -x
    return x

x = ag.Tensor(1.0, requires_grad=True)
{}
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces this cap")
@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("ag.draw(chain(x, 201_000))", "more than 200,000 operations"),
        ("ag.draw(chain(x, 5_000), fold=False)", "Keep fold=True"),
        ("ag.explain(chain(x, 11_000))", "11,000 operations"),
        ("ag.jacobian(np.exp)(np.ones(10**6))", "1,000,000 by 1,000,000"),
        ("ag.hessian(lambda x: (x**3).sum())(np.ones(10**6))", "1,000,000 by 1,000,000"),
    ],
    ids=["graph", "drawing", "explanation", "jacobian", "hessian"],
)
def test_it_is_refused_within_a_gibibyte(call, message):
    one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # each reserves addresses
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT.format(call)],
        env=os.environ | one_thread,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert message in done.stderr.partition("LimitError: ")[2], done.stderr
