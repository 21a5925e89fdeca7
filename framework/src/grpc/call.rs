//! One call on a server: what its handler is given, and how the outcome is sent.

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use bytes::Bytes;
use prost::Message;

use super::messages::{ACCEPTED_ENCODINGS, ENCODING_HEADER, Reader, Timeouts};
use super::{CONTENT_TYPE, Code, Outgoing, Result, Sender, Status, metadata};
use crate::http::http2::{SendHalf, remove_framing};
use crate::http::{Body, Error, HeaderMap, HeaderValue, Request, Response, StatusCode, header};

/// The call that a handler serves. It is a [`Request`] too, with the state, the peer, the stop signal
/// and what middleware has inserted. None of its calls park.
pub struct Call<'a> {
    request: Request<'a>,
    send_half: Arc<SendHalf>,
}

impl Call<'_> {
    /// The caller's first value of this name, decoded if the name ends in `-bin`. For text there is
    /// [`Request::header`] too.
    pub fn metadata(&self, name: &str) -> Option<Vec<u8>> {
        metadata::decode(name, self.request.head.values(name).next()?)
    }

    /// Adds metadata ahead of the replies, which fails once the headers have gone. A value is ASCII text,
    /// or any bytes if the name ends in `-bin`.
    pub fn add_header(&self, name: &str, value: impl AsRef<[u8]>) -> Result<()> {
        if self.send_half.has_begun() {
            return Err(Error::internal(format!(
                "the header {name:?} comes after the headers were sent"
            )));
        }
        let mut outgoing = self.send_half.metadata.lock();
        Ok(metadata::append(&mut outgoing.get_or_insert_default().headers, name, value.as_ref())?)
    }

    /// Like [`add_header`](Self::add_header), for metadata that goes with the status.
    pub fn add_trailer(&self, name: &str, value: impl AsRef<[u8]>) -> Result<()> {
        let mut outgoing = self.send_half.metadata.lock();
        Ok(metadata::append(&mut outgoing.get_or_insert_default().trailers, name, value.as_ref())?)
    }

    /// Sends the headers now, for a client that waits for them, and not with the first reply.
    pub fn send_headers(&self) -> Result<()> {
        Ok(begin(&self.send_half, None)?)
    }

    pub(super) fn sender<T: Message>(&self) -> Sender<T> {
        Sender::new(self.send_half.clone(), false)
    }
}

impl<'a> Deref for Call<'a> {
    type Target = Request<'a>;

    fn deref(&self) -> &Request<'a> {
        &self.request
    }
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.request.fmt(formatter)
    }
}

/// The messages that a client streams. `next` parks. After a timeout of the handler's own it may be
/// called again, with more time. Any other error is the last item, and fails the call whatever the
/// handler returns, so a stream that was cut off cannot pass for a whole one.
pub struct Inputs<T> {
    reader: Reader,
    failure: Arc<OnceLock<Error>>,
    timeouts: Timeouts,
    message: PhantomData<fn() -> T>,
}

impl<T> Inputs<T> {
    pub(super) fn lend<R>(reader: Reader, handler: impl FnOnce(Self) -> Result<R>) -> Result<R> {
        let failure = Arc::<OnceLock<Error>>::default();
        let timeouts = Timeouts::within(crate::time::deadline());
        let output =
            handler(Inputs { reader, failure: failure.clone(), timeouts, message: PhantomData })?;
        failure.get().cloned().map_or(Ok(output), Err)
    }
}

impl<T: Message + Default> Iterator for Inputs<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        if self.failure.get().is_some() {
            return None;
        }
        let read = self.reader.await_message().and_then(|()| self.reader.read());
        let fail = |status| {
            let may_go_on = self.timeouts.allow_going_on(&status);
            let error = refuse_input(status);
            if may_go_on { error } else { self.failure.get_or_init(|| error).clone() }
        };
        read.map_err(fail).transpose()
    }
}

impl<T> fmt::Debug for Inputs<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Inputs").finish_non_exhaustive()
    }
}

/// A malformed message is the caller's fault, and so is not logged as a failure of the server.
pub(super) fn refuse_input(status: Status) -> Error {
    status.refusal().filter(|_| status.code() == Code::Internal).unwrap_or_else(|| status.into())
}

