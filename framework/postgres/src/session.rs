//! One server process's worth of tokio-postgres. The caller polls its own call and the driver's
//! connection in turn, so a query needs no other coroutine and no other thread.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::BytesMut;
use futures_util::future::join_all;
use plainsail::pool::Resource;
use plainsail::{WaitError, block_on, time};
use tokio::io::{AsyncRead, ReadBuf};
use tokio_postgres::config::TargetSessionAttrs;
use tokio_postgres::error::{DbError, SqlState};
use tokio_postgres::types::WrongType;
use tokio_postgres::{AsyncMessage, CancelToken, Client, Notification, Row, Statement};

use crate::error::with_cause;
use crate::statements::Statements;
use crate::target::{Server, Target};
use crate::wire::{AsItIs, Status, Wire};
use crate::{Error, Params, Result};

/// A server ignores a cancel request that comes between statements, so it is repeated this often.
const CANCEL_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) struct Session {
    /// Dropped before the driver.
    client: Client,
    driver: Driver,
    statements: Statements,
    status: Status,
    /// A call was cut short, so replies may be on their way and `status` may be out of date.
    is_unsettled: bool,
    /// Replies may no longer match their requests, so it ends once it has been cancelled.
    is_out_of_step: bool,
    target: Arc<Target>,
    server: Server,
}

struct Driver {
    /// Or why it was lost.
    connection: Result<Box<tokio_postgres::Connection<Wire, Wire>>, String>,
    /// Only a listener's session keeps them.
    notifications: Option<VecDeque<Notification>>,
}

impl Driver {
    fn poll(&mut self, context: &mut Context<'_>) {
        while let Ok(connection) = &mut self.connection
            && let Poll::Ready(message) = connection.poll_message(context)
        {
            match (message, &mut self.notifications) {
                (Some(Ok(AsyncMessage::Notification(notification))), Some(notifications)) => {
                    // The rest stay with the server until the listener has taken this one.
                    notifications.push_back(notification);
                    return context.waker().wake_by_ref();
                }
                (Some(Ok(AsyncMessage::Notice(notice))), _) => log::debug!("{notice}"),
                (Some(Ok(_)), _) => {}
                (Some(Err(error)), _) => self.connection = Err(with_cause(&error)),
                (None, _) => self.connection = Err("it was closed".into()),
            }
        }
    }

    /// The first reason stands.
    fn hang_up(&mut self, reason: &str) {
        if self.connection.is_ok() {
            self.connection = Err(reason.into());
        }
    }

    fn check(&self) -> Result<()> {
        self.connection.as_ref().map(drop).map_err(|reason| Error::Lost(reason.clone()))
    }

    /// Sets `has_begun` once `call` may have sent something.
    fn drive<T>(
        &mut self,
        call: impl Future<Output = Result<T, tokio_postgres::Error>>,
        has_begun: &mut bool,
    ) -> Result<T> {
        self.check()?;
        let mut call = pin!(call);
        let outcome = block_on(poll_fn(|context| {
            if !std::mem::replace(has_begun, true)
                && let Poll::Ready(outcome) = call.as_mut().poll(context)
            {
                return Poll::Ready(outcome);
            }
            self.poll(context);
            call.as_mut().poll(context)
        }))?;
        outcome.or_else(|error| {
            let error = Error::from(error);
            if error.is_fatal() {
                self.hang_up(&error.to_string());
                self.check()?;
            }
            Err(error)
        })
    }
}

impl Session {
    /// Tries each server once. A failure that may pass is preferred to a lasting one.
    pub fn open(target: &Arc<Target>) -> Result<Session> {
        let mut failure = None;
        for (index, server) in target.servers() {
            match time::timeout(target.connect_timeout(), || Session::log_in(target, server)) {
                Ok(session) => {
                    target.settle_on(index);
                    return Ok(session);
                }
                Err(error) => {
                    plainsail::yield_now()?;
                    failure = failure.filter(Session::is_passing).or(Some(error.into()));
                }
            }
        }
        Err(failure.expect("there is a server").into())
    }

