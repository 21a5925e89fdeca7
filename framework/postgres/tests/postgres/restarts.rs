//! A server that stops, crashes and comes back under load.

use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};

use plainsail::{blocking, time};
use plainsail_postgres::{Connection, Error};

use crate::{INSERT, MOMENT, Result, ids, pool_of, wait_until, with_table};

#[test]
#[ignore = "needs PostgreSQL"]
fn under_load_only_calls_in_flight_fail_and_no_commit_is_lost_or_torn() {
    with_table(|_, server| {
        let db = pool_of(&server.url(), 4)?;
        let (next, is_over) = (AtomicI32::new(1), AtomicBool::new(false));
        let write = || {
            let (mut committed, mut failures) = (Vec::new(), 0);
            while !is_over.load(SeqCst) {
                let id = next.fetch_add(1, SeqCst);
                let pair = |tx: &mut Connection| {
                    tx.execute(INSERT, &[&id]).and(tx.execute(INSERT, &[&-id]))
                };
                match db.transaction(pair) {
                    Ok(_) => committed.push(id),
                    Err(Error::Lost(_)) => failures += 1,
                    Err(other) => panic!("{other}"),
                }
            }
            (committed, failures)
        };
        let results = plainsail::scope(|scope| {
            let writers: Vec<_> = (0..16).map(|_| scope.spawn(write)).collect();
            for round in 0..5 {
                let goal = next.load(SeqCst) + 100;
                wait_until(|| Ok(next.load(SeqCst) > goal))?;
                match round {
                    0 | 2 => blocking(|| server.restart())?,
                    1 | 3 => blocking(|| (server.kill(), server.start()).0)?,
                    _ => is_over.store(true, SeqCst),
                }
            }
            writers.into_iter().map(|writer| Ok(writer?.join()?)).collect::<Result<Vec<_>>>()
        })?;
        let stored = ids(&db)?;
        let has = |id: &i32| stored.binary_search(id).is_ok();
        assert!(stored.iter().all(|id| has(&-id)), "a transaction was torn");
        assert!(results.iter().flat_map(|result| &result.0).all(has), "a commit was lost");
        let failures: usize = results.iter().map(|result| result.1).sum();
        assert!((1..=4 * 4 * 3).contains(&failures), "{failures} calls failed");
        Ok(())
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_idle_pool_never_notices_a_restart_and_an_outage_is_named() {
    with_table(|db, server| {
        blocking(|| server.restart())?;
        db.execute(INSERT, &[&1])?;
        blocking(|| server.stop())?;
        let down = time::timeout(25 * MOMENT, || ids(db)).unwrap_err().to_string();
        assert!(down.contains("refused") && !down.contains("secret"), "{down}");
        blocking(|| server.start())?;
        assert_eq!(ids(db)?, [1]);
        Ok(())
    });
}
