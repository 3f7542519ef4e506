//! Migrations that are killed.

use std::time::Instant;

use serde_json::json;

use super::{Migration, oid};

impl Migration {
    /// The test holds a lock on the table.
    pub(super) fn wait_for_a_blocked_load(&self, table: &str) {
        self.wait_for(
            &format!("SELECT count(*) FROM pg_locks WHERE relation = '{table}'::regclass AND NOT granted"),
            &["1"],
        );
    }

    /// More of the example's documents, each child in the round before its parent.
    fn grow(&self, round: u32) {
        let numbers = |size: u32, ahead: u32| (round + ahead) * size + 100..(round + ahead + 1) * size + 100;
        self.insert(
            "companies",
            numbers(20, 0)
                .map(|n| json!({"_id": oid('c', n), "name": n.to_string(), "tagIds": [oid('7', 1)]}))
                .collect(),
        );
        let address =
            |n| json!({"_id": oid('a', n), "companyId": oid('c', n), "city": "Oslo", "contacts": [{"name": "a"}]});
        self.insert("addresses", numbers(20, 1).map(address).collect());
        let visit = |n: u32| {
            let address = json!({"$ref": "addresses", "$id": oid('a', 100 + (n - 100) / 10)});
            json!({"_id": oid('b', n), "address": address, "fee": {"$numberDecimal": "1"}, "on": {"$date": "2024-01-01T00:00:00Z"}})
        };
        self.insert("visits", numbers(200, 1).map(visit).collect());
    }
}

#[test]
fn a_load_that_is_killed_shows_nothing_and_the_next_run_completes_it() {
    let it = Migration::example("existing-tables.yml");
    it.execute("BEGIN; LOCK TABLE visits IN SHARE MODE");
    let running = it.command("sync").spawn();
    it.wait_for_a_blocked_load("visits");
    running.kill();
    it.execute("COMMIT");
    assert_eq!(it.rows("SELECT name FROM companies"), ["House account"]);

    assert_eq!(it.sync(), ["addresses 4 3 1 1", "companies 3 3 0 0", "tags 2 2 0 0", "visits 4 2 2 1"]);
    assert_eq!(it.rows("SELECT count(*) FROM companies"), ["4"]);
}

#[test]
fn kills_at_any_time_end_in_the_tables_of_an_undisturbed_run() {
    const ROUNDS: u32 = 6;
    let query = "SELECT name, count(DISTINCT addresses.id), count(visits.id) FROM companies \
        JOIN addresses ON company_id = companies.id JOIN visits ON address_id = addresses.id GROUP BY name ORDER BY name";
    for file in ["new-tables.yml", "existing-tables.yml"] {
        let [calm, killed] = [(); 2].map(|()| Migration::example(file));
        (0..ROUNDS).for_each(|round| calm.grow(round));
        let started = Instant::now();
        calm.sync();
        let length = started.elapsed();
        for round in 0..ROUNDS {
            killed.grow(round);
            let running = killed.command("sync").spawn();
            std::thread::sleep(length.mul_f64(0.3 + 0.6 * f64::from(round) / f64::from(ROUNDS)));
            running.kill();
        }
        killed.sync();
        assert_eq!(killed.rows(query), calm.rows(query));
        assert_eq!(killed.rows(query).len(), 103 - usize::from(file == "existing-tables.yml"));
        let proof = |it: &Migration| it.run("finish --accept-losses").stdout.replace(&it.database.name, "");
        let totals = |text: String| {
            text.lines().rev().take_while(|line| !line.contains("all equal")).map(String::from).collect::<Vec<_>>()
        };
        assert_eq!(totals(proof(&killed)), totals(proof(&calm)));
    }
}
