"""The cells of a result, and their Markdown table."""

from collections.abc import Mapping

from bench.measure import Run

type Cells = dict[str, str]


def times(runs: Mapping[str, Run]) -> Cells:
    return {f"{name}, seconds": f"{run.seconds:.2f}" for name, run in runs.items()}


def memory(runs: Mapping[str, Run]) -> Cells:
    return {
        f"{name}, peak MB" + ("" if process == name else f" of {process}"): f"{peak:,.0f}"
        for name, run in runs.items()
        for process, peak in run.peak_megabytes.items()
    }


def speed_label(peer: str) -> str:
    return f"**Our speed against {peer}**"


def against_peers(runs: Mapping[str, Run]) -> Cells:
    """Times, the first contender's speed against each of the others, and memory."""
    (_, ours), *peers = runs.items()
    speeds = {speed_label(name): f"**{run.seconds / ours.seconds:.1f}×**" for name, run in peers}
    return times(runs) | speeds | memory(runs)


def table(title: str, by_shape: Mapping[str, Cells]) -> str:
    labels = next(iter(by_shape.values()))
    rows = [["", *(f"`{shape}`" for shape in by_shape)], ["---", *("--:" for _ in by_shape)]]
    rows += [[label, *(cells[label] for cells in by_shape.values())] for label in labels]
    return f"### {title}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)
