"""A bar chart of the speeds against the peers."""

from collections.abc import Mapping

from bench.report import Cells, speed_label

# Each group of bars: its comparison, its peer and its heading.
GROUPS = [
    ("into_duckdb", "dlt", "DuckDB\ndlt"),
    ("into_duckdb", "PyMongoArrow", "DuckDB\nPyMongoArrow"),
    ("into_postgres", "dlt", "Postgres\ndlt"),
    ("into_postgres", "Sling", "Postgres\nSling"),
    ("into_s3", "dlt", "S3, Parquet\ndlt"),
    ("into_s3", "mongoexport", "S3, JSON Lines\nmongoexport"),
]


def draw(results: Mapping[str, Mapping[str, Cells]], path: str) -> None:
    """`results` has each comparison's cells, by shape."""
    # Importing it takes a second, which most runs need not spend.
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    groups = [(results[name], peer, heading) for name, peer, heading in GROUPS if name in results]
    shapes = list(groups[0][0])
    figure = Figure(figsize=(9.5, 3.6), layout="constrained")
    axes, width = figure.subplots(), 0.88 / len(shapes)
    for place, shape in enumerate(shapes):
        speeds = [float(by_shape[shape][speed_label(peer)].strip("*×")) for by_shape, peer, _ in groups]
        offset = (place - (len(shapes) - 1) / 2) * width
        bars = axes.bar([group + offset for group in range(len(groups))], speeds, width, label=shape)
        axes.bar_label(bars, fmt="%.1f", fontsize=8)
    axes.axhline(1, color="grey", linewidth=0.8, linestyle="--", zorder=0)
    axes.set_xticks(range(len(groups)), [heading for *_, heading in groups])
    axes.set(title="A first sync: times as fast as each peer", yticks=[1], yticklabels=["1×"])
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.legend(frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "bench"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
