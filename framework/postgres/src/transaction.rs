//! Transactions as closures. One inside another is a savepoint.

use crate::{Connection, Error, Result};

/// A transaction or savepoint that has begun. However it is left, it is undone unless it was ended.
struct Open<'a> {
    connection: &'a mut Connection,
    rollback: Option<String>,
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        if let Some(rollback) = self.rollback.take() {
            self.connection.owed_rollback = Some(rollback);
        }
    }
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

    fn run_and_commit<T, E: From<Error>>(
        &mut self,
        work: impl FnOnce(&mut Connection) -> Result<T, E>,
    ) -> Result<T, E> {
        let is_nested =
            self.with_session(|session| Result::<_>::Ok(session.is_in_transaction()))?;
        let mut open = Open { connection: self, rollback: None };
        let commit = if is_nested {
            // Each has a name of its own, so that a late rollback cannot find the wrong one.
            open.connection.savepoints_made += 1;
            let name = format!("plainsail_{}", open.connection.savepoints_made);
            open.connection.batch(&format!("SAVEPOINT {name}"))?;
            open.rollback = Some(format!("ROLLBACK TO {name}; RELEASE {name}"));
            format!("RELEASE {name}")
        } else {
            open.rollback = Some("ROLLBACK".into());
            open.connection.batch("BEGIN")?;
            "COMMIT".into()
        };
        let value = work(open.connection)?;
        // The server answers the COMMIT of a failed transaction with a rollback, and no error.
        open.connection.with_session(|session| match session.is_transaction_failed() {
            true => Err(Error::RolledBack),
            false => session.batch(&commit),
        })?;
        open.rollback = None;
        Ok(value)
    }
}
