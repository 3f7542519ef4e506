//! Whatever fails or is lost on the way, each record lands and merges once.

use std::collections::HashSet;
use std::io::Write;

use serde_json::json;

use super::proxy::{Action, Request};
use super::{appended, behind_proxy, is_merge, once, watched};
use crate::harness::{assert_fails, lines};

#[test]
fn lost_replies_and_passing_faults_apply_nothing_twice() {
    let (warehouse, proxy) = watched();
    let mut faults = [
        Action::error(503, "backendError", "Try again"),
        Action::error(403, "rateLimitExceeded", "Too fast"),
        Action::Reply(502, "<html>Bad gateway</html>".into()),
        Action::Hang,
        Action::error(500, "internalError", "Oops"),
    ]
    .into_iter();
    let (mut seen, mut count) = (HashSet::new(), 0);
    proxy.set(move |request| {
        count += 1;
        let changes = request.method != "GET" && !request.path.ends_with("uploadType=resumable");
        match count % 3 {
            _ if changes && !request.body.is_empty() && seen.insert(request.body.clone()) => Action::LoseReply,
            0 => faults.next().unwrap_or(Action::Pass),
            _ => Action::Pass,
        }
    });
    let stream = appended(&warehouse);
    let outcome = warehouse.write(&stream, &[stream.version(1, 1, ""), stream.state(json!({"at": 1}))]);

    assert_eq!(warehouse.rows("c", "_id"), ["1"]);
    assert_eq!(warehouse.rows("raw._airbyte_raw_c", "_ab_key"), ["1"]);
    assert_eq!(warehouse.rows("raw.loads", "load_number"), ["1"]);
    assert!(["Try again", "Too fast", "Oops"].iter().all(|fault| outcome.logs().contains(fault)), "{}", outcome.logs());
}

#[test]
fn a_job_that_was_aborted_runs_again_under_a_new_id() {
    let (warehouse, proxy) = watched();
    let mut faults = [
        Action::FailJob("invalidQuery", "Transaction is aborted due to concurrent update against table local:shop.c"),
        Action::FailJob("jobBackendError", "The job encountered an error"),
    ]
    .into_iter();
    proxy.set(move |request| is_merge(request).then(|| faults.next()).flatten().unwrap_or(Action::Pass));
    let stream = appended(&warehouse);
    warehouse.write(&stream, &[stream.version(1, 1, "")]);

    assert_eq!(warehouse.rows("c", "_id"), ["1"]);
    let merges = proxy.take().into_iter().filter(is_merge);
    let ids: HashSet<_> = merges.map(|request| request.job().unwrap()["jobReference"]["jobId"].to_string()).collect();
    assert_eq!(ids.len(), 3);
}

#[test]
fn maximum_bytes_billed_stops_the_merge_and_keeps_the_records() {
    let (warehouse, proxy) = behind_proxy(|_| json!({"maximum_bytes_billed": 200_000_000}));
    proxy.set(once(is_merge, Action::FailJob("bytesBilledLimitExceeded", "Query exceeded limit for bytes billed")));
    let stream = appended(&warehouse);
    let stopped = warehouse.try_write(&stream, &[stream.version(1, 1, ""), stream.state(json!({"at": 1}))]);
    assert_fails(&stopped, "config_error", "Raise `maximum_bytes_billed`");
    assert_eq!((stopped.states().len(), warehouse.rows("c", "_id").len()), (1, 0));
    let queries: Vec<_> = proxy.take().iter().filter(|it| it.sql().is_some()).filter_map(Request::job).collect();
    assert!(queries.iter().all(|job| job["configuration"]["query"]["maximumBytesBilled"] == "200000000"));

    warehouse.write(&stream, &[stream.state(json!({"at": 1}))]);
    assert_eq!(warehouse.rows("c", "_id"), ["1"]);
}

#[test]
fn retries_end_at_their_deadline_and_a_spent_quota_gets_none() {
    let (warehouse, proxy) = behind_proxy(|_| json!({"retry_timeout_seconds": 1}));
    let stream = appended(&warehouse);
    proxy.set(|_| Action::error(503, "backendError", "Down"));
    assert_fails(&warehouse.try_write(&stream, &[stream.version(1, 1, "")]), "transient_error", "kept failing");
    assert!((2..6).contains(&proxy.take().len()));

    proxy.set(|_| Action::error(403, "quotaExceeded", "Quota exceeded"));
    assert_fails(&warehouse.try_write(&stream, &[stream.version(1, 1, "")]), "transient_error", "quota has refilled");
    assert_eq!(proxy.take().len(), 1);
}

