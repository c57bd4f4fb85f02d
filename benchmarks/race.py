"""Race one training step of each workload, with every engine in a process of its own.

Writes results.json, results.md and results.svg. The exit status is 1 if an engine failed or its
first losses disagree with the others'; such a time does not count.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
from contextlib import contextmanager, nullcontext
from importlib.metadata import version
from pathlib import Path

from benchmarks import report
from benchmarks.engines import ENGINES
from benchmarks.workloads import SETS

ROOT = Path(__file__).resolve().parent.parent
KEPT_CACHE = ROOT / "benchmarks" / ".venv" / "torch-compile-cache"
CACHE_VARIABLES = ["AUTOGRAD_LITE_CACHE", "TORCHINDUCTOR_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR"]
THREAD_VARIABLES = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"]
AVX2 = {
    "AUTOGRAD_LITE_CPU": "haswell",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


def environment(threads=None, avx2=False):
    """This process's variables, without the settings that would hold an engine back."""
    unset = {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", *THREAD_VARIABLES}
    variables = {name: value for name, value in os.environ.items() if name not in unset}
    variables |= dict.fromkeys(THREAD_VARIABLES, str(threads)) if threads else {}
    return variables | (AVX2 if avx2 else {})


def run_for_json(command, variables, cores=None):
    """The JSON on the last line that a command prints, or {"error": why there is none}."""
    done = subprocess.run(
        command,
        cwd=ROOT,
        env=variables,
        capture_output=True,
        text=True,
        preexec_fn=cores and (lambda: os.sched_setaffinity(0, cores)),
    )
    if done.returncode:
        print(done.stderr[-3000:], file=sys.stderr)
        return {"error": f"exit status {done.returncode}"}
    return json.loads(done.stdout.splitlines()[-1])


def run_cell(workload, engine, args):
    """One engine's results. The cache starts empty, except torch.compile's without --first-call."""
    # JAX has no setting for its number of threads, so every engine is also confined to cores.
    cores = args.threads and sorted(os.sched_getaffinity(0))[: args.threads]
    kept = engine == "torch-compile" and not args.first_call
    with nullcontext(KEPT_CACHE) if kept else tempfile.TemporaryDirectory() as cache:
        variables = environment(args.threads, args.avx2) | dict.fromkeys(
            CACHE_VARIABLES, str(cache)
        )
        command = [sys.executable, "-m", "benchmarks.cell", workload, engine]
        command += ["--inference"] * args.inference + ["--keep-python"] * args.keep_python
        cell = run_for_json([*command, f"--seconds={args.seconds}"], variables, cores)
        first_call = cell.pop("first_call_s", None)
        cell["cold_s"] = None if kept else first_call
        if args.first_call and "error" not in cell:
            warm = run_for_json([*command, "--seconds=0"], variables, cores)
            cell["warm_s"] = warm.get("first_call_s")
    return cell


@contextmanager
def busy_core():
    """Keep the last core busy with another process."""
    spinner = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        os.sched_setaffinity(spinner.pid, [max(os.sched_getaffinity(0))])
        yield
    finally:
        spinner.kill()
        spinner.wait()


def describe_machine():
    """The processor and the versions, for the head of the report."""
    from llvmlite import binding

    packages = ["autograd-lite", "numpy", "llvmlite", "torch", "jax"]
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    processor = f"{os.cpu_count()} cores of {binding.get_host_cpu_name()}"
    return f"{processor}; Python {platform.python_version()}, {versions}"


def parse_arguments():
    names = [name for workloads in SETS.values() for name in workloads]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("-w", "--workloads", nargs="+", choices=[*SETS, *names], default=["main"], metavar="NAME",
        help=f"the sets main (default) and other, or any of: {', '.join(names)}")  # fmt: skip
    add("-e", "--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    add("--threads", type=int, help="use only this many cores (Linux; default: all)")
    add("--avx2", action="store_true", help="ask every engine not to use AVX-512")
    add("--inference", action="store_true", help="time the forward pass alone, without gradients")
    add(
        "--keep-python", action="store_true", help="read and test the loss inside the step (no JAX)"
    )
    add("--busy", action="store_true", help="keep one core busy with another process (Linux)")
    add("--first-call", action="store_true", help="time every first call, cold and warm (slow)")
    add("--seconds", type=float, default=1.0, help="of timing for each cell (default: 1)")
    add("--out", type=Path, default=ROOT / "out" / "benchmark", help="(default: out/benchmark)")
    args = parser.parse_args()
    if args.keep_python:
        args.engines = [engine for engine in args.engines if engine != "jax-jit"]
    return args


def main():
    args = parse_arguments()
    cells = {name: {} for choice in args.workloads for name in SETS.get(choice, [choice])}
    with busy_core() if args.busy else nullcontext():
        for workload, row in cells.items():
            for engine in args.engines:
                row[engine] = cell = run_cell(workload, engine, args)
                outcome = cell.get("error") or f"{cell['median_ms']:.4g} ms"
                print(f"{workload:13} {engine:14} {outcome}", file=sys.stderr)
            report.compare_losses(row)
    names = "threads", "avx2", "inference", "keep_python", "busy"
    settings = {name: getattr(args, name) for name in names}
    results = {"machine": describe_machine(), "settings": settings, "cells": cells}
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "results.json").write_text(json.dumps(results, indent=1))
    (args.out / "results.md").write_text(text := report.markdown(results), encoding="utf-8")
    report.draw_chart(results, args.out / "results.svg")
    print(text)
    return any("error" in cell for row in cells.values() for cell in row.values())


if __name__ == "__main__":
    sys.exit(main())
