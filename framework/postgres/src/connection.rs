//! A connection on loan from the pool: its queries, and putting it in order after one is cut short.

use std::time::Duration;
use std::{fmt, mem, thread};

use plainsail::pool::Lease;
use plainsail::{Builder, JoinHandle, shield, sync, time};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Row, Statement};

use crate::session::Session;
use crate::transaction::control;
use crate::{Error, Result};

/// How long the server has to cancel a statement, or to roll back, before the socket is closed.
const CLEAN_UP_TIMEOUT: Duration = Duration::from_secs(3);

/// The values of a statement's `$1`, `$2` and so on, such as `&[&id, &"teapot"]`.
pub type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

/// One session with the server. Its calls park. Dropping it rolls back any open transaction, and
/// returns it to the pool with its settings, temporary tables and advisory locks.
pub struct Connection {
    state: State,
    /// Undoes a transaction or savepoint that was left unfinished. It runs before anything else.
    pub(crate) owed_rollback: Option<String>,
    pub(crate) savepoints_made: u64,
    /// That of `transaction`, whose statements must not run outside one.
    pub(crate) is_in_closure: bool,
}

enum State {
    Ready(Lease<Session>),
    /// Another coroutine has the session while it cancels a statement.
    Cancelling(JoinHandle<Option<Lease<Session>>>),
    Gone,
}

impl Connection {
    pub(crate) fn new(session: Lease<Session>) -> Connection {
        let state = State::Ready(session);
        Connection { state, owed_rollback: None, savepoints_made: 0, is_in_closure: false }
    }

    /// Runs one statement and returns its rows. It is prepared the first time that this
    /// connection sees its text.
    pub fn query(&mut self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        self.prepared(sql, async |client, statement| client.query(statement, params).await)
    }

    /// Like [`query`](Self::query), and fails unless there is exactly one row.
    pub fn query_one(&mut self, sql: &str, params: Params<'_>) -> Result<Row> {
        self.query_opt(sql, params)?.ok_or(Error::RowCount(0))
    }

    /// Like [`query`](Self::query), and fails if there is more than one row.
    pub fn query_opt(&mut self, sql: &str, params: Params<'_>) -> Result<Option<Row>> {
        let mut rows = self.query(sql, params)?;
        if rows.len() > 1 { Err(Error::RowCount(rows.len())) } else { Ok(rows.pop()) }
    }

    /// Like [`query`](Self::query), and returns how many rows it changed.
    pub fn execute(&mut self, sql: &str, params: Params<'_>) -> Result<u64> {
        self.prepared(sql, async |client, statement| client.execute(statement, params).await)
    }

    /// Runs statements that are separated by semicolons and have no parameters, such as a schema.
    pub fn batch(&mut self, sql: &str) -> Result<()> {
        self.with_session(|session| session.batch(sql))
    }

