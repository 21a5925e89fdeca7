//! How a call fails, and what that is in HTTP's terms.

use std::error::Error as StdError;
use std::{fmt, io};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};

use super::metadata;
use crate::WaitError;
use crate::http::{Error, HeaderMap, HeaderName, IntoResponse, Response, StatusCode};

const STATUS_HEADER: HeaderName = HeaderName::from_static("grpc-status");
const MESSAGE_HEADER: HeaderName = HeaderName::from_static("grpc-message");
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
/// Escaping can triple it, and clients refuse trailers of over 8 KiB.
const MESSAGE_BYTES_MAX: usize = 2048;

/// gRPC's status codes, but for `OK`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    /// The caller gave up.
    Cancelled = 1,
    /// No other code fits.
    Unknown = 2,
    /// The input is wrong, whatever state the server is in.
    InvalidArgument = 3,
    /// Time ran out. The call may have had its effect.
    DeadlineExceeded = 4,
    /// What the input names does not exist.
    NotFound = 5,
    /// What the call would create exists.
    AlreadyExists = 6,
    /// The caller is known, and may not do this.
    PermissionDenied = 7,
    /// A quota, a rate or a size is over its limit.
    ResourceExhausted = 8,
    /// The state has to change before this can succeed.
    FailedPrecondition = 9,
    /// It met a conflict, and a larger step should be repeated.
    Aborted = 10,
    /// The input is past the end of something.
    OutOfRange = 11,
    /// The server has no such method.
    Unimplemented = 12,
    /// The server or the protocol is broken.
    Internal = 13,
    /// The server cannot be reached, or cannot serve now.
    Unavailable = 14,
    /// Data is lost or corrupt.
    DataLoss = 15,
    /// The caller has to log in.
    Unauthenticated = 16,
}

/// Each with the code and the status that it has as an `http::Error`, in the order of their numbers.
const CODES: [(Code, &str, u16); 16] = [
    (Code::Cancelled, "cancelled", 499),
    (Code::Unknown, "unknown", 500),
    (Code::InvalidArgument, "invalid_argument", 400),
    (Code::DeadlineExceeded, "deadline_exceeded", 504),
    (Code::NotFound, "not_found", 404),
    (Code::AlreadyExists, "already_exists", 409),
    (Code::PermissionDenied, "permission_denied", 403),
    (Code::ResourceExhausted, "resource_exhausted", 429),
    (Code::FailedPrecondition, "failed_precondition", 400),
    (Code::Aborted, "aborted", 409),
    (Code::OutOfRange, "out_of_range", 400),
    (Code::Unimplemented, "unimplemented", 501),
    (Code::Internal, "internal", 500),
    (Code::Unavailable, "unavailable", 503),
    (Code::DataLoss, "data_loss", 500),
    (Code::Unauthenticated, "unauthenticated", 401),
];

impl Code {
    /// For a refusal that was not made from a `Status`, such as one by middleware.
    fn of_refusal(status: StatusCode) -> Code {
        match status.as_u16() {
            400 | 415 | 422 => Code::InvalidArgument,
            401 => Code::Unauthenticated,
            403 => Code::PermissionDenied,
            404 | 410 => Code::NotFound,
            405 | 501 => Code::Unimplemented,
            408 | 504 => Code::DeadlineExceeded,
            409 => Code::Aborted,
            412 => Code::FailedPrecondition,
            413 | 429 | 431 => Code::ResourceExhausted,
            416 => Code::OutOfRange,
            499 => Code::Cancelled,
            500 => Code::Internal,
            502 | 503 => Code::Unavailable,
            _ => Code::Unknown,
        }
    }

    /// For a response that is not gRPC at all, such as a proxy's, as the protocol prescribes.
    fn of_plain_response(status: StatusCode) -> Code {
        match status.as_u16() {
            400 => Code::Internal,
            404 => Code::Unimplemented,
            429 => Code::Unavailable,
            401 | 403 | 502 | 503 => Code::of_refusal(status),
            504 => Code::Unavailable,
            _ => Code::Unknown,
        }
    }
}

/// Why a call failed. None of its calls park.
///
/// A handler fails with `Err(Status::new(code, message).into())`. A status that a client of its own
/// gave it is another service's business, so `?` makes `Internal` of that, or `DeadlineExceeded`.
#[derive(Debug)]
pub struct Status(Box<Details>);

#[derive(Debug)]
struct Details {
    code: Code,
    message: String,
    metadata: HeaderMap,
    is_of_our_own_call: bool,
    cause: Option<io::Error>,
}

