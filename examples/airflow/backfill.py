"""Copies one collection as shards that run at once, and then compares the tables with MongoDB.

The workers need both executables on PATH, the pipeline file, and the variables that it names.
"""

from datetime import timedelta

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG

SHARDS = 4
# The parameters reach the commands through the environment, so that no value can become shell code.
ENVIRONMENT = {"PIPELINE": "{{ params.pipeline }}", "COLLECTION": "{{ params.collection }}"}
ARGUMENTS = '"$PIPELINE" --only "$COLLECTION"'

with DAG(
    dag_id="mongodb_backfill",
    schedule=None,
    max_active_runs=1,
    params={"pipeline": "/etc/warehouse/pipeline.yml", "collection": "orders"},
    # A shard that is tried again goes on from its last state.
    default_args={"retries": 5, "retry_delay": timedelta(minutes=1), "env": ENVIRONMENT, "append_env": True},
):
    copy = BashOperator.partial(task_id="copy").expand(
        bash_command=[f"destination-warehouse sync {ARGUMENTS} --shard {k}/{SHARDS}" for k in range(1, SHARDS + 1)]
    )
    copy >> BashOperator(task_id="verify", bash_command=f"destination-warehouse verify {ARGUMENTS}", retries=0)
