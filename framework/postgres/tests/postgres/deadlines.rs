//! A caller that gives up stops the server's work, and leaves a connection fit for use.

use std::io;
use std::time::Duration;

use plainsail::http::{self, StatusCode};
use plainsail::{WaitError, time};
use plainsail_postgres::{Error, Postgres};
use plainsail_test_servers::TestServer;

use crate::{INSERT, MOMENT, Result, count, ids, pool_of, run, wait_until, with_table};

const SLEEP: &str = "SELECT pg_sleep(600)";
const SOON: Duration = Duration::from_millis(300);

fn sleepers(watcher: &Postgres) -> Result<i64> {
    count(watcher, "pg_stat_activity WHERE wait_event = 'PgSleep'")
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_deadline_cancels_the_statement_and_keeps_the_connection() {
    with_table(|db, server| {
        let watcher = pool_of(&server.url(), 1)?;
        let late = time::timeout(SOON, || db.query(SLEEP, &[])).unwrap_err();
        assert_eq!(http::Error::from(late).status(), StatusCode::GATEWAY_TIMEOUT);
        assert_eq!((ids(db)?, sleepers(&watcher)?), (vec![], 0));

        let late = time::timeout(SOON, || db.pipeline([(SLEEP, []); 3])).unwrap_err();
        assert_eq!(WaitError::of(&io::Error::from(late)), Some(WaitError::TimedOut));
        assert_eq!((ids(db)?, sleepers(&watcher)?), (vec![], 0));

        let mut held = db.connection()?;
        assert!(time::timeout(SOON, || held.query(SLEEP, &[])).is_err());
        wait_until(|| Ok(sleepers(&watcher)? == 0))?;
        held.execute(INSERT, &[&1])?;
        assert_eq!(db.stats().opened, 1);
        Ok(())
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_transaction_that_runs_out_of_time_commits_nothing() {
    with_table(|db, _| {
        let slow = |tx: &mut plainsail_postgres::Connection| {
            tx.execute(INSERT, &[&1])?;
            tx.query(SLEEP, &[])
        };
        assert!(matches!(time::timeout(SOON, || db.transaction(slow)), Err(Error::Wait(_))));
        let mut held = db.connection()?;
        assert!(time::timeout(SOON, || held.transaction(slow)).is_err());
        held.transaction(|tx| {
            assert!(time::timeout(SOON, || tx.transaction(slow)).is_err());
            tx.execute(INSERT, &[&2])
        })?;
        drop(held);
        assert_eq!(ids(db)?, [2]);
        Ok(())
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn no_cancellation_strikes_a_later_caller() {
    with_table(|_, server| {
        let db = pool_of(&server.url(), 2)?;
        let sql = "SELECT $1::int, pg_sleep(0.002)";
        for number in 0..150 {
            let patience = MOMENT * (number as u32 % 25) / 100;
            let insert = |tx: &mut plainsail_postgres::Connection| {
                tx.execute(INSERT, &[&number]).and_then(|_| tx.query(sql, &[&-1]))
            };
            let committed = time::timeout(patience, || db.transaction(insert)).is_ok();
            assert_eq!(db.query_one(sql, &[&number])?.get::<_, i32>(0), number);
            assert!(!committed || ids(&db)?.contains(&number));
        }
        wait_until(|| Ok(count(&db, "pg_stat_activity WHERE state LIKE 'idle in%'")? == 0))
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_statement_does_not_outlive_its_runtime() {
    let server = TestServer::postgres();
    let (url, again) = (server.url(), server.url());
    run(move || {
        let (db, watcher) = (pool_of(&url, 1)?, pool_of(&url, 1)?);
        plainsail::spawn(move || db.query(SLEEP, &[]).is_ok())?;
        wait_until(|| Ok(sleepers(&watcher)? == 1))
    });
    run(move || {
        assert_eq!(sleepers(&pool_of(&again, 1)?)?, 0);
        Ok(())
    });
}
