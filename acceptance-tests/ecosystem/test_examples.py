"""Runs the dbt model and the Kubernetes Job's command under `examples/`."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml
from harness.connectors import PROJECT, TIMEOUT_SECONDS, open_folder

DESTINATION = Path(os.environ["TEST_EXECUTABLES"]) / "destination-warehouse"


def test_the_dbt_model_takes_in_only_what_changed(shop, postgres, tmp_path):
    pipeline = tmp_path / "pipeline.json"
    destination = postgres.config(cdc_deletion_mode="Soft delete")
    pipeline.write_text(json.dumps({"source": shop.config(), "destination": destination}))
    names = {"PGHOST": "host", "PGPORT": "port", "PGDATABASE": "database", "PGUSER": "username"}
    environment = {variable: str(postgres.settings[name]) for variable, name in names.items()}
    environment |= {"PGPASSWORD": postgres.settings["password"], "DBT_SEND_ANONYMOUS_USAGE_STATS": "false"}
    environment |= {"DBT_TARGET_PATH": str(tmp_path), "DBT_LOG_PATH": str(tmp_path)}

    def sync_and_model():
        subprocess.run([DESTINATION, "sync", pipeline], check=True, timeout=TIMEOUT_SECONDS)
        dbt = [os.environ["TEST_DBT"], "run", "--vars", json.dumps({"namespace": shop.name})]
        subprocess.run(dbt, cwd=PROJECT / "examples/dbt", env=os.environ | environment, check=True)
        rows = postgres.query(f"SELECT order_id, status, item_count FROM {shop.name}_marts.order_summaries ORDER BY 1")
        assert rows == [(str(it["_id"]), it["status"], len(it["items"])) for it in shop.orders.find().sort("_id")]
        return json.loads((tmp_path / "run_results.json").read_text())["results"][0]["adapter_response"]

    assert sync_and_model()["rows_affected"] == 20
    shop.change()
    assert sync_and_model()["rows_affected"] == 3


@pytest.mark.image
def test_the_jobs_pods_copy_a_collection_together(destination, new_shop, postgres, folder):
    shop, config = new_shop(200), open_folder(folder)
    files, job = yaml.safe_load_all((PROJECT / "examples/kubernetes/backfill.yaml").read_text())
    pipeline = yaml.safe_load(files["data"]["pipeline.yml"])
    pipeline["source"]["database_config"]["databases"] = [shop.name]
    pipeline["destination"]["warehouse"] |= {key: it for key, it in postgres.settings.items() if key != "password"}
    (config / "pipeline.yml").write_text(yaml.safe_dump(pipeline))
    [container] = job["spec"]["template"]["spec"]["containers"]
    secret = {"MONGODB_URI": os.environ["TEST_MONGODB"], "POSTGRES_PASSWORD": postgres.settings["password"]}

    def pod(index):
        variables = [f"--env={name}" for name in secret] + [f"--env=JOB_COMPLETION_INDEX={index}"]
        options = ["--rm", "--pull=never", "--network=host", f"--volume={config}:/config:ro", "--entrypoint="]
        image = container["image"].replace(":dev", f":{destination.tag}")
        return subprocess.Popen(
            ["docker", "run", *options, *variables, image, *container["command"]], env=os.environ | secret
        )

    pods = [pod(index) for index in range(job["spec"]["completions"])]
    assert [pod.wait(TIMEOUT_SECONDS) for pod in pods] == [0, 0, 0, 0]
    shop.assert_copied(postgres)
