"""Both connectors, with the stand-in for the platform between them."""

import pytest
from harness.connectors import configure
from harness.platform import Connection
from harness.pod import KILLED, Pod
from harness.servers import order, unique_name

DEDUP = ("incremental", "append_dedup")
OVERWRITE = ("full_refresh", "overwrite")
MANY = 1000
# Slow enough that a sync of MANY orders is still reading when its first records are saved.
SLOW = {"max_documents_per_second": 125, "batch_size": 25, "checkpoint_records": 25, "workers": 1}


@pytest.fixture
def connect(source, destination, postgres):
    def connect(shop, mode, names=("customers", "orders"), **mapping):
        streams = [configure(stream, *mode) for stream in source.discover(shop.config()) if stream["name"] in names]
        return Connection(source, shop.config(), destination, postgres.config(), streams, **mapping)

    return connect


def test_a_second_sync_moves_only_the_changes_under_mapped_names(connect, shop, postgres):
    connection = connect(shop, DEDUP, namespace="copy_${SOURCE_NAMESPACE}", prefix="m_")
    [first] = connection.sync()
    shop.change()
    [second] = connection.sync()
    assert (first.records, second.records) == (22, 3)
    shop.assert_copied(postgres, f"copy_{shop.name}.m_orders")


def test_a_destination_defined_namespace_is_the_default_schema(connect, shop, postgres):
    connection = connect(shop, OVERWRITE, namespace=None)
    schema = connection.destination_config["default_schema"] = unique_name()
    connection.sync()
    shop.change()
    connection.sync()
    shop.assert_copied(postgres, f"{schema}.orders")


def test_a_new_field_gets_past_the_platform_and_a_deselected_one_never_leaves(connect, shop, postgres):
    connection = connect(shop, DEDUP)
    del connection.streams[0]["stream"]["json_schema"]["properties"]["name"]
    shop.orders.insert_one(order(99) | {"coupon": {"code": "X"}})
    [attempt] = connection.sync()
    assert postgres.column(f"SELECT coupon__code FROM {shop.name}.orders WHERE number = 99") == ["X"]
    assert "Ann" not in str(attempt.source.messages)


@pytest.mark.parametrize("victim", ["source", "destination"])
def test_the_retry_after_a_kill_resumes_and_ends_exact(connect, new_shop, postgres, victim):
    shop = new_shop(MANY)
    connection = connect(shop, DEDUP, ["orders"])
    connection.source_config |= SLOW
    killed, retry = connection.sync(kill=victim)
    assert getattr(killed, victim).code == KILLED
    assert 0 < retry.records < MANY
    shop.assert_copied(postgres)


def test_an_overwrite_whose_source_is_killed_keeps_the_old_table(connect, new_shop, postgres):
    shop = new_shop(MANY)
    connection = connect(shop, OVERWRITE, ["orders"])
    connection.sync()
    shop.orders.update_many({}, {"$set": {"status": "sent"}})
    connection.source_config |= SLOW
    killed = connection.attempt(kill="source")
    assert (killed.source.code, killed.destination.code) == (KILLED, 1)
    assert postgres.query(f"SELECT status, count(*) FROM {shop.name}.orders GROUP BY 1") == [("new", MANY)]

    connection.source_config = shop.config()
    connection.sync()
    shop.assert_copied(postgres)


def test_an_overwrite_whose_source_cannot_log_in_keeps_the_old_table(connect, shop, postgres):
    connection = connect(shop, OVERWRITE)
    connection.sync()
    connection.source_config["database_config"] |= {"username": "nobody", "password": "wrong"}
    assert connection.attempt().errors[0]["failure_type"] == "config_error"
    shop.assert_copied(postgres)


@pytest.mark.parametrize("mode", [DEDUP, OVERWRITE], ids=["dedup", "overwrite"])
def test_a_clear_job_empties_one_stream_and_the_next_sync_fills_it(connect, shop, postgres, mode):
    connection = connect(shop, mode)
    connection.sync()
    if mode == OVERWRITE:
        # With no saved state, a Clear job sends no message at all.
        connection.saved.clear()
    connection.clear("orders")
    for table, count in [("orders", 0), ("orders__items", 0), ("customers", 2)]:
        assert postgres.column(f"SELECT count(*) FROM {shop.name}.{table}") == [count]

    [attempt] = connection.sync()
    assert attempt.records == (20 if mode == DEDUP else 22)
    shop.assert_copied(postgres)


def test_a_failed_stream_does_not_cut_off_the_others(connect, shop, postgres):
    connection = connect(shop, OVERWRITE, is_destination_slow=True)
    shop.database.customers.drop()
    assert connection.attempt().source.code == 1
    shop.assert_copied(postgres)


@pytest.mark.image
def test_a_memory_limit_that_the_form_saved_is_lowered_to_fit_the_container(destination, folder):
    warehouse = {"type": "duckdb", "path": f"{folder}/limited.duckdb", "memory_limit_mb": 2048}
    pod = Pod(destination, "check", config={"warehouse": warehouse})
    pod.close_input()
    logs = [message["log"]["message"] for message in pod.read() if "log" in message]
    pod.wait().succeeded()
    assert "only 2048 MB in all. Using 818 instead" in "".join(logs)


@pytest.mark.image
def test_a_duckdb_file_must_be_on_a_volume(destination, folder):
    for path, expected in [("/local/shop.duckdb", "FAILED"), (f"{folder}/shop.duckdb", "SUCCEEDED")]:
        pod = Pod(destination, "check", config={"warehouse": {"type": "duckdb", "path": path}})
        pod.close_input()
        [status] = [message["connectionStatus"] for message in pod.read() if "connectionStatus" in message]
        pod.wait().succeeded()
        assert status["status"] == expected, status
