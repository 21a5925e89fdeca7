//! Calling a service.

use std::borrow::Borrow;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use bytes::Bytes;
use prost::Message;

use super::messages::{ENCODING_HEADER, Reader, Timeouts, encode};
use super::{CONTENT_TYPE, Code, Sender, Status, metadata};
use crate::http::http2::{PendingResponse, SendHalf, is_unprocessed};
use crate::http::{self, HeaderMap, HeaderValue, Method, REFUSALS_MAX, StatusCode, header, types};
use crate::runtime::with_deadline;
use crate::{WaitError, time};

/// For a unary call whose caller has no deadline.
const UNARY_TIMEOUT: Duration = Duration::from_secs(30);

/// The way to a server, on which a generated client makes its calls. Clones share its connections.
///
/// A call carries the caller's deadline, which covers a whole stream, and its [trace](crate::trace).
/// One whose connection is refused, breaks or takes 20 s to make fails as `Unavailable`, and the next
/// connects anew.
#[derive(Clone)]
pub struct Channel {
    client: http::Client,
    url: Arc<str>,
    metadata: HeaderMap,
    message_bytes_max: u64,
}

impl Channel {
    /// To `http://host:port` or `https://host:port`. It connects at the first call. Never parks.
    pub fn new(url: &str) -> Channel {
        Channel::over(http::Client::new(), url)
    }

    /// With the settings of `client`, such as whom it trusts. Never parks.
    pub fn over(client: http::Client, url: &str) -> Channel {
        let mut metadata = HeaderMap::new();
        metadata.insert(header::CONTENT_TYPE, HeaderValue::from_static(CONTENT_TYPE));
        metadata.insert(header::TE, HeaderValue::from_static("trailers"));
        let url = url.trim_end_matches('/').into();
        Channel { client: client.http2_only(), url, metadata, message_bytes_max: 4 << 20 }
    }

    /// A clone that sends this with each call. A value is ASCII text, or any bytes if the name ends in
    /// `-bin`. Never parks.
    pub fn with_metadata(&self, name: &str, value: impl AsRef<[u8]>) -> Result<Channel, Status> {
        let mut channel = self.clone();
        metadata::append(&mut channel.metadata, name, value.as_ref())
            .map_err(Status::of_our_own_call)?;
        Ok(channel)
    }

    /// A longer reply fails as `ResourceExhausted`; 4 MiB by default. Never parks.
    pub fn max_message_bytes(self, message_bytes_max: u64) -> Channel {
        Channel { message_bytes_max, ..self }
    }

    /// Calls `path`, such as `/shop.Orders/Place`, and parks until its reply is here: for 30 s at most,
    /// unless the caller has a deadline. It is sent again only if the server says that it did not take it.
    pub fn unary<Out: Message + Default>(
        &self,
        path: &str,
        input: &impl Message,
    ) -> Result<Reply<Out>, Status> {
        let limit = if time::deadline().is_some() { Duration::MAX } else { UNARY_TIMEOUT };
        time::timeout(limit, || self.server_streaming(path, input)?.only())
    }

    /// Sends `input`, and parks only for that.
    pub fn server_streaming<Out: Message + Default>(
        &self,
        path: &str,
        input: &impl Message,
    ) -> Result<Replies<Out>, Status> {
        let input = Bytes::from(encode(input).map_err(Status::of_our_own_call)?);
        Ok(self.start(path, Some(input), REFUSALS_MAX, time::deadline())?)
    }

    /// Sends each of `inputs`, and parks until the reply is here.
    pub fn client_streaming<In: Message, Out: Message + Default>(
        &self,
        path: &str,
        inputs: impl IntoIterator<Item: Borrow<In>>,
    ) -> Result<Reply<Out>, Status> {
        let (mut sender, replies) = self.streaming::<In, Out>(path)?;
        match inputs.into_iter().try_for_each(|input| sender.send(input.borrow())) {
            Ok(()) => sender.finish(),
            // The server has ended the call, and says why.
            Err(_) if replies.send_half.is_reset() => {}
            Err(status) => return Err(status),
        }
        replies.only()
    }

    /// Starts a call with a stream each way. To send while waiting for replies, give one end to another
    /// coroutine. Parks only to connect.
    pub fn streaming<In: Message, Out: Message + Default>(
        &self,
        path: &str,
    ) -> Result<(Sender<In>, Replies<Out>), Status> {
        let replies = self.start(path, None, 0, time::deadline())?;
        Ok((Sender::new(replies.send_half.clone(), true), replies))
    }

    /// With `input`, that is all that the client sends.
    fn start<Out>(
        &self,
        path: &str,
        input: Option<Bytes>,
        repeats: u32,
        deadline: Option<Instant>,
    ) -> io::Result<Replies<Out>> {
        let (send_half, pending) = self.open(path, deadline)?;
        if let Some(input) = &input {
            // If the server has ended the call meanwhile, its response says why.
            send_half.finish(input.clone(), None).or_else(|error| {
                if WaitError::of(&error).is_some() { Err(error) } else { Ok(()) }
            })?;
        }
        let repeat = input.filter(|_| repeats > 0).map(|input| Repeat {
            channel: self.clone(),
            path: path.into(),
            input,
            left: repeats - 1,
        });
        Ok(Replies {
            stage: Stage::Pending(pending, repeat),
            send_half: send_half.into(),
            deadline,
            timeouts: Timeouts::within(deadline),
            bytes_max: self.message_bytes_max,
            metadata: HeaderMap::new(),
            message: PhantomData,
        })
    }