/// Runs `handle`, which gives what is left to send: its one reply, or nothing after a stream of them.
pub(super) fn serve(
    request: &mut Request<'_>,
    is_streaming: bool,
    handle: impl FnOnce(&Call<'_>, Reader) -> Result<Vec<u8>>,
) -> Result<Response> {
    let exchange = request.body.http2().filter(|exchange| exchange.is_grpc()).ok_or_else(|| {
        let message = format!("this is a gRPC method, which needs HTTP/2 and {CONTENT_TYPE}");
        Error::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "bad_request", message)
    })?;
    if is_streaming {
        exchange.stop_counting();
    }
    let (recv_half, send_half, bytes_max) =
        exchange.take_over().ok_or_else(|| Error::internal("a call was served twice"))?;
    let reader = Reader::new(recv_half, bytes_max, request.head.values(ENCODING_HEADER).next());
    let rest = handle(&Call { request: request.reborrow(), send_half }, reader)?;
    Ok(Response::of(CONTENT_TYPE, Body::Bytes(rest.into())))
}

/// The response's head, with the handler's headers and those of `middleware`.
fn head(send_half: &SendHalf, middleware: Option<Box<HeaderMap>>) -> HeaderMap {
    let mut headers = middleware.map_or_else(|| HeaderMap::with_capacity(1), |headers| *headers);
    if let Some(outgoing) = &mut *send_half.metadata.lock() {
        headers.extend(outgoing.headers.drain());
    }
    if !headers.is_empty() {
        remove_framing(&mut headers);
    }
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(CONTENT_TYPE));
    headers
}

/// Sends the head, unless it has gone already.
pub(super) fn begin(send_half: &SendHalf, middleware: Option<Box<HeaderMap>>) -> io::Result<()> {
    if send_half.has_begun() {
        return Ok(());
    }
    send_half.begin(StatusCode::OK, head(send_half, middleware), false)
}

/// The last message of a call that has succeeded, which is empty after a stream.
fn last_reply(response: &Response) -> Option<&[u8]> {
    let is_reply = response.header(header::CONTENT_TYPE) == Some(CONTENT_TYPE);
    response.bytes().filter(|_| is_reply && response.status() == StatusCode::OK)
}

/// The size of all the messages that the caller gets, if `request` is a call and `response` ends it.
pub(crate) fn reply_bytes(request: &mut Request<'_>, response: &Response) -> Option<u64> {
    let exchange = request.body.http2().filter(|exchange| exchange.is_grpc())?;
    let streamed = exchange.send_half().streamed_bytes.load(Ordering::Relaxed);
    Some(streamed + last_reply(response).map_or(0, <[u8]>::len) as u64)
}

/// Ends a call with what the router made of it, which may be any refusal. `is_routed` tells a
/// handler's 404 from the router's.
pub(crate) fn respond(
    send_half: &SendHalf,
    response: Response,
    is_routed: impl FnOnce() -> bool,
) -> io::Result<()> {
    let status = response.status();
    let has_failed = last_reply(&response).is_none();
    let is_streamed = response.bytes().is_none();
    let (mut middleware, body) = response.into_parts();
    let failure = has_failed.then(|| {
        if is_streamed && status.is_success() {
            return Status::new(Code::Internal, "a plain route cannot stream the answer to a call");
        }
        let refusal = Error::from_reply(status, &body);
        match status == StatusCode::NOT_FOUND && !is_routed() {
            true => Status::new(Code::Unimplemented, refusal.message()),
            false => Status::of_refusal(&refusal),
        }
    });

    let own = send_half
        .metadata
        .lock()
        .as_deref_mut()
        .map(|Outgoing { trailers, .. }| std::mem::take(trailers));
    let has_own = own.is_some();
    let mut trailers = own.unwrap_or_else(|| HeaderMap::with_capacity(1));
    let has_begun = send_half.has_begun();
    if has_begun && let Some(mut late) = middleware.take() {
        // The head went out with the first reply, before middleware had added to it.
        late.remove(header::CONTENT_TYPE);
        trailers.extend(*late);
    }
    if !trailers.is_empty() {
        remove_framing(&mut trailers);
    }
    Status::write(failure.as_ref(), &mut trailers);
    if failure.as_ref().is_some_and(|failure| failure.code() == Code::Unimplemented) {
        trailers.insert("grpc-accept-encoding", HeaderValue::from_static(ACCEPTED_ENCODINGS));
    }

    if !has_begun && failure.is_some() && !has_own {
        // A client retries only a call that has failed in one block of headers.
        let mut headers = head(send_half, middleware);
        headers.extend(trailers);
        return send_half.begin(StatusCode::OK, headers, true);
    }
    begin(send_half, middleware)?;
    send_half.finish(if failure.is_some() { Bytes::new() } else { body.into() }, Some(trailers))
}
