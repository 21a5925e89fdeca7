//! What a handler returns.

use std::borrow::Cow;
use std::fmt;
use std::io::{self, Read, Write};

use serde::Serialize;

use super::{Error, HeaderMap, HeaderName, HeaderValue, StatusCode, header, send, types};
use crate::runtime::Captured;
use crate::server::Connection;

const TEXT: &str = "text/plain; charset=utf-8";
const BINARY: &str = "application/octet-stream";
const JSON: &str = "application/json";

pub(crate) type Writer = Box<dyn FnOnce(&mut dyn Write) -> io::Result<()>>;
type Protocol = Box<dyn FnOnce(&mut Connection) -> io::Result<()>>;

/// It runs after the middleware has returned, and still needs the locals and spans that that set.
fn in_context(write: impl FnOnce(&mut dyn Write) -> io::Result<()> + 'static) -> Writer {
    let context = Captured::from_caller();
    Box::new(move |output| context.apply_to(|| write(output)))
}

pub(crate) enum Body {
    Bytes(Cow<'static, [u8]>),
    Stream { length: Option<u64>, write: Writer },
    Upgrade(Protocol),
}

/// A response. Most handlers return something simpler that is [`IntoResponse`]. None of its calls park.
pub struct Response {
    pub(super) status: StatusCode,
    /// Used unless `headers` has one, so that the usual response needs no map.
    pub(super) content_type: Option<&'static str>,
    pub(super) headers: Option<Box<HeaderMap>>,
    pub(super) body: Body,
    /// Its stream is one of server-sent events.
    pub(super) is_events: bool,
    /// Set from when a failure is made into a response until it leaves its handler or middleware.
    failure: Option<Failure>,
}

#[derive(Default)]
struct Failure(Option<Error>);

impl Response {
    /// With no body.
    pub fn new(status: StatusCode) -> Response {
        Response {
            status,
            content_type: None,
            headers: None,
            body: Body::Bytes(Cow::Borrowed(&[])),
            is_events: false,
            failure: None,
        }
    }

    #[inline]
    pub(crate) fn of(content_type: &'static str, body: Body) -> Response {
        Response {
            status: StatusCode::OK,
            content_type: Some(content_type),
            headers: None,
            body,
            is_events: false,
            failure: None,
        }
    }

    /// A body that `write` produces after the handler has returned. `flush` sends what it has written
    /// so far. If it fails, the connection is cut, so the client cannot take the body for whole.
    pub fn stream(write: impl FnOnce(&mut dyn Write) -> io::Result<()> + 'static) -> Response {
        Response::of(BINARY, Body::Stream { length: None, write: in_context(write) })
    }

    /// Like [`stream`](Self::stream), for a body that has to have `length` bytes. The client is told so.
    pub fn sized_stream(
        length: u64,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()> + 'static,
    ) -> Response {
        Response::of(BINARY, Body::Stream { length: Some(length), write: in_context(write) })
    }

    /// A body that is copied from `reader` as it comes. It has to have `length` bytes, if that is given.
    pub fn reader(mut reader: impl Read + 'static, length: Option<u64>) -> Response {
        let write =
            move |output: &mut dyn Write| send::copy_as_it_comes(&mut reader, output, length);
        Response::of(BINARY, Body::Stream { length, write: in_context(write) })
    }

    /// Answers 101, and hands the connection to `serve`, with whatever the client has already sent.
    pub fn upgrade(
        protocol: &str,
        serve: impl FnOnce(&mut Connection) -> io::Result<()> + 'static,
    ) -> Response {
        let context = Captured::from_caller();
        let serve = move |connection: &mut Connection| context.apply_to(|| serve(connection));
        let response = Response::new(StatusCode::SWITCHING_PROTOCOLS);
        Response { body: Body::Upgrade(Box::new(serve)), ..response }
            .with_header(header::UPGRADE, protocol)
    }

    /// Changes the status, unless that would pass off an error of this handler's as a success.
    pub fn with_status(self, status: StatusCode) -> Response {
        let hides_failure = self.failure.is_some() && status < StatusCode::BAD_REQUEST;
        if hides_failure { self } else { Response { status, ..self } }
    }

    /// Adds a header. A name or value that HTTP cannot carry, such as one with a line break, turns the
    /// whole response into a 500.
    pub fn with_header(
        mut self,
        name: impl TryInto<HeaderName>,
        value: impl TryInto<HeaderValue>,
    ) -> Response {
        let (Ok(name), Ok(value)) = (name.try_into(), value.try_into()) else {
            return Error::internal("a handler set a header that HTTP cannot carry")
                .into_response();
        };
        if name == header::CONTENT_TYPE {
            self.headers_mut().insert(name, value);
        } else {
            self.headers_mut().append(name, value);
        }
        self
    }

    /// The status.
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// The headers, for middleware to read or change.
    pub fn headers_mut(&mut self) -> &mut HeaderMap {
        let headers = self.headers.get_or_insert_default();
        if let Some(content_type) = self.content_type.take() {
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
        }
        headers
    }

