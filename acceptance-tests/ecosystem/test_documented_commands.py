"""Runs the standalone commands of the README and the docs, in order, with each page's pipeline file."""

import os
import re
import subprocess
from urllib.parse import urlsplit

import pytest
import yaml
from harness.connectors import PROJECT, TIMEOUT_SECONDS

# Only the places are the test's own.
ADDRESS = "mongodb://localhost/shop"


@pytest.mark.parametrize("page", ["README.md", "docs/standalone.md", "docs/sql.md", "docs/backfills.md"])
def test_each_command_of_a_page_succeeds(page, shop, postgres, tmp_path):
    address = urlsplit(os.environ["TEST_MONGODB"])._replace(path=f"/{shop.name}").geturl()
    shop.database.events.insert_one({"created_at": shop.orders.find_one()["placed"]})
    shop.database.customers.update_many({}, {"$set": {"cards": [{"number": "4111"}], "email": "ann@example.com"}})
    environment = os.environ | {
        "MONGODB_URI": address,
        "PATH": f"{os.environ['TEST_EXECUTABLES']}:{os.environ['PATH']}",
    }
    pipeline = {"source": shop.config(), "destination": postgres.config()}
    ran = 0
    for language, block in re.findall(r"```(\w+)\n(.*?)```", (PROJECT / page).read_text(), re.DOTALL):
        if language == "yaml":
            shown = yaml.safe_load(block.replace("shop.", f"{shop.name}."))
            shown.pop("source", None)
            shown.setdefault("destination", {})["warehouse"] = postgres.settings
            pipeline |= shown
        commands = re.findall(r"^(?:\$ )?((?:for .*)?destination-warehouse .*)", block, re.MULTILINE)
        if language == "yaml" or commands:
            (tmp_path / "pipeline.yml").write_text(yaml.safe_dump(pipeline))
        # One never ends, and the other needs BigQuery.
        for command in [it for it in commands if "--follow" not in it and "--scheduled" not in it]:
            shell = ["bash", "-e", "-c", command.replace(ADDRESS, f"'{address}'")]
            done = subprocess.run(shell, cwd=tmp_path, env=environment, capture_output=True, timeout=TIMEOUT_SECONDS)
            assert (done.returncode, b"error:" in done.stderr) == (0, False), (command, done.stderr)
            ran += 1
    assert ran >= 2