#[test]
fn an_error_that_quotes_a_record_is_not_repeated() {
    let (warehouse, proxy) = watched();
    proxy.set(once(|request| request.sql().is_some(), Action::FailJob("invalidQuery", "Bad int64 value: hunter2")));
    let stream = appended(&warehouse);
    let outcome = warehouse.try_write(&stream, &[stream.version(1, 1, "")]);
    assert_fails(&outcome, "system_error", "The BigQuery job airbyte_");
    assert!(!outcome.stdout.contains("hunter2") && !outcome.stderr.contains("hunter2"));
}

#[test]
fn an_error_in_the_users_sql_has_the_servers_message_and_the_job_id() {
    let (mut warehouse, proxy) = watched();
    warehouse.set(json!({"normalize_sql": "SELECT nme FROM ({{default}})"}));
    proxy.set(once(is_merge, Action::FailJob("invalidQuery", "Unrecognized name: nme; Did you mean name? at [3:8]")));
    let stream = appended(&warehouse);
    let outcome = warehouse.try_write(&stream, &[stream.version(1, 1, "")]);
    for phrase in ["Unrecognized name: nme", "job airbyte_", "Correct that SQL"] {
        assert_fails(&outcome, "config_error", phrase);
    }
}

#[test]
fn a_job_that_is_not_found_just_after_its_id_was_refused_is_looked_up_again() {
    let (warehouse, proxy) = watched();
    let (mut lose_reply, mut is_lost) = (once(is_merge, Action::LoseReply), false);
    let mut hide_job = once(|it| it.method == "GET", Action::error(404, "notFound", "Not found: Job"));
    proxy.set(move |request| {
        let action = if is_lost { hide_job(request) } else { lose_reply(request) };
        is_lost |= is_merge(request);
        action
    });
    let stream = appended(&warehouse);
    assert!(warehouse.write(&stream, &[stream.version(1, 1, "")]).logs().contains("not visible yet"));
    assert_eq!(warehouse.rows("c", "_id"), ["1"]);
}

#[test]
fn a_rename_is_not_repeated_when_a_later_statement_fails() {
    let (mut warehouse, proxy) = watched();
    let stream = warehouse.collection("c", json!({"_id": "long", "a": "long"})).append();
    warehouse.write(&stream, &[stream.version(1, 1, r#","a":1"#)]);
    warehouse.set(json!({"columns": [{"field": "a", "name": "b"}]}));
    let adds_column = |request: &Request| request.sql().is_some_and(|sql| sql.contains("ADD COLUMN"));
    proxy.set(once(adds_column, Action::FailJob("rateLimitExceeded", "Too many table update operations")));
    warehouse.write(&stream, &[stream.version(2, 1, r#","_ab_extra":{"late":1}"#)]);
    assert_eq!(proxy.take().iter().filter_map(Request::sql).filter(|sql| sql.contains("RENAME")).count(), 1);
    assert_eq!(warehouse.rows("c", "b late"), ["1|NULL", "NULL|1"]);
}

mod full {
    use super::*;

    #[test]
    fn a_large_stream_is_one_upload_that_resumes_in_bounded_memory() {
        let (warehouse, proxy) = behind_proxy(|_| json!({"load_interval_seconds": 3600}));
        let is_second_chunk =
            |it: &Request| it.headers.get("content-range").is_some_and(|it| it.starts_with("bytes 4194304-"));
        proxy.set(once(is_second_chunk, Action::LoseReply));
        let stream = appended(&warehouse);
        let mut running = warehouse.command(&[&stream]).spawn();
        for id in 0..3_000 {
            let noise: String = (0..200).map(|_| uuid::Uuid::new_v4().to_string()).collect();
            let record = stream.version(id, 1, &format!(r#","text":"{noise}{}""#, "x".repeat(100_000)));
            running.stdin().write_all(lines(&[record, stream.state(json!({"at": id}))]).as_bytes()).unwrap();
        }
        #[cfg(target_os = "linux")]
        assert!(running.peak_megabytes() < 256, "{}", running.peak_megabytes());
        assert_eq!(running.finish().succeeded().states().len(), 3_000);

        assert_eq!(warehouse.rows("c", "_id").len(), 3_000);
        let requests = proxy.take();
        let is_raw =
            |job: &serde_json::Value| job["configuration"]["load"]["destinationTable"]["tableId"] == "_airbyte_raw_c";
        let loads = requests.iter().filter_map(Request::job).filter(is_raw);
        assert_eq!(loads.count(), 1);
        assert_eq!(requests.iter().filter(|request| is_second_chunk(request)).count(), 1);
    }
}
