//! What a call can fail with.

use std::error::Error as _;
use std::io;

use plainsail::WaitError;
use plainsail::http::{self, IntoResponse, Response};
use tokio_postgres::error::{DbError, Severity, SqlState};

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. None of its calls park.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server refused the statement, or the login.
    #[error("PostgreSQL says {0} ({code})", code = .0.code().code())]
    Refused(Box<DbError>),
    /// There was no connection to be had, or a reader or writer of the caller's failed.
    #[error("{0}")]
    Io(#[source] io::Error),
    /// The connection ended. A statement that was on its way may have run; an open transaction is
    /// rolled back, unless that statement was its commit.
    #[error("the connection to PostgreSQL was lost: {0}")]
    Lost(String),
    /// The caller timed out or was cancelled. The statement is cancelled too, but may have run.
    #[error("the query was given up: {0}")]
    Wait(#[from] WaitError),
    /// The statement gave this many rows, which is not what the call allows.
    #[error("the query gave {0} rows, and one was expected")]
    RowCount(usize),
    /// A transaction's closure returned `Ok` after a statement had failed. Nothing was committed.
    #[error("the transaction was rolled back, because one of its statements had failed")]
    RolledBack,
    /// A call on the pool left a transaction open, which was rolled back.
    #[error("BEGIN needs its COMMIT in the same call; use `transaction`, or hold a `connection`")]
    LeftOpen,
    /// A statement in a transaction's closure ended the transaction. Nothing has run since.
    #[error("a COMMIT or ROLLBACK within the closure of `transaction` has ended it too early")]
    EndedEarly,
    /// The URL cannot be used. The text repeats no part of a password.
    #[error("bad PostgreSQL URL: {0}")]
    Url(String),
    /// The driver's own complaint, such as a parameter of the wrong type.
    #[error("{}", with_cause(.0))]
    Driver(tokio_postgres::Error),
}

pub(crate) fn with_cause(error: &tokio_postgres::Error) -> String {
    error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"))
}

impl Error {
    /// The server's SQLSTATE, if it refused.
    pub fn code(&self) -> Option<&SqlState> {
        if let Error::Refused(refusal) = self { Some(refusal.code()) } else { None }
    }

    /// Whether a unique index or a primary key already holds the value.
    pub fn is_unique_violation(&self) -> bool {
        self.code() == Some(&SqlState::UNIQUE_VIOLATION)
    }

    /// Whether the transaction lost a race or a deadlock, and is worth running again.
    pub fn is_conflict(&self) -> bool {
        let conflicts = [SqlState::T_R_SERIALIZATION_FAILURE, SqlState::T_R_DEADLOCK_DETECTED];
        self.code().is_some_and(|code| conflicts.contains(code))
    }

    /// Whether the server hangs up after this.
    pub(crate) fn is_fatal(&self) -> bool {
        let Error::Refused(refusal) = self else { return matches!(self, Error::Lost(_)) };
        matches!(refusal.parsed_severity(), Some(Severity::Fatal | Severity::Panic))
    }

    /// The first two characters of the SQLSTATE.
    pub(crate) fn class(&self) -> Option<&str> {
        self.code()?.code().get(..2)
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Error {
        match error.as_db_error() {
            Some(refusal) => Error::Refused(Box::new(refusal.clone())),
            None if error.is_closed() => Error::Lost("the server closed it".into()),
            None => Error::Driver(error),
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        error.downcast().unwrap_or_else(Error::Io)
    }
}

/// A 504 if the deadline passed, and otherwise a 500 whose cause is only logged.
impl IntoResponse for Error {
    fn into_response(self) -> Response {
        http::Error::from(self).into_response()
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> io::Error {
        match error {
            Error::Io(error) => error,
            Error::Wait(WaitError::TimedOut) => io::Error::new(io::ErrorKind::TimedOut, error),
            _ => io::Error::other(error),
        }
    }
}
