"""Times the connectors against their peers, and prints Markdown tables. Progress goes to standard error."""

import argparse
import importlib
import os
import pkgutil
import platform
import sys

from bench import chart, comparisons, dataset, report
from bench.shapes import OTHER_SHAPES, SHAPES


def main() -> None:
    shapes = {shape.name: shape for shape in SHAPES + OTHER_SHAPES}
    reference = [shape.name for shape in SHAPES]
    names = [module.name for module in pkgutil.iter_modules(comparisons.__path__)]
    parser = argparse.ArgumentParser(prog="cargo xtask bench", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="comparisons to run (default: all)")
    parser.add_argument(
        "--shapes", nargs="+", choices=shapes, default=reference, help="collections (default: the first 4)"
    )
    parser.add_argument("--scale", type=float, default=1, help="multiplies each collection's size (default: 1)")
    parser.add_argument("--rounds", type=int, default=3, help="runs of which the median counts (default: 3)")
    parser.add_argument("--chart", metavar="FILE", help="draws the speeds against the peers there, as SVG or PNG")
    options = parser.parse_args()
    if options.scale <= 0 or options.rounds < 1:
        parser.error("--scale and --rounds must be above zero")
    if options.chart and all(name not in options.only for name, *_ in chart.GROUPS):
        parser.error("--chart needs into_duckdb, into_postgres or into_s3")

    chosen = {name: importlib.import_module(f"{comparisons.__name__}.{name}") for name in options.only}
    needs_shapes = any(hasattr(comparison, "compare") for comparison in chosen.values())
    datasets = [dataset.prepare(shapes[name], options.scale) for name in options.shapes if needs_shapes]
    sizes = ", ".join(f"`{each.name}` {each.count:,} ({each.bson_bytes / 1e6:,.0f} MB)" for each in datasets)
    documents = f" Documents: {sizes}." if sizes else ""
    print(f"{os.cpu_count()} cores, {platform.machine()}. Rounds: {options.rounds}.{documents}\n")
    results = {}
    for name, comparison in chosen.items():
        has_own = hasattr(comparison, "compare_own")
        by_shape = comparison.compare_own(options.scale, options.rounds) if has_own else {}
        for each in [] if has_own else datasets:
            print(f"{name}: {each.name}", file=sys.stderr)
            by_shape[each.name] = comparison.compare(each, options.rounds)
        print(report.table(comparison.__doc__ or name, by_shape), flush=True)
        results[name] = by_shape
    if options.chart:
        chart.draw(results, options.chart)


if __name__ == "__main__":
    main()
