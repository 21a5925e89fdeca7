//! Transactions as closures. One inside another is a savepoint.

use crate::connection::clean_up;
use crate::session::Session;
use crate::{Connection, Error, Result};

/// A transaction or savepoint that has begun. However it is left, it is undone unless it was ended.
struct Open<'a> {
    connection: &'a mut Connection,
    rollback: Option<String>,
    was_in_closure: bool,
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.connection.is_in_closure = self.was_in_closure;
        if let Some(rollback) = self.rollback.take() {
            self.connection.owed_rollback = Some(rollback);
        }
    }
}

/// Runs a statement that ends a transaction, or that concerns a savepoint. The server answers a savepoint's
/// at once, and they are not cut short: a cancel or a repeat of one would fail the whole transaction.
pub(crate) fn control(session: &mut Session, sql: &str) -> Result<()> {
    if matches!(sql, "COMMIT" | "ROLLBACK") {
        return session.batch(sql);
    }
    plainsail::yield_now()?;
    clean_up(|| session.batch(sql))
}

impl Connection {
    /// Runs `work` in a transaction, and commits if it returns `Ok`. An error, a panic or a deadline
    /// rolls back. Within a transaction it is a savepoint, so the outer one survives its failure.
    ///
    /// For another isolation level, start `work` with `SET TRANSACTION`.
    pub fn transaction<T, E: From<Error>>(
        &mut self,
        work: impl FnOnce(&mut Connection) -> Result<T, E>,
    ) -> Result<T, E> {
        let outcome = self.run_and_commit(work);
        if outcome.is_err() {
            // If there is no time left for the rollback, it stays owed.
            let _ = self.with_session(|_| Result::<()>::Ok(()));
        }
        outcome
    }

    pub(crate) fn is_in_transaction(&mut self) -> Result<bool> {
        self.with_session(|session| Ok(session.is_in_transaction()))
    }

    fn run_and_commit<T, E: From<Error>>(
        &mut self,
        work: impl FnOnce(&mut Connection) -> Result<T, E>,
    ) -> Result<T, E> {
        let is_nested = self.is_in_transaction()?;
        let mut open =
            Open { was_in_closure: self.is_in_closure, connection: self, rollback: None };
        let commit = if is_nested {
            // Each has a name of its own, so that a late rollback cannot find the wrong one.
            open.connection.savepoints_made += 1;
            let name = format!("plainsail_{}", open.connection.savepoints_made);
            let begin = format!("SAVEPOINT {name}");
            open.connection.with_session(|session| control(session, &begin))?;
            open.rollback = Some(format!("ROLLBACK TO {name}; RELEASE {name}"));
            format!("RELEASE {name}")
        } else {
            open.rollback = Some("ROLLBACK".into());
            open.connection.batch("BEGIN")?;
            "COMMIT".into()
        };
        open.connection.is_in_closure = true;
        let value = work(open.connection)?;
        // The server answers the COMMIT of a failed transaction with a rollback, and no error.
        open.connection.with_session(|session| match session.is_transaction_failed() {
            true => Err(Error::RolledBack),
            false => control(session, &commit),
        })?;
        open.rollback = None;
        Ok(value)
    }
}
