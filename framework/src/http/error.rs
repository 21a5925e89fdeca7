//! The error that handlers and controllers return, and that clients get back.

use std::borrow::Cow;
use std::error::Error as StdError;
use std::ops::Deref;
use std::sync::Arc;
use std::{fmt, io, iter};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{IntoResponse, Json, Response, StatusCode, own_errors};
use crate::WaitError;
use crate::rpc::CallError;

/// What handlers and controllers return.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A refusal, sent as a status and `{"error": {"code": ..., "message": ...}}`. None of its calls park.
///
/// `?` turns any other `Send + Sync` error, boxed or not, into a 500 that tells the client nothing, or
/// into a 504 if the deadline has passed. So that this works, it is not itself a `std::error::Error`,
/// though it derefs to one. The causes of a 500 are logged if it becomes the answer, and not if you
/// handle it.
///
/// To give an error type of your own its status, use [`answer_error!`](crate::answer_error), and for
/// another crate's, [`Router::map_error`](super::Router::map_error). Rust allows no `From<YourError>` for
/// this type beside the conversion above, unless yours is no `std::error::Error`.
#[derive(Clone)]
pub struct Error(Box<Outer>);

/// What an [`Error`] is among std's errors. `#[error(transparent)]` hides it and keeps its source, so
/// the substance is one level further down.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
struct Outer(#[source] Inner);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Inner {
    #[serde(skip)]
    status: StatusCode,
    code: Cow<'static, str>,
    message: String,
    #[serde(flatten)]
    details: Map<String, Value>,
    #[serde(skip)]
    cause: Option<Arc<dyn StdError + Send + Sync>>,
    /// The type of `cause`, if it has an answer of its own that `?` could not use.
    #[serde(skip)]
    ignored_type: Option<&'static str>,
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    error: T,
}

impl Error {
    fn of(inner: Inner) -> Error {
        Error(Box::new(Outer(inner)))
    }

    /// `code` is for programs, such as `no_such_queue`. `message` names the value at fault and the way
    /// out.
    pub fn new(
        status: StatusCode,
        code: impl Into<Cow<'static, str>>,
        message: impl Into<String>,
    ) -> Error {
        Error::of(Inner {
            status,
            code: code.into(),
            message: message.into(),
            details: Map::new(),
            cause: None,
            ignored_type: None,
        })
    }

    /// A 400 with the code `bad_request`.
    pub fn bad_request(message: impl Into<String>) -> Error {
        Error::new(StatusCode::BAD_REQUEST, "bad_request", message)
    }

    /// A 404 with the code `not_found`.
    pub fn not_found(message: impl Into<String>) -> Error {
        Error::new(StatusCode::NOT_FOUND, "not_found", message)
    }

    /// A 409 with the code `conflict`.
    pub fn conflict(message: impl Into<String>) -> Error {
        Error::new(StatusCode::CONFLICT, "conflict", message)
    }

    /// A 401 with the code `unauthorized`.
    pub fn unauthorized(message: impl Into<String>) -> Error {
        Error::new(StatusCode::UNAUTHORIZED, "unauthorized", message)
    }

    /// A 500. `cause` goes to the log, and not to the client.
    pub fn internal(cause: impl fmt::Display) -> Error {
        let mut error = Error::unexpected();
        error.0.0.cause = Some(Arc::new(io::Error::other(cause.to_string())));
        error
    }

    /// What `?` would make of an error that is not `Send + Sync`, such as a `Box<dyn std::error::Error>`:
    /// `.map_err(Error::from_local)?`. Of its causes only the text is kept.
    pub fn from_local(error: impl Into<Box<dyn StdError>>) -> Error {
        let error = error.into();
        let text = joined(chain(&*error));
        let mut refusal = answer_to(&*error);
        refusal.0.0.cause.get_or_insert_with(|| Arc::new(io::Error::other(text)));
        refusal
    }

    /// Adds a field beside `code` and `message`.
    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Error {
        self.0.0.details.insert(name.into(), value.into());
        self
    }

    /// The HTTP status.
    pub fn status(&self) -> StatusCode {
        self.0.0.status
    }

    /// The code for programs.
    pub fn code(&self) -> &str {
        &self.0.0.code
    }

    /// The message for people.
    pub fn message(&self) -> &str {
        &self.0.0.message
    }

    /// A field that [`with`](Self::with) added.
    pub fn detail(&self, name: &str) -> Option<&Value> {
        self.0.0.details.get(name)
    }

    /// The first error of type `E` among those that `?` made this one from.
    pub fn cause<E: StdError + 'static>(&self) -> Option<&E> {
        self.causes().find_map(<dyn StdError>::downcast_ref)
    }

    pub(super) fn causes(&self) -> impl Iterator<Item = &(dyn StdError + 'static)> {
        self.0.0.causes()
    }

    /// Whether it is a 500 or a 504 that arose in this process.
    pub(super) fn is_unexpected(&self) -> bool {
        self.0.0.is_unexpected()
    }

    /// For the log: the causes of an unexpected error, and the message of any other.
    pub(crate) fn explanation(&self) -> String {
        self.0.0.explanation()
    }

    /// Reads a reply's body back. Any other text becomes the message.
    pub fn from_reply(status: StatusCode, body: &[u8]) -> Error {
        match serde_json::from_slice(body) {
            Ok(Envelope { error }) => Error::of(Inner { status, ..error }),
            Err(_) => Error::new(status, "error", String::from_utf8_lossy(body)),
        }
    }

    fn unexpected() -> Error {
        let message = "the server failed; its log has the cause";
        Error::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", message)
    }

    pub(crate) fn too_large(limit: u64) -> Error {
        let message = format!("a request's body may have at most {limit} bytes");
        Error::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", message)
    }

    pub(crate) fn too_slow() -> Error {
        Error::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", "the request arrived too slowly")
    }
}

