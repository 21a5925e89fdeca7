//! Why an operation failed, and what a client is told.

use std::io;
use std::io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};

use plainsail::WaitError;
use plainsail::http::{self, StatusCode};

use crate::id::Id;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no object {0}; it may have expired")]
    NoSuchObject(Id),
    #[error("object {0} may be in the spool of another server; try again later")]
    MaybeSpooled(Id),
    #[error("object {0} is locked; unlock it first")]
    Locked(Id),
    #[error("the id {0} belongs to an object with other content or another description")]
    Differs(Id),
    #[error("an object may have at most {0} bytes")]
    TooLarge(u64),
    #[error("the back end is unreachable and the spool is full; try again later")]
    SpoolFull,
    #[error("this server has no ids until it reaches its back end; try again later")]
    NoIds,
    #[error("the back end is unreachable: {cause}")]
    Unreachable {
        cause: String,
        /// A write was sent, and has taken effect or may yet do so.
        is_in_doubt: bool,
    },
    /// Another server got in the way.
    #[error("{0}; try again")]
    Contended(String),
    #[error("{0} is damaged")]
    Damaged(String),
    #[error(
        "the spool holds objects that are bound for another database, the one that was at {0}; give \
         that as --backend, or copy them with `migrate --from` this data folder and use a new one"
    )]
    WrongDatabase(String),
    #[error("{0}")]
    Backend(String),
    #[error("{0}")]
    Refused(http::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Wait(#[from] WaitError),
}

impl From<http::Error> for Error {
    fn from(refusal: http::Error) -> Error {
        Error::Refused(refusal)
    }
}

impl Error {
    /// For a call that has written nothing.
    pub fn unreachable(cause: String) -> Error {
        Error::Unreachable { cause, is_in_doubt: false }
    }

    /// The same error, of a call that had sent a write by then.
    pub fn after_a_write(self) -> Error {
        match self {
            Error::Unreachable { cause, .. } => Error::Unreachable { cause, is_in_doubt: true },
            error => error,
        }
    }

    /// Whether it would fail any other object too.
    pub fn ends_all_work(&self) -> bool {
        matches!(self, Error::Unreachable { .. } | Error::Wait(_))
    }

    pub fn is_disk_full(&self) -> bool {
        matches!(self, Error::Io(error) if matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge))
    }

    /// Whether another copy of the object might do.
    pub fn is_unreadable_copy(&self) -> bool {
        matches!(self, Error::Damaged(_) | Error::Io(_))
    }

    pub fn into_refusal(self) -> http::Error {
        let unavailable = StatusCode::SERVICE_UNAVAILABLE;
        let (status, code) = match self {
            Error::NoSuchObject(_) => (StatusCode::NOT_FOUND, "no_such_object"),
            Error::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "body_too_large"),
            Error::SpoolFull => (unavailable, "spool_full"),
            Error::Locked(_) => (StatusCode::CONFLICT, "locked"),
            Error::MaybeSpooled(_) => (unavailable, "not_yet_available"),
            Error::NoIds => (unavailable, "backend_unreachable"),
            Error::Contended(_) => (unavailable, "contended"),
            Error::Unreachable { .. } => {
                // The cause names hosts, which are not the client's business.
                let message = "the back end is unreachable; try again later";
                return http::Error::new(unavailable, "backend_unreachable", message);
            }
            Error::Damaged(_) => {
                log::error!("{self}");
                (StatusCode::INTERNAL_SERVER_ERROR, "damaged")
            }
            Error::Differs(_) | Error::Backend(_) | Error::WrongDatabase(_) => {
                return http::Error::internal(self);
            }
            Error::Refused(refusal) => return refusal,
            Error::Io(_) if self.is_disk_full() => {
                log::error!("{self}");
                let message = "the server's disk is full; try again later";
                return http::Error::new(StatusCode::INSUFFICIENT_STORAGE, "disk_full", message);
            }
            Error::Io(error) => return error.into(),
            Error::Wait(error) => return error.into(),
        };
        http::Error::new(status, code, self.to_string())
    }
}
