"""Times one engine on one workload, in a process of its own, and prints the result as JSON."""

import argparse
import json
import resource
import statistics
import sys
from itertools import pairwise
from time import perf_counter

from benchmarks.engines import make_step

COMPARED_LOSSES = 5


def durations(step, seconds, at_least):
    """How long each call took, for `seconds` but no fewer than `at_least` calls."""
    marks = [perf_counter()]
    while marks[-1] - marks[0] < seconds or len(marks) <= at_least:
        step()
        marks.append(perf_counter())
    return [end - start for start, end in pairwise(marks)]


def measure(step, seconds):
    """The first call, the first losses, the median step after a warm-up, and peak memory."""
    start = perf_counter()
    losses = [step()]
    first_call = perf_counter() - start
    losses += [step() for _ in range(COMPARED_LOSSES - 1)]
    durations(step, seconds / 4, at_least=0)
    times = durations(step, seconds, at_least=9 if seconds else 1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "median_ms": 1e3 * statistics.median(times),
        "mean_ms": 1e3 * statistics.fmean(times),
        "steps": len(times),
        "first_call_s": first_call,
        "peak_mb": peak / (2**20 if sys.platform == "darwin" else 2**10),
        "losses": losses,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload")
    parser.add_argument("engine")
    parser.add_argument("--seconds", type=float, default=1.0)
    parser.add_argument("--inference", action="store_true")
    parser.add_argument("--keep-python", action="store_true")
    args = parser.parse_args()
    options = {name: True for name in ("inference", "keep_python") if getattr(args, name)}
    step = make_step(args.workload, args.engine, **options)
    print(json.dumps(measure(step, args.seconds)))