    /// Sends all the queries at once, so that they take one round trip, and returns the rows of each.
    /// They run in order, and as one transaction: if one fails, none has any effect.
    pub fn pipeline<'a, P: AsRef<[&'a (dyn ToSql + Sync)]>>(
        &mut self,
        queries: impl IntoIterator<Item = (&'a str, P)>,
    ) -> Result<Vec<Vec<Row>>> {
        let queries: Vec<_> = queries.into_iter().collect();
        let queries: Vec<_> = queries.iter().map(|(sql, params)| (*sql, params.as_ref())).collect();
        self.with_session(|session| session.pipeline(&queries))
    }

    /// Runs any calls of the driver, for what the other methods lack. It costs one more round trip.
    pub fn with_client<T>(
        &mut self,
        calls: impl AsyncFnOnce(&Client) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T> {
        self.with_session(|session| {
            let value = session.run(calls)?;
            // `calls` may have left replies unread.
            session.unsettle();
            session.settle().map(|()| value)
        })
    }

    pub(crate) fn prepared<T>(
        &mut self,
        sql: &str,
        call: impl AsyncFn(&Client, &Statement) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T> {
        self.with_session(|session| {
            let mut may_repeat = !session.is_in_transaction();
            loop {
                let statement = session.prepare(sql)?;
                match session.run(async |client| call(client, &statement).await) {
                    Err(error) if session.learn_from(&error, sql) && mem::take(&mut may_repeat) => {
                    }
                    outcome => return outcome,
                }
            }
        })
    }

    /// Runs `work` on a session that has nothing left over from earlier calls.
    pub(crate) fn with_session<T, E: From<Error>>(
        &mut self,
        work: impl FnOnce(&mut Session) -> Result<T, E>,
    ) -> Result<T, E> {
        let outcome = self.put_in_order().map_err(E::from).and_then(work);
        self.cancel_if_unsettled();
        outcome
    }

    fn put_in_order(&mut self) -> Result<&mut Session> {
        self.cancel_if_unsettled();
        if let State::Cancelling(cancelling) = &self.state {
            cancelling.wait()?;
            if let State::Cancelling(done) = mem::replace(&mut self.state, State::Gone)
                && let Ok(Some(session)) = shield(|| done.join())
            {
                self.state = State::Ready(session);
            }
        }
        let State::Ready(session) = &mut self.state else {
            return Err(Error::Lost("it was closed to cancel a statement".into()));
        };
        if let Some(rollback) = &self.owed_rollback {
            if session.is_in_transaction() {
                let undone = control(session, rollback);
                // A refusal leaves the transaction failed, so that it can never commit.
                if !matches!(undone, Err(Error::Refused(_))) {
                    undone?;
                }
            }
            self.owed_rollback = None;
        }
        if self.is_in_closure && !session.is_in_transaction() {
            session.check_open()?;
            return Err(Error::EndedEarly);
        }
        Ok(session)
    }

    fn cancel_if_unsettled(&mut self) {
        if matches!(&self.state, State::Ready(session) if session.is_unsettled())
            && let State::Ready(session) = mem::replace(&mut self.state, State::Gone)
        {
            self.state = start_cancelling(session);
        }
    }
}

fn start_cancelling(session: Lease<Session>) -> State {
    let cancel = |mut session: Lease<Session>| {
        if let Err(error) = clean_up(|| session.cancel()) {
            log::warn!("cannot cancel a statement: {error}");
            session.abandon("a statement could not be cancelled");
        }
        session
    };
    let (hand_over, handed) = sync::channel(1);
    match background().spawn(move || shield(|| handed.recv()).ok().map(cancel)) {
        Ok(cancelling) => {
            let _ = hand_over.try_send(session);
            State::Cancelling(cancelling)
        }
        // There is no runtime, or it is stopping. The statement must not outlive the program.
        Err(_) => State::Ready(cancel(session)),
    }
}

fn background() -> Builder {
    Builder::new().name("postgres clean-up").without_deadline()
}

pub(crate) fn clean_up<T>(work: impl FnOnce() -> T) -> T {
    shield(|| time::timeout(CLEAN_UP_TIMEOUT, work))
}

impl Drop for Connection {
    /// The pool closes a session that comes back in a transaction. Rolling back saves it.
    fn drop(&mut self) {
        let is_clean = match &self.state {
            State::Ready(session) => !session.is_in_transaction(),
            State::Cancelling(_) => false,
            State::Gone => true,
        };
        if is_clean || thread::panicking() {
            return;
        }
        let state = mem::replace(&mut self.state, State::Gone);
        let _ = background().spawn(move || {
            let session = match state {
                State::Ready(session) => Some(session),
                State::Cancelling(cancelling) => shield(|| cancelling.join()).ok().flatten(),
                State::Gone => None,
            };
            let open = session.filter(|session| session.is_in_transaction());
            open.map(|mut session| time::timeout(CLEAN_UP_TIMEOUT, || session.batch("ROLLBACK")))
        });
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Connection").finish_non_exhaustive()
    }
}