    /// The body, unless it is streamed.
    pub fn bytes(&self) -> Option<&[u8]> {
        match &self.body {
            Body::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// The body's length, if it is known before it is sent.
    #[cfg(any(feature = "compression", feature = "http2"))]
    pub(super) fn length(&self) -> Option<u64> {
        match &self.body {
            Body::Bytes(bytes) => Some(bytes.len() as u64),
            Body::Stream { length, .. } => *length,
            Body::Upgrade(_) => None,
        }
    }

    pub(super) fn caused_by(self, error: Error) -> Response {
        Response { failure: Some(Failure(Some(error))), ..self }
    }

    #[inline]
    pub(super) fn is_failure(&self) -> bool {
        self.status >= StatusCode::BAD_REQUEST || self.failure.is_some()
    }

    pub(super) fn error(&self) -> Option<&Error> {
        self.failure.as_ref()?.0.as_ref()
    }

    pub(super) fn take_error(&mut self) -> Option<Error> {
        self.failure.take()?.0
    }

    /// For the `Err` of a result. Text alone would be a 200, so it counts as the cause of a 500.
    #[cold]
    fn into_failure(mut self) -> Response {
        if self.status.is_success() {
            let text = String::from_utf8_lossy(self.bytes().unwrap_or_default());
            return Error::internal(text).into_response();
        }
        self.failure.get_or_insert_default();
        self
    }

    /// The first header of this name, if it is text.
    pub fn header(&self, name: impl header::AsHeaderName + AsRef<str>) -> Option<&str> {
        let implied =
            self.content_type.filter(|_| name.as_ref().eq_ignore_ascii_case("content-type"));
        implied.or_else(|| self.headers.as_ref()?.get(name)?.to_str().ok())
    }

    /// Applies HTTP's rules, whatever the handler made of them.
    #[inline]
    pub(super) fn conform(&mut self) {
        let is_upgrade = matches!(self.body, Body::Upgrade(_));
        if self.status != StatusCode::OK || is_upgrade {
            self.conform_unusual(is_upgrade);
        }
    }

    #[cold]
    fn conform_unusual(&mut self, is_upgrade: bool) {
        if self.status.is_informational() != is_upgrade {
            let error = Error::internal("only an upgrade, and every upgrade, has a 1xx status");
            log::error!("a response cannot be sent: {error}");
            *self = error.into_response();
        } else if self.status == StatusCode::RESET_CONTENT {
            self.body = Body::Bytes(Vec::new().into());
        } else if self.status == StatusCode::UNAUTHORIZED {
            let challenge = self.headers_mut().entry(header::WWW_AUTHENTICATE);
            challenge.or_insert(HeaderValue::from_static("Bearer"));
        }
    }

    /// Whether its status rules out a body, and a length too.
    #[inline]
    pub(super) fn has_no_body(&self) -> bool {
        matches!(self.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED)
    }

    /// The extra headers, and the body unless it is streamed.
    #[cfg(feature = "grpc")]
    pub(crate) fn into_parts(self) -> (Option<Box<HeaderMap>>, Vec<u8>) {
        let bytes =
            if let Body::Bytes(bytes) = self.body { bytes.into_owned() } else { Vec::new() };
        (self.headers, bytes)
    }

    pub(crate) fn is_json(&self) -> bool {
        self.header(header::CONTENT_TYPE) == Some(JSON)
    }

    pub(crate) fn extra_headers(&self) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
        self.headers.iter().flat_map(|headers| headers.iter())
    }
}

impl fmt::Debug for Response {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Response").field("status", &self.status).finish_non_exhaustive()
    }
}

/// What a handler may return: text, bytes, [`Json`], a status, `()` for 204, a pair of a status and one
/// of these, an error, a `Result` of two of them, or the `http` crate's response.
#[diagnostic::on_unimplemented(
    message = "a handler cannot answer with `{Self}`",
    note = "wrap a `Serialize` value in `Json`, or return text, bytes, a status or a `Response`",
    note = "for an error, return `plainsail::http::Result<T>` and use `?`; `plainsail::answer_error!` gives a type of your own its status"
)]
pub trait IntoResponse {
    /// Never parks.
    fn into_response(self) -> Response;
}

/// A value to be sent as JSON.
#[derive(Clone, Copy, Debug)]
pub struct Json<T>(pub T);

impl<T: Serialize> IntoResponse for Json<T> {
    #[inline]
    fn into_response(self) -> Response {
        match serde_json::to_vec(&self.0) {
            Ok(json) => Response::of(JSON, Body::Bytes(json.into())),
            Err(error) => Error::internal(error).into_response(),
        }
    }
}

macro_rules! into_response {
    ($($kind:ty, |$value:pat_param| $response:expr;)*) => {$(
        impl IntoResponse for $kind {
            #[inline]
            fn into_response(self) -> Response {
                let $value = self;
                $response
            }
        }
    )*};
}

into_response! {
    Response, |response| response;
    StatusCode, |status| Response::new(status);
    (), |()| Response::new(StatusCode::NO_CONTENT);
    &'static str, |text| Response::of(TEXT, Body::Bytes(text.as_bytes().into()));
    String, |text| Response::of(TEXT, Body::Bytes(text.into_bytes().into()));
    &'static [u8], |bytes| Response::of(BINARY, Body::Bytes(bytes.into()));
    Vec<u8>, |bytes| Response::of(BINARY, Body::Bytes(bytes.into()));
}

impl<T: IntoResponse> IntoResponse for (StatusCode, T) {
    fn into_response(self) -> Response {
        let response = self.1.into_response();
        // A body that could not be made stays a 500.
        if response.status.is_server_error() { response } else { response.with_status(self.0) }
    }
}

impl<T: IntoResponse, E: IntoResponse> IntoResponse for Result<T, E> {
    #[inline]
    fn into_response(self) -> Response {
        self.map_or_else(|error| error.into_response().into_failure(), T::into_response)
    }
}

impl<T: IntoResponse> IntoResponse for types::Response<T> {
    fn into_response(self) -> Response {
        let (parts, body) = self.into_parts();
        let mut response = (parts.status, body).into_response();
        response.headers_mut().extend(parts.headers);
        response
    }
}
