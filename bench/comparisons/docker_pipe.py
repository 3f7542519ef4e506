"""A first sync into Postgres through a pipe of two containers, against a pipe of the executables in them"""

import os

from bench import ours, report, setting
from bench.dataset import Dataset
from bench.measure import Run, in_turn
from bench.warehouses import empty_postgres


def in_containers(dataset: Dataset) -> Run:
    with ours.pipeline(dataset) as pipeline, empty_postgres() as warehouse:
        options = ["--rm", "-i", "--pull=never", "--log-driver=none", "--network=host", f"--user={os.getuid()}"]
        volume = f"--volume={pipeline.folder}:{pipeline.folder}"
        pipeline.launch = lambda connector: ["docker", "run", *options, volume, setting.image(connector)]
        return pipeline.sync(warehouse)


def compare(dataset: Dataset, rounds: int) -> report.Cells:
    contenders = {
        "Executables": lambda: ours.first_sync(dataset, empty_postgres),
        "Containers": lambda: in_containers(dataset),
    }
    runs = in_turn(contenders, rounds)
    ratio = runs["Containers"].seconds / runs["Executables"].seconds
    return report.times(runs) | {"**Containers, time against executables**": f"**{ratio:.2f}×**"}
