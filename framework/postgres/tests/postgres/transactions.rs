//! What is committed, and what never is.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use plainsail::time;
use plainsail_postgres::{Connection, Error};

use crate::{INSERT, Result, ids, pool_of, with_table};

#[test]
#[ignore = "needs PostgreSQL"]
fn only_a_closure_that_succeeds_commits() {
    with_table(|db, _| {
        assert_eq!(db.transaction(|tx| tx.execute(INSERT, &[&1]))?, 1);
        let refused = db.transaction(|tx| -> Result {
            tx.execute(INSERT, &[&2])?;
            Err("out of stock".into())
        });
        assert_eq!(refused.unwrap_err().to_string(), "out of stock");

        let swallowed = db.transaction(|tx| {
            tx.execute(INSERT, &[&3])?;
            let _ = tx.execute(INSERT, &[&1]);
            Ok(())
        });
        assert!(matches!(swallowed, Err(Error::RolledBack)));

        db.batch("CREATE TABLE late (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)")?;
        let at_commit = db.transaction(|tx| tx.batch("INSERT INTO late VALUES (1), (1)"));
        assert!(at_commit.unwrap_err().is_unique_violation());
        assert_eq!((ids(db)?, db.stats().opened), (vec![1], 1));
        Ok(())
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_panic_rolls_back_even_if_the_connection_is_used_again() {
    with_table(|db, _| {
        let fail = |tx: &mut Connection| -> Result {
            tx.execute(INSERT, &[&1])?;
            resume_unwind(Box::new(()))
        };
        assert!(catch_unwind(AssertUnwindSafe(|| db.transaction(fail))).is_err());
        let mut held = db.connection()?;
        assert!(catch_unwind(AssertUnwindSafe(|| held.transaction(fail))).is_err());
        held.execute(INSERT, &[&2])?;
        drop(held);
        assert_eq!(ids(db)?, [2]);
        Ok(())
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_inner_transaction_fails_alone() {
    with_table(|db, _| {
        db.transaction(|tx| {
            tx.execute(INSERT, &[&1])?;
            let inner = tx.transaction(|tx| {
                tx.transaction(|tx| tx.execute(INSERT, &[&2]))?;
                tx.execute(INSERT, &[&1])
            });
            assert!(inner.unwrap_err().is_unique_violation());
            tx.transaction(|tx| tx.execute(INSERT, &[&3]))
        })?;
        assert_eq!(ids(db)?, [1, 3]);
        Ok(())
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_inner_transaction_that_times_out_at_any_moment_fails_alone() {
    with_table(|db, _| {
        let mut kept = Vec::new();
        db.transaction(|tx| {
            for id in 0..150 {
                let limit = Duration::from_micros(10 * id as u64);
                let inner = || tx.transaction(|tx| tx.execute(INSERT, &[&id]));
                match time::timeout(limit, inner) {
                    Ok(_) => kept.push(id),
                    Err(Error::Wait(_)) => {}
                    Err(error) => return Err(error),
                }
            }
            Ok(())
        })?;
        assert_eq!(ids(db)?, kept);
        Ok(())
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_transaction_that_is_left_open_never_reaches_the_next_caller() {
    with_table(|db, _| {
        assert!(matches!(db.batch("BEGIN; INSERT INTO items VALUES (1)"), Err(Error::LeftOpen)));
        assert!(db.batch("BEGIN; INSERT INTO items VALUES (2); SELECT 1/0; COMMIT").is_err());
        db.connection()?.batch("BEGIN; INSERT INTO items VALUES (3)")?;
        db.batch("BEGIN; INSERT INTO items VALUES (4); COMMIT")?;
        assert_eq!((ids(db)?, db.stats().opened), (vec![4], 1));
        Ok(())
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn nothing_more_runs_in_a_closure_that_has_ended_its_transaction() {
    with_table(|db, _| {
        let mut held = db.connection()?;
        for (id, end) in [(1, "COMMIT"), (2, "ROLLBACK")] {
            let outcome = held.transaction(|tx| {
                tx.execute(INSERT, &[&id])?;
                tx.batch(end)?;
                assert!(matches!(tx.execute(INSERT, &[&3]), Err(Error::EndedEarly)));
                Ok(())
            });
            assert!(matches!(outcome, Err(Error::EndedEarly)));
        }
        held.execute(INSERT, &[&4])?;
        drop(held);
        assert_eq!(ids(db)?, [1, 4]);
        Ok(())
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_lost_race_is_a_conflict() {
    with_table(|db, server| {
        db.execute(INSERT, &[&1])?;
        let (other, rename) = (pool_of(&server.url(), 1)?, "UPDATE items SET name = 'x'");
        let lost = db.transaction(|tx| {
            tx.batch("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; SELECT * FROM items")?;
            other.batch(rename)?;
            tx.batch(rename)
        });
        assert!(lost.unwrap_err().is_conflict());
        Ok(())
    });
}
