"""The default number of threads, on machines whose system files are made up."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the files are Linux's")

MACHINE = """
import builtins, io, os, platform

files = {{"/proc/cpuinfo": {cpuinfo!r}, "/sys/fs/cgroup/cpu.max": {quota!r}}}
real_open, exists = open, os.path.exists
builtins.open = lambda f, *a, **k: io.StringIO(files[f]) if f in files else real_open(f, *a, **k)
os.path.exists = lambda path: path in files or exists(path)
os.cpu_count, os.sched_getaffinity = lambda: 8, lambda process: set(range(8))
platform.machine = lambda: {machine!r}

import autograd_lite as ag
print(ag.get_num_threads())
"""
SMT = "".join(f"processor : {i}\nphysical id : 0\ncore id : {i % 4}\n\n" for i in range(8))
ARM = "".join(f"processor : {i}\nCPU architecture: 8\n\n" for i in range(8))


def run(script, **variables):
    command = [sys.executable, "-W", "error", "-c", script]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert not done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize(
    ("machine", "quota", "asked", "threads"),
    [
        ("x86_64", "max 100000", "", 4),
        ("x86_64", "50000 100000", "", 1),
        ("x86_64", "300000 100000", "8", 3),
        ("x86_64", "300000 100000", "2,1", 2),
        ("aarch64", "max 100000", "", 8),
        ("aarch64", "200000 100000", "", 2),
    ],
)
def test_siblings_and_quotas_count(machine, quota, asked, threads):
    script = MACHINE.format(
        cpuinfo=SMT if machine == "x86_64" else ARM, quota=quota, machine=machine
    )
    assert run(script, OMP_NUM_THREADS=asked) == str(threads)


def test_a_small_eager_program_does_not_count_cores():
    script = """
import sys, autograd_lite as ag
model = ag.nn.Linear(2, 2)
model(ag.ones((3, 2))).sum().backward()
ag.optim.Adam(model.parameters()).step()
print("loky" in sys.modules)
"""
    assert run(script) == "False"
