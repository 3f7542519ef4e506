"""Migration of visits, under addresses and companies, to Postgres tables with integer ids and foreign keys"""

import json
import sys
import tempfile
from dataclasses import replace
from functools import partial

from bench import report, setting
from bench.family import REFERENCES, VISITS, Family
from bench.measure import Run, expect, in_turn, timed
from bench.warehouses import empty_postgres

# The row-by-row script is timed on at most this many visits.
SAMPLE = 50_000


def ours(family: Family) -> Run:
    """The whole of `sync`, discovery included."""
    streams = [{"name": name, "references": [{"field": it, "stream": to}]} for name, (it, to) in REFERENCES.items()]
    with empty_postgres() as warehouse, tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        source = {"database_config": {"connection_string": setting.mongodb_uri(), "databases": [family.database]}}
        destination = {"warehouse": warehouse.config(), "surrogate_keys": True, "streams": streams}
        print(json.dumps({"source": source, "destination": destination}), file=file, flush=True)
        run = timed({"Ours": [setting.connector("destination-warehouse"), "sync", file.name]})
        for name, (field, parent) in REFERENCES.items():
            linked = f"""
                SELECT count(*) FROM {family.database}.{name} AS child JOIN {family.database}.{parent} AS parent
                ON parent.id = child.{field} AND parent._id = child.relation_ids ->> '{field}'"""
            expect(f"{name} with the right parent", warehouse.number(linked), family.rows[name])
        valid = "SELECT count(*) FROM pg_constraint WHERE contype = 'f' AND convalidated"
        expect("valid foreign keys", warehouse.number(valid), len(REFERENCES))
        return run


def row_by_row(family: Family, sample: int) -> Run:
    """Its time is that of the sample alone, in an empty table, where it is at its fastest."""
    with empty_postgres() as warehouse:
        arguments = [setting.mongodb_uri(), family.database, warehouse.address, str(sample)]
        run = timed({"Row by row": [sys.executable, "-m", "bench.peers.row_by_row", *arguments]})
        expect("visits with an address", warehouse.number("SELECT count(address_id) FROM visits"), sample)
        return replace(run, seconds=float(run.output))


def compare_own(scale: float, rounds: int) -> dict[str, report.Cells]:
    """A tenth of the size goes first, to show whether memory grows."""
    results = {}
    for family in (Family(max(1, round(VISITS * scale * share))) for share in (0.1, 1)):
        family.prepare()
        sample = min(SAMPLE, family.visits)
        runs = in_turn({"Ours": partial(ours, family), "Row by row": partial(row_by_row, family, sample)}, rounds)
        our_rate, their_rate = family.visits / runs["Ours"].seconds, sample / runs["Row by row"].seconds
        results[f"{family.visits:,} visits"] = {
            **report.times({"Ours": runs["Ours"]}),
            "Ours, visits a second": f"{our_rate:,.0f}",
            "Row by row, visits a second": f"{their_rate:,.0f}",
            "**Our rate against row by row**": f"**{our_rate / their_rate:.1f}×**",
            **report.memory({"Ours": runs["Ours"]}),
        }
    return results
