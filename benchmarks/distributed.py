"""Race two ranks of one thread each against PyTorch's DistributedDataParallel on gloo.

Every rank takes a whole batch of the workload, so scaling efficiency is the time of one process
alone, on one thread, over that of a step of two. Also projects that to 8 and 64 machines.
"""

import argparse
import json
import os
import socket
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks import report
from benchmarks.cell import COMPARED_LOSSES, durations
from benchmarks.engines import ENGINES, make_step
from benchmarks.race import (
    CACHE_VARIABLES,
    KEPT_CACHE,
    ROOT,
    describe_machine,
    environment,
    run_for_json,
)
from benchmarks.workloads import MAIN, load

RANKS = 2
RIVALS = ["torch-eager", "torch-compile"]
# name: (bytes per second, seconds per message). Assumed, not measured.
NETWORKS = {"10 Gbit/s": (1.25e9, 30e-6), "100 Gbit/s": (12.5e9, 2e-6)}


def run_rank(workload, engine, seconds, store):
    """One rank's part. Rank 0 prints the result."""
    from mpi4py import MPI  # for either engine, to agree on the number of steps

    world = MPI.COMM_WORLD
    if ENGINES[engine][0] == "pytorch" and world.size > 1:
        import torch.distributed

        torch.distributed.init_process_group(
            "gloo", Path(store).as_uri(), rank=world.rank, world_size=world.size
        )
    step = make_step(workload, engine, batch_seed=world.rank, distributed=world.size > 1)
    losses = [step() for _ in range(COMPARED_LOSSES)]
    steps = world.bcast(max(9, int(seconds / statistics.median(durations(step, 0, at_least=5)))))
    durations(step, 0, at_least=steps // 4)
    median = statistics.median(durations(step, 0, at_least=steps))
    slowest = world.allreduce(median, MPI.MAX)
    if world.rank == 0:
        print(json.dumps({"median_ms": 1e3 * slowest, "losses": losses}))


def launch(workload, engine, ranks, seconds):
    with tempfile.TemporaryDirectory() as scratch:
        cache = KEPT_CACHE if engine == "torch-compile" else scratch
        variables = environment(threads=1) | dict.fromkeys(CACHE_VARIABLES, str(cache))
        loopback = socket.if_indextoname(1)
        variables |= {"GLOO_SOCKET_IFNAME": loopback, "FI_TCP_IFACE": loopback}
        variables |= {"UCX_TLS": "self,sm", "FI_PROVIDER": "tcp"}
        command = [Path(sys.executable).with_name("mpiexec"), "-launcher", "fork", "-n", str(ranks)]
        command += ["-hosts", "127.0.0.1", "-localhost", "127.0.0.1"]
        command += [sys.executable, "-m", "benchmarks.distributed", "-w", workload, "-e", engine]
        command += [f"--seconds={seconds}", "--store", os.path.join(scratch, "store")]
        cell = run_for_json(command, variables)
    print(f"{workload:8} {engine:14} x{ranks} {cell.get('median_ms', cell)}", file=sys.stderr)
    return cell


def projected_efficiency(compute, size, machines, bandwidth, latency):
    """With an all-reduce by halving and doubling, which does not overlap the computing."""
    messages = 3 * (machines - 1).bit_length()  # one round to check that the ranks agree
    exchange = 2 * size * (machines - 1) / machines / bandwidth + messages * latency
    return compute / (compute + exchange)


def markdown(results):
    """The measured table, then the projected one."""
    cells = results["cells"]
    against = {"Best DDP / compiled": ("ag-compiled", RIVALS)}
    columns = [(machines, name) for name in NETWORKS for machines in (8, 64)]
    measured, projected = [], []
    for workload, row in cells.items():
        alone, size = results["alone"][workload].get("median_ms"), results["bytes"][workload]
        if alone and (together := report.figure(row, "ag-compiled", "median_ms")):
            times = [report.number(alone), report.number(together), f"{alone / together:.0%}"]
            measured.append([f"`{workload}`", *times, report.number(size / 1e6)])
            shares = [projected_efficiency(alone / 1e3, size, n, *NETWORKS[k]) for n, k in columns]
            projected.append([f"`{workload}`", *(f"{share:.0%}" for share in shares)])
    parts = [
        f"{results['machine']}.\n",
        f"### Median step on {RANKS} ranks of one thread, ms\n",
        report.comparison(cells, "median_ms", against),
        "### Scaling of the compiled step\n",
        report.table(
            ["Workload", "1 rank, ms", "2 ranks, ms", "Efficiency", "MB per step"], measured
        ),
        "### Projected efficiency, with one such rank per machine (not measured)\n",
        report.table(["Workload", *(f"{n} machines, {name}" for n, name in columns)], projected),
    ]
    return "\n".join(parts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    engines = ["ag-compiled", "ag-eager", *RIVALS]
    add = parser.add_argument
    add("-w", "--workloads", nargs="+", choices=MAIN, default=["mlp", "vgg", "gpt"])
    add("-e", "--engines", nargs="+", choices=engines, default=["ag-compiled", *RIVALS])
    add("--seconds", type=float, default=2.0, help="of timing for each cell (default: 2)")
    add("--out", type=Path, default=ROOT / "out" / "benchmark", help="(default: out/benchmark)")
    add("--store", help=argparse.SUPPRESS)  # given to a rank: the file where gloo's ranks meet
    args = parser.parse_args()
    if args.store:
        return run_rank(args.workloads[0], args.engines[0], args.seconds, args.store)

    results = {"machine": describe_machine(), "cells": {}, "alone": {}, "bytes": {}}
    for name in args.workloads:
        results["bytes"][name] = sum(array.nbytes for array in load(name).parameters.values())
        results["alone"][name] = launch(name, "ag-compiled", 1, args.seconds)
        results["cells"][name] = {e: launch(name, e, RANKS, args.seconds) for e in args.engines}
        report.compare_losses(results["cells"][name])
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "distributed.json").write_text(json.dumps(results, indent=1))
    (args.out / "distributed.md").write_text(text := markdown(results), encoding="utf-8")
    print(text)
    rows = [*results["cells"].values(), results["alone"]]
    return any("error" in cell for row in rows for cell in row.values())


if __name__ == "__main__":
    sys.exit(main())
