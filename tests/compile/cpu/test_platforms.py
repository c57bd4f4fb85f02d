"""Code for machines that the tests do not run on, and interpreters that the runtime cannot read."""

import re
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite._compile.cpu import machine_code, object_layout
from autograd_lite._compile.cpu.plan import Request, make_plan
from autograd_lite._compile.cpu.target import Target, host
from autograd_lite._compile.runtime import cache

TARGETS = [
    Target("aarch64-unknown-linux-gnu", "generic", ""),
    Target("arm64-apple-darwin23.0.0", "apple-m1", ""),
    # On Windows llvmlite adds "-elf", the only format that it can load there.
    Target("x86_64-pc-windows-msvc-elf", "haswell", "+avx2,+fma"),
    Target("x86_64-pc-windows-msvc-elf", "x86-64", "+sse2"),
]
# All that the code may take from the process: C's own functions, and Windows's stack probe.
PROVIDED = r"(sin|cos|sincos|pow|floor|ceil|trunc|rint)f?|sincosf?_stret|mem(cpy|set)|chkstk"


@pytest.fixture(scope="module")
def programs():
    """A convolutional network's training step, and the functions that may need the C library."""
    model = ag.nn.Sequential(
        *(ag.nn.Conv2d(3, 8, 3), ag.nn.BatchNorm2d(8), ag.nn.GELU(), ag.nn.MaxPool2d(2)),
        *(ag.nn.Flatten(), ag.nn.Dropout(0.1), ag.nn.Linear(72, 10)),
    )
    optimizer = ag.optim.Adam(model.parameters())

    @ag.compile
    def step(x, y):
        optimizer.zero_grad()
        ag.nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()

    @ag.compile
    def mathematics(*arrays):
        functions = np.sin, np.cos, np.floor, np.ceil, np.trunc, np.rint, np.tanh, np.log1p
        sums = [sum(f(x) for f in functions) + x**0.3 for x in arrays]
        return sums, [abs(np.fft.fft(x[::-1], 22) / 3j) for x in arrays]

    step(ag.rand(4, 8, 8, 3), np.arange(4))
    mathematics(np.ones(19, np.float32), np.ones(19))
    return [f._dispatcher.replays[0].executable.program for f in (step, mathematics)]


def listen_to_assembly(monkeypatch):
    """A list that gets the text of all that is compiled from now on."""
    listings, emit = [], llvm.TargetMachine.emit_object

    def emit_and_list(machine, module):
        listings.append(machine.emit_assembly(module.clone()))
        return emit(machine, module)

    monkeypatch.setattr(llvm.TargetMachine, "emit_object", emit_and_list)
    monkeypatch.setattr(cache, "cached", lambda key, make: make())
    return listings


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: f"{target.triple} {target.cpu}")
def test_code_compiles_and_needs_only_the_c_library(target, programs, monkeypatch):
    listings = listen_to_assembly(monkeypatch)
    assert machine_code.compile_runtime(target)
    assert ("cntvct_el0" if target.is_arm else "rdtsc") in listings[0].lower()  # a real clock
    for program in programs:
        assert make_plan(program, Request({}, set(), target, 2, True)).code

    text = "\n".join(listings)
    named = re.findall(
        r"(?:\sbl?\s+|\scallq\s+|movabsq\s+\$|:abs_g3:|:got:|,\s(?=\S+@GOT))([A-Za-z_][\w.]*)", text
    )
    outside = {name.lstrip("_") for name in {*named} - {*re.findall(r"^(\S+):", text, re.M)}}
    assert "powf" in outside
    assert not [name for name in outside if not re.fullmatch(PROVIDED, name)]


@pytest.mark.parametrize(
    "pretence", ["sysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1", "sys.maxsize = 2**31 - 1"]
)
def test_other_interpreters_run_on_numpy_and_refuse_to_compile(pretence):
    code = f"""if True:
        import sys, sysconfig, autograd_lite as ag
        {pretence}
        x = ag.Tensor(ag.ones((600, 600)), requires_grad=True)
        ag.softmax(x @ x).sum().backward()
        assert "llvmlite" not in sys.modules
        ag.compile(ag.sum)
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "UnsupportedError: compile needs a 64-bit CPython" in done.stderr


def test_an_arm_guest_that_reports_sve2_gets_no_scalable_vectors(programs, monkeypatch):
    features = llvm.targets.FeatureMap(neon=True, sve=False, sve2=True)
    monkeypatch.setattr(llvm, "get_process_triple", lambda: "aarch64-unknown-linux-gnu")
    monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: "neoverse-n2")
    monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: features)
    monkeypatch.delenv("AUTOGRAD_LITE_CPU", raising=False)
    listings, target = listen_to_assembly(monkeypatch), host.__wrapped__()
    for program in programs:
        make_plan(program, Request({}, set(), target, 2, True))
    text = "\n".join(listings)
    assert re.search(r"\bv\d+\.4s", text)
    assert not re.findall(r"\b[zp]\d+[./]", text)


def test_a_profile_can_be_printed_in_any_encoding():
    step = ag.compile(lambda x: np.tanh(np.exp(np.sin(x @ x) + 1) / 3).sum(axis=1))
    step(np.ones((64, 64)))
    with step.profile() as profile:
        step(np.ones((64, 64)))
    assert "sum(64)" in str(profile)
    assert str(profile).isascii()


@pytest.mark.parametrize(
    "offset", ["HEAD", "TYPE", "ITEMS", "DATA", "NDIM", "BASE", "DTYPE", "FLAGS", "REFERENCES"]
)
def test_the_self_test_notices_a_field_that_has_moved(offset, monkeypatch):
    assert object_layout.offsets_hold()
    monkeypatch.setattr(
        object_layout, offset, getattr(object_layout, offset) + 8 - 16 * (offset == "HEAD")
    )
    assert not object_layout.offsets_hold()


def test_the_cache_key_covers_all_the_code_that_makes_a_plan(programs):
    package, files = Path(ag.__file__).parent, set()
    sys.setprofile(lambda frame, *_: files.add(Path(frame.f_code.co_filename)))
    try:
        for program in programs:
            make_plan(program, Request({}, set(), host(), 2, True))
    finally:
        sys.setprofile(None)
    ours = {file for file in files if file.is_relative_to(package)}
    assert any(file.is_relative_to(package / "_ops") for file in ours)
    covered = {file for name in cache.SOURCES for file in (package / name).rglob("*.py")}
    assert ours <= covered


def test_a_long_double_scalar_leaves_its_comparison_to_numpy():
    x, limit = np.linspace(0, 1, 9), np.longdouble(0.5)
    assert ag.compile(lambda x: x > limit)(x).tolist() == (x > limit).tolist()