impl Inner {
    fn causes(&self) -> impl Iterator<Item = &(dyn StdError + 'static)> {
        self.source().into_iter().flat_map(chain)
    }

    fn is_unexpected(&self) -> bool {
        self.cause.is_some() && matches!(self.status.as_u16(), 500 | 504)
    }

    fn explanation(&self) -> String {
        if !self.is_unexpected() {
            return self.message.clone();
        }
        let causes = joined(self.causes());
        match self.ignored_type {
            None => causes,
            Some(name) => format!(
                "{causes} (`?` and `Error::from` cannot call the `IntoResponse` of {name}; write \
                 `plainsail::answer_error!` in its place)"
            ),
        }
    }
}

impl fmt::Display for Inner {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}: {}", self.status.as_u16(), self.code, self.explanation())
    }
}

impl StdError for Inner {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.cause.as_deref().map(|cause| cause as _)
    }
}

/// Many errors repeat their source in their own text, which is then left out.
fn joined<'a>(errors: impl Iterator<Item = &'a (dyn StdError + 'static)>) -> String {
    let join =
        |all: String, text: String| if all.contains(&text) { all } else { all + ": " + &text };
    errors.map(ToString::to_string).reduce(join).unwrap_or_default()
}

/// An error and its sources. `io::Error::source` skips the error that it wraps, and this does not.
fn chain<'a>(
    first: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    iter::successors(Some(first), |&error| match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}

impl<E: Into<Box<dyn StdError + Send + Sync>>> From<E> for Error {
    fn from(error: E) -> Error {
        let cause = error.into();
        let mut refusal = answer_to(&*cause);
        let inner = &mut refusal.0.0;
        if inner.cause.is_none() {
            inner.ignored_type = own_errors::with_unreachable_answer::<E>(&*cause);
            inner.cause = Some(cause.into());
        }
        refusal
    }
}

fn answer_to(cause: &(dyn StdError + 'static)) -> Error {
    let chosen = chain(cause).find_map(|error| match error.downcast_ref::<Inner>() {
        Some(refusal) => Some(Error::of(refusal.clone())),
        None => own_errors::chosen_for(error)?,
    });
    if let Some(refusal) = chosen {
        return refusal;
    }
    #[cfg(feature = "grpc")]
    if WaitError::behind(cause).is_none()
        && let Some(status) =
            chain(cause).find_map(<dyn StdError>::downcast_ref::<crate::grpc::Status>)
        && let Some(refusal) = status.refusal()
    {
        return refusal;
    }
    // Another service shares our deadline, and may notice its end a moment before we do.
    let refusal = chain(cause).find_map(|error| error.downcast_ref::<CallError>()?.refusal());
    let is_late = refusal.is_some_and(|refusal| refusal.status() == StatusCode::GATEWAY_TIMEOUT);
    match wait_behind(cause).or(is_late.then_some(WaitError::TimedOut)) {
        Some(WaitError::TimedOut) => {
            Error::new(StatusCode::GATEWAY_TIMEOUT, "deadline_exceeded", "the deadline passed")
        }
        Some(WaitError::Cancelled) => {
            Error::new(StatusCode::SERVICE_UNAVAILABLE, "stopping", "the server is stopping")
        }
        _ => Error::unexpected(),
    }
}

/// `#[error(transparent)]` keeps nothing of an error that has no source but its text.
fn wait_behind(cause: &(dyn StdError + 'static)) -> Option<WaitError> {
    WaitError::behind(cause).or_else(|| {
        let text = chain(cause).last()?.to_string();
        let waits = [WaitError::TimedOut, WaitError::Cancelled];
        waits.into_iter().find(|wait| wait.to_string() == text)
    })
}

/// It lets an enum of errors hold this one as its source.
impl Deref for Error {
    type Target = dyn StdError + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> io::Error {
        io::Error::other(*error.0)
    }
}

impl From<Error> for Box<dyn StdError> {
    fn from(error: Error) -> Self {
        error.0
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        Json(Envelope { error: &self.0.0 })
            .into_response()
            .with_status(self.status())
            .caused_by(self)
    }
}

macro_rules! answered_like_error {
    ($($kind:ty,)*) => {$(
        impl IntoResponse for $kind {
            fn into_response(self) -> Response {
                Error::from(self).into_response()
            }
        }
    )*};
}

answered_like_error! {
    io::Error,
    serde_json::Error,
    WaitError,
    crate::JoinError,
    CallError,
    crate::sync::RecvError,
    Box<dyn StdError + Send + Sync>,
}

impl<T> IntoResponse for crate::sync::SendError<T> {
    fn into_response(self) -> Response {
        io::Error::from(self).into_response()
    }
}

impl IntoResponse for Box<dyn StdError> {
    fn into_response(self) -> Response {
        Error::from_local(self).into_response()
    }
}

/// Errors are equal if clients would get the same.
impl PartialEq for Error {
    fn eq(&self, other: &Error) -> bool {
        (self.status(), self.code(), self.message(), &self.0.0.details)
            == (other.status(), other.code(), other.message(), &other.0.0.details)
    }
}

/// It shows the causes of a 500 or a 504, which are not for clients.
impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