impl Status {
    /// The caller is sent both.
    pub fn new(code: Code, message: impl Into<String>) -> Status {
        let (message, metadata) = (message.into(), HeaderMap::new());
        Status(Box::new(Details {
            code,
            message,
            metadata,
            is_of_our_own_call: false,
            cause: None,
        }))
    }

    /// What kind of failure it is.
    pub fn code(&self) -> Code {
        self.0.code
    }

    /// The message for people.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The trailer of this name that came with it, decoded if the name ends in `-bin`.
    pub fn metadata(&self, name: &str) -> Option<Vec<u8>> {
        metadata::find(&self.0.metadata, name)
    }

    pub(super) fn of_our_own_call(mut self) -> Status {
        self.0.is_of_our_own_call = true;
        self
    }

    /// What it is as a handler's answer, if it is fit to be one.
    pub(crate) fn refusal(&self) -> Option<Error> {
        let (code, name, status) = CODES[self.code() as usize - 1];
        let status = StatusCode::from_u16(status).expect("it has 3 digits");
        let is_own = !self.0.is_of_our_own_call || code == Code::DeadlineExceeded;
        is_own.then(|| Error::new(status, name, self.message()))
    }

    pub(super) fn of_refusal(refusal: &Error) -> Status {
        let named = CODES.iter().find(|(_, name, _)| *name == refusal.code());
        let code = named.map_or(Code::of_refusal(refusal.status()), |(code, ..)| *code);
        match refusal.message() {
            "" if named.is_none() => Status::new(code, refusal.status().to_string()),
            message => Status::new(code, message),
        }
    }

    pub(super) fn of_plain_response(status: StatusCode) -> Status {
        Status::new(
            Code::of_plain_response(status),
            format!("the response is not gRPC's: {status}"),
        )
    }

    pub(super) fn is_in(headers: &HeaderMap) -> bool {
        headers.contains_key(STATUS_HEADER)
    }

    /// How the call with these `trailers` ended.
    pub(super) fn read(trailers: &HeaderMap) -> Result<(), Status> {
        let Some(number) = trailers.get(STATUS_HEADER) else {
            return Err(Status::new(Code::Internal, "the server sent no grpc-status"));
        };
        let code = match number.to_str().ok().and_then(|digits| digits.parse::<usize>().ok()) {
            Some(0) => return Ok(()),
            number => number
                .and_then(|number| CODES.get(number - 1))
                .map_or(Code::Unknown, |known| known.0),
        };
        let message = trailers
            .get(MESSAGE_HEADER)
            .map(|text| percent_decode(text.as_bytes()).decode_utf8_lossy());
        let mut status = Status::new(code, message.unwrap_or_default());
        status.0.metadata = trailers.clone();
        Err(status)
    }

    /// `None` is success.
    pub(super) fn write(status: Option<&Status>, trailers: &mut HeaderMap) {
        let Some(Status(status)) = status else {
            trailers.insert(STATUS_HEADER, crate::http::HeaderValue::from_static("0"));
            return;
        };
        trailers.insert(STATUS_HEADER, (status.code as u16).into());
        // HTTP/2 allows no space at either end of a value.
        let message =
            status.message[..status.message.floor_char_boundary(MESSAGE_BYTES_MAX)].trim();
        let message = utf8_percent_encode(message, ESCAPED).to_string();
        trailers.insert(MESSAGE_HEADER, message.try_into().expect("it has been escaped"));
    }
}

/// A failure to reach the other side, or a wait that was cut short.
impl From<io::Error> for Status {
    fn from(error: io::Error) -> Status {
        let reset = error.get_ref().and_then(|inner| inner.downcast_ref::<h2::Error>());
        let code = match (
            WaitError::of(&error),
            reset.filter(|error| error.is_reset()).and_then(h2::Error::reason),
        ) {
            (Some(WaitError::TimedOut), _) => Code::DeadlineExceeded,
            (Some(_), _) | (_, Some(h2::Reason::CANCEL)) => Code::Cancelled,
            (_, Some(h2::Reason::ENHANCE_YOUR_CALM)) => Code::ResourceExhausted,
            (_, Some(_)) => Code::Internal,
            (None, None) => Code::Unavailable,
        };
        let mut status = Status::new(code, error.to_string());
        status.0.cause = Some(error);
        status.of_our_own_call()
    }
}

impl From<Status> for io::Error {
    fn from(status: Status) -> io::Error {
        io::Error::other(status)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}: {}", self.code(), self.message())
    }
}

impl StdError for Status {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.cause.as_ref().map(|cause| cause as _)
    }
}

impl IntoResponse for Status {
    fn into_response(self) -> Response {
        Error::from(self).into_response()
    }
}