    fn log_in(target: &Arc<Target>, server: &Server) -> Result<Session> {
        let wire = target.dial(server)?;
        let status = wire.status();
        let (client, connection) = block_on(target.config().connect_raw(wire, AsItIs))??;
        let mut session = Session {
            client,
            driver: Driver { connection: Ok(Box::new(connection)), notifications: None },
            statements: Statements::default(),
            status,
            is_unsettled: false,
            is_out_of_step: false,
            target: target.clone(),
            server: server.clone(),
        };
        let wanted = match target.config().get_target_session_attrs() {
            TargetSessionAttrs::ReadWrite => "off",
            TargetSessionAttrs::ReadOnly => "on",
            _ => return Ok(session),
        };
        let sql = "SHOW transaction_read_only";
        let rows = session.run(async |client| client.query_typed(sql, &[]).await)?;
        if !rows.iter().any(|row| row.try_get(0).ok() == Some(wanted)) {
            return Err(
                io::Error::other(format!("{server} does not suit target_session_attrs")).into()
            );
        }
        Ok(session)
    }

    /// After a failure it waits for the server to be ready again, unless the caller's time is up.
    pub fn run<T>(
        &mut self,
        call: impl AsyncFnOnce(&Client) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T> {
        let outcome = self.step(call);
        if outcome.is_err() && self.is_unsettled {
            let _ = self.settle();
        }
        outcome
    }

    /// Like `run`, for one part of a longer exchange, in which no other request can be made.
    pub fn step<T>(
        &mut self,
        call: impl AsyncFnOnce(&Client) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T> {
        // It stays set if the call unwinds.
        let was_unsettled = std::mem::replace(&mut self.is_unsettled, true);
        let mut has_begun = false;
        let outcome = self.driver.drive(call(&self.client), &mut has_begun);
        self.is_unsettled = was_unsettled || (has_begun && outcome.is_err());
        outcome
    }

    pub fn batch(&mut self, sql: &str) -> Result<()> {
        self.run(async |client| client.batch_execute(sql).await)
    }

    pub fn pipeline(&mut self, queries: &[(&str, Params<'_>)]) -> Result<Vec<Vec<Row>>> {
        let (mut prepared, mut scratch) = (Vec::with_capacity(queries.len()), BytesMut::new());
        for alike in queries.chunk_by(|one, other| one.0 == other.0) {
            let statement = self.prepare(alike[0].0)?;
            for &(sql, params) in alike {
                // The driver would send all the others. Alone, it sends nothing and says what is wrong.
                if !can_encode(&statement, params, &mut scratch) {
                    let refused = self.run(async |client| client.query(&statement, params).await);
                    refused.inspect_err(|error| _ = self.learn_from(error, sql))?;
                }
                prepared.push((statement.clone(), params));
            }
        }
        let (status, mut failed) = (self.status.clone(), "");
        let outcome = self.run(async |client| {
            status.begin_pipeline(prepared.len());
            let calls = prepared.iter().map(|(statement, params)| client.query(statement, params));
            let outcomes = join_all(calls).await.into_iter().zip(queries);
            outcomes.map(|(rows, query)| rows.inspect_err(|_| failed = query.0)).collect()
        });
        outcome.inspect_err(|error| _ = self.learn_from(error, failed))
    }

    /// Parks until every earlier request has been answered in full.
    pub fn settle(&mut self) -> Result<()> {
        self.step(async |client| client.batch_execute("").await)?;
        self.is_unsettled = false;
        Ok(())
    }

    /// For a caller that is about to leave replies unread.
    pub fn unsettle(&mut self) {
        self.is_unsettled = true;
    }

    pub fn hang_up_after_cancel(&mut self) {
        self.is_out_of_step = true;
    }

    pub fn is_unsettled(&self) -> bool {
        self.is_unsettled && self.driver.connection.is_ok()
    }

    pub fn is_in_transaction(&self) -> bool {
        self.status.is_in_transaction() && self.driver.connection.is_ok()
    }

    pub fn check_open(&self) -> Result<()> {
        self.driver.check()
    }

    pub fn is_transaction_failed(&self) -> bool {
        self.status.is_transaction_failed()
    }

    /// Closes the socket, which rolls back any transaction.
    pub fn abandon(&mut self, reason: &str) {
        self.driver.hang_up(reason);
    }

    pub fn prepare(&mut self, sql: &str) -> Result<Statement> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement);
        }
        let statement = self.run(async |client| client.prepare(sql).await)?;
        self.statements.insert(sql, statement.clone());
        Ok(statement)
    }

    /// Forgets what a change of schema or of server may have outdated. Returns whether `sql` did not
    /// run for that reason alone.
    pub fn learn_from(&mut self, error: &Error, sql: &str) -> bool {
        match error {
            Error::Refused(refusal) if is_outdated(refusal) => {
                self.statements.clear();
                self.client.clear_type_cache();
                return true;
            }
            Error::Refused(refusal)
                if *refusal.code() == SqlState::READ_ONLY_SQL_TRANSACTION
                    && self.target.config().get_target_session_attrs()
                        == TargetSessionAttrs::ReadWrite =>
            {
                self.abandon("its server has become read-only");
            }
            // A parameter's type is fixed when the statement is prepared.
            Error::Driver(error) => {
                self.statements.remove(sql);
                return std::error::Error::source(error)
                    .is_some_and(<dyn std::error::Error>::is::<WrongType>);
            }
            _ if matches!(error.class(), Some("42" | "XX")) => {
                self.statements.remove(sql);
                self.client.clear_type_cache();
            }
            _ => {}
        }
        false
    }

    /// Parks until the server has stopped working on earlier requests.
    pub fn cancel(&mut self) -> Result<()> {
        loop {
            send_cancel_request(&self.target, &self.server, &self.client.cancel_token())?;
            if self.is_out_of_step {
                self.abandon("it was closed after a failed COPY");
                return Ok(());
            }
            match time::timeout(CANCEL_INTERVAL, || self.settle()) {
                Err(Error::Wait(WaitError::TimedOut) | Error::Refused(_)) => {}
                settled => return settled,
            }
        }
    }

    pub fn keep_notifications(&mut self) {
        self.driver.notifications = Some(VecDeque::new());
    }

    pub fn next_notification(&mut self) -> Result<Notification> {
        let driver = &mut self.driver;
        block_on(poll_fn(|context| {
            if driver.notifications.as_ref().is_some_and(VecDeque::is_empty) {
                driver.poll(context);
            }
            match driver.notifications.as_mut().and_then(VecDeque::pop_front) {
                Some(notification) => Poll::Ready(Ok(notification)),
                None => {
                    driver.check().map_or_else(|lost| Poll::Ready(Err(lost)), |()| Poll::Pending)
                }
            }
        }))?
    }
}

/// Whether the server refused a statement for what has changed since it was prepared.
fn is_outdated(refusal: &DbError) -> bool {
    match refusal.routine() {
        Some("RevalidateCachedQuery" | "FetchPreparedStatement") => refusal.where_().is_none(),
        // A parameter's type has been dropped.
        Some("getTypeBinaryInputInfo") => *refusal.code() == SqlState::INTERNAL_ERROR,
        _ => false,
    }
}

fn can_encode(statement: &Statement, params: Params<'_>, scratch: &mut BytesMut) -> bool {
    scratch.clear();
    let types = statement.params();
    params.len() == types.len()
        && params.iter().zip(types).all(|(param, of)| param.to_sql_checked(of, scratch).is_ok())
}

/// The server hangs up once it has signalled the session. Waiting for that keeps the signal from
/// striking a later statement.
fn send_cancel_request(target: &Target, server: &Server, token: &CancelToken) -> Result<()> {
    let mut wire = target.dial(server)?;
    block_on(token.cancel_query_raw(&mut wire, AsItIs))??;
    let _closed = block_on(poll_fn(|context| {
        Pin::new(&mut wire).poll_read(context, &mut ReadBuf::new(&mut [0]))
    }))?;
    Ok(())
}

impl Resource for Session {
    fn is_reusable(&self) -> bool {
        self.driver.connection.is_ok()
            && !self.is_unsettled
            && !self.status.is_in_transaction()
            && !self.status.has_lost_statements()
    }

    fn seems_open(&mut self) -> bool {
        self.driver.poll(&mut Context::from_waker(Waker::noop()));
        self.driver.connection.is_ok()
    }

    fn check(&mut self) -> io::Result<()> {
        Ok(self.settle()?)
    }

    fn is_passing(failure: &io::Error) -> bool {
        match failure.get_ref().and_then(|inner| inner.downcast_ref::<Error>()) {
            // A broken connection, too many clients, or a server that is starting or stopping.
            Some(error @ Error::Refused(_)) => matches!(error.class(), Some("08" | "53" | "57")),
            Some(Error::Driver(error)) => {
                let cause = std::error::Error::source(error);
                cause.and_then(|cause| cause.downcast_ref()).is_some_and(plainsail::pool::is_outage)
            }
            _ => plainsail::pool::is_outage(failure),
        }
    }
}

impl Drop for Driver {
    /// With its client gone it says goodbye, if that needs no wait. Otherwise the server would log a
    /// lost connection.
    fn drop(&mut self) {
        self.poll(&mut Context::from_waker(Waker::noop()));
    }
}
