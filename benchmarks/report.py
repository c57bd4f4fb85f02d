"""Turns the results of a race into Markdown tables and a chart."""

from statistics import geometric_mean

import numpy as np

from benchmarks.workloads import SETS

PEERS = ["torch-eager", "torch-compile", "jax-jit"]
LOSS_TOLERANCE = 2e-3  # Adam's first steps magnify float32 rounding
COLOURS = {
    "ag-compiled": "#d1495b",
    "ag-eager": "#edae49",
    "torch-eager": "#30638e",
    "torch-compile": "#7fa8c9",
    "jax-jit": "#00798c",
}


def compare_losses(row):
    """Mark as an error each cell whose first losses differ from those of the first peer."""
    ran = [name for name, cell in row.items() if "error" not in cell]
    ran.sort(key=lambda name: name.startswith("ag-"))
    for name in ran:
        losses, reference = np.array(row[name]["losses"]), np.array(row[ran[0]]["losses"])
        gap = float(np.max(np.abs(losses - reference)) / np.max(np.abs(reference)))
        row[name]["loss_gap"] = gap
        if not gap <= LOSS_TOLERANCE:
            row[name]["error"] = f"losses differ from {ran[0]}'s"


def figure(row, engine, key):
    """A measurement that counts, or None."""
    cell = row.get(engine, {})
    return None if "error" in cell else cell.get(key)


def advantage(row, engine, rivals, key):
    """The best rival's figure over the engine's: above 1, the engine is ahead."""
    ours, theirs = figure(row, engine, key), [figure(row, rival, key) for rival in rivals]
    return min(filter(None, theirs)) / ours if ours and any(theirs) else None


def number(value, suffix=""):
    """Three significant digits, or a dash."""
    if value is None:
        return "–"
    return (f"{value:.0f}" if value >= 100 else f"{value:.3g}") + suffix


def table(header, rows):
    """A Markdown table."""
    lines = [header, ["---"] + ["---:"] * (len(header) - 1), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def comparison(cells, key, ratios):
    """A table of one measurement. `ratios` maps a column's heading to (engine, rivals)."""
    engines = list(next(iter(cells.values())))
    rows, columns = [], [[] for _ in ratios]
    for workload, row in cells.items():
        shown = [row[e].get("error") or number(row[e].get(key)) for e in engines]
        for column, (engine, rivals) in zip(columns, ratios.values(), strict=True):
            column.append(advantage(row, engine, rivals, key))
        rows.append([f"`{workload}`", *shown, *(number(column[-1], "x") for column in columns)])
    if ratios:  # a mean that left out a failed workload would flatter
        means = [number(geometric_mean(c) if all(c) else None, "x") for c in columns]
        rows.append(["Geometric mean", *[""] * len(engines), *means])
    return table(["Workload", *engines, *ratios], rows)


AGAINST_PEERS = {"Best peer / compiled": ("ag-compiled", PEERS)}
AGAINST_JAX = {"jax-jit / compiled": ("ag-compiled", ["jax-jit"])}
TABLES = [
    (
        "Median step, ms",
        "median_ms",
        AGAINST_PEERS | {"torch-eager / eager": ("ag-eager", PEERS[:1])},
    ),
    ("First call with a cold cache, s", "cold_s", AGAINST_JAX),
    ("First call with a warm cache, s", "warm_s", AGAINST_JAX),
    ("Peak memory of the process, MB", "peak_mb", AGAINST_PEERS),
]


def markdown(results):
    """Every table, for the main workloads and the other shapes separately."""
    settings = ", ".join(f"{name}={value}" for name, value in results["settings"].items() if value)
    parts = [f"{results['machine']}. {settings}".strip() + "\n"]
    for set_name, workloads in SETS.items():
        cells = {name: row for name, row in results["cells"].items() if name in workloads}
        for title, key, ratios in TABLES:
            if any(cell.get(key) for row in cells.values() for cell in row.values()):
                parts += [f"### {title} ({set_name} workloads)\n", comparison(cells, key, ratios)]
    rows = [row for row in results["cells"].values() if len(row) > 1]
    if gaps := [cell["loss_gap"] for row in rows for cell in row.values() if "loss_gap" in cell]:
        parts.append(
            f"The engines' first five losses differ by at most {max(gaps):.1e}, relative.\n"
        )
    return "\n".join(parts)


def draw_chart(results, path):
    """Bars of each engine's speed, with the fastest peer (or engine) on each workload at 1."""
    import matplotlib
    from matplotlib.figure import Figure

    cells = results["cells"]
    engines = list(next(iter(cells.values())))
    peers = [engine for engine in engines if engine in PEERS]
    chart = Figure(figsize=(max(8, 1.1 * len(cells)), 3.8), layout="constrained")
    axes, width = chart.subplots(), 0.85 / len(engines)
    for i, engine in enumerate(engines):
        speeds = [advantage(row, engine, peers or engines, "median_ms") for row in cells.values()]
        places = np.arange(len(cells)) + (i - (len(engines) - 1) / 2) * width
        bars = axes.bar(
            places, [s or 0 for s in speeds], width, label=engine, color=COLOURS[engine]
        )
        if engine == "ag-compiled":
            axes.bar_label(
                bars, [f"{s:.1f}x" if s else "failed" for s in speeds], fontweight="bold"
            )
    axes.axhline(1, color="grey", linewidth=0.8, linestyle="--")
    axes.set_xticks(range(len(cells)), list(cells))
    axes.set_ylabel(f"speed, relative to the fastest {'peer' if peers else 'engine'}")
    axes.spines[["top", "right"]].set_visible(False)
    chart.legend(loc="outside upper center", ncols=len(engines), frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "benchmark"}):
        chart.savefig(path, metadata={"Date": None})