    fn open(
        &self,
        path: &str,
        deadline: Option<Instant>,
    ) -> io::Result<(SendHalf, PendingResponse)> {
        let (mut head, ()) = types::Request::new(()).into_parts();
        head.method = Method::POST;
        let malformed = |_| io::Error::other("a channel needs a whole URL, like http://host:port");
        head.uri = [&*self.url, path].concat().try_into().map_err(malformed)?;
        head.headers = self.metadata.clone();
        let mut refusals = 0..REFUSALS_MAX;
        loop {
            let slot = self.client.slot(&mut head)?;
            head.headers.remove(http::TIMEOUT_HEADER);
            if let Some(deadline) = deadline {
                let left = deadline.saturating_duration_since(time::now());
                head.headers.insert(metadata::TIMEOUT_HEADER, metadata::timeout_value(left));
            }
            match slot.open(head.clone(), None, Duration::MAX) {
                Err(error) if is_unprocessed(&error) && refusals.next().is_some() => {}
                opened => return opened,
            }
        }
    }
}

/// It leaves out the URL and the metadata, which may hold secrets.
impl fmt::Debug for Channel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Channel").finish_non_exhaustive()
    }
}

/// A call's one reply. It derefs to the message.
#[derive(Clone, Debug)]
pub struct Reply<T> {
    /// What the handler returned.
    pub message: T,
    metadata: HeaderMap,
}

impl<T> Reply<T> {
    /// The trailer or else the header of this name, decoded if the name ends in `-bin`. Never parks.
    pub fn metadata(&self, name: &str) -> Option<Vec<u8>> {
        metadata::find(&self.metadata, name)
    }
}

impl<T> Deref for Reply<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.message
    }
}

/// The messages that a server streams, and last its status if that is not `OK`. `next` parks. After a
/// timeout of the reader's own it may be called again, with more time. Dropping this cancels the call.
pub struct Replies<T> {
    stage: Stage,
    send_half: Arc<SendHalf>,
    /// That of whoever began the call.
    deadline: Option<Instant>,
    timeouts: Timeouts,
    bytes_max: u64,
    metadata: HeaderMap,
    message: PhantomData<fn() -> T>,
}

enum Stage {
    Pending(PendingResponse, Option<Repeat>),
    Reading(Reader),
    Ended,
}

/// What it takes to make a call again.
struct Repeat {
    channel: Channel,
    path: String,
    input: Bytes,
    left: u32,
}

impl<T: Message + Default> Replies<T> {
    /// Like [`Reply::metadata`]. Headers are here after the first `next`, and trailers after the last.
    pub fn metadata(&self, name: &str) -> Option<Vec<u8>> {
        metadata::find(&self.metadata, name)
    }

    fn only(mut self) -> Result<Reply<T>, Status> {
        match (self.next().transpose()?, self.next().transpose()?) {
            (Some(message), None) => {
                Ok(Reply { message, metadata: std::mem::take(&mut self.metadata) })
            }
            _ => Err(Status::new(Code::Unimplemented, "the server did not send exactly one reply")
                .of_our_own_call()),
        }
    }

    fn read(&mut self) -> Result<Option<T>, Status> {
        loop {
            match &mut self.stage {
                Stage::Pending(pending, repeat) => match (pending.response(), repeat) {
                    (Err(error), Some(Repeat { channel, path, input, left }))
                        if is_unprocessed(&error) =>
                    {
                        *self = channel.start(path, Some(input.clone()), *left, self.deadline)?;
                    }
                    (response, _) => self.begin(response?)?,
                },
                Stage::Reading(reader) => match reader.read()? {
                    Some(message) => return Ok(Some(message)),
                    None => {
                        let trailers = reader.recv_half.trailers()?;
                        self.end(trailers)?;
                    }
                },
                Stage::Ended => return Ok(None),
            }
        }
    }

    fn begin(&mut self, response: types::Response<http::http2::RecvHalf>) -> Result<(), Status> {
        let (head, recv_half) = response.into_parts();
        if Status::is_in(&head.headers) {
            return self.end(head.headers);
        }
        if head.status != StatusCode::OK || !metadata::is_call(&head.headers) {
            return Err(Status::of_plain_response(head.status));
        }
        let encoding = head.headers.get(ENCODING_HEADER).map(HeaderValue::as_bytes);
        self.stage = Stage::Reading(Reader::new(recv_half, self.bytes_max, encoding));
        self.metadata = head.headers;
        Ok(())
    }

    fn end(&mut self, trailers: HeaderMap) -> Result<(), Status> {
        self.stage = Stage::Ended;
        let outcome = Status::read(&trailers);
        self.metadata.extend(trailers);
        outcome
    }
}

impl<T: Message + Default> Iterator for Replies<T> {
    type Item = Result<T, Status>;

    fn next(&mut self) -> Option<Result<T, Status>> {
        let status = match with_deadline(self.deadline, || self.read()) {
            Ok(message) => return message.map(Ok),
            Err(status) => status,
        };
        let is_late = self.deadline.is_some_and(|deadline| deadline <= time::now());
        if !self.timeouts.allow_going_on(&status) {
            self.stage = Stage::Ended;
            self.send_half.reset(h2::Reason::CANCEL);
        }
        // A server that enforces the deadline may do so by a reset.
        let is_cut_short = is_late && status.code() == Code::Cancelled;
        Some(Err(if is_cut_short {
            io::Error::from(WaitError::TimedOut).into()
        } else {
            status.of_our_own_call()
        }))
    }
}

impl<T> Drop for Replies<T> {
    fn drop(&mut self) {
        self.send_half.reset(h2::Reason::CANCEL);
    }
}

impl<T> fmt::Debug for Replies<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Replies").finish_non_exhaustive()
    }
}
