//! Against real servers, which `initdb` and `postgres` on the `PATH` supply:
//! `cargo test --workspace --test postgres -- --include-ignored`

mod connecting;
mod deadlines;
mod queries;
mod restarts;
mod streams;
mod transactions;

use std::time::Duration;

use plainsail::pool::Options;
use plainsail::{Runtime, time};
use plainsail_postgres::Postgres;
use plainsail_test_servers::TestServer;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const MOMENT: Duration = Duration::from_millis(20);
const HANG_LIMIT: Duration = Duration::from_secs(120);

fn run(test: impl FnOnce() -> Result + Send + 'static) {
    let runtime = Runtime::builder().threads(2).build().unwrap();
    runtime.run(move || time::timeout(HANG_LIMIT, test)).unwrap();
}

/// The pool has one connection, so each call meets whatever the last one left behind.
fn with_table(test: fn(&Postgres, &mut TestServer) -> Result) {
    let mut server = TestServer::postgres();
    run(move || {
        let db = pool_of(&server.url(), 1)?;
        db.batch("CREATE TABLE items (id int PRIMARY KEY, name text)")?;
        test(&db, &mut server)
    });
}

fn pool_of(url: &str, max: usize) -> Result<Postgres> {
    let options = Options { max, wait_timeout: HANG_LIMIT, ..Options::default() };
    Ok(Postgres::builder(url).pool(options).connect()?)
}

const INSERT: &str = "INSERT INTO items (id) VALUES ($1)";

fn ids(db: &Postgres) -> Result<Vec<i32>> {
    Ok(db.query("SELECT id FROM items ORDER BY id", &[])?.iter().map(|row| row.get(0)).collect())
}

fn count(db: &Postgres, rows: &str) -> Result<i64> {
    Ok(db.query_one(&format!("SELECT count(*) FROM {rows}"), &[])?.get(0))
}

fn wait_until(mut condition: impl FnMut() -> Result<bool>) -> Result {
    while !condition()? {
        time::sleep(MOMENT)?;
    }
    Ok(())
}
