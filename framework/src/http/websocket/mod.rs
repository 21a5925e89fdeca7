//! WebSockets: the handshake, and what a handler sees. `tungstenite` does the framing.

mod session;

use std::ops::Deref;
use std::{fmt, io};

use tungstenite::handshake::derive_accept_key;

use self::session::Session;
use super::dispatch::Destination;
use super::envelope::members;
use super::{Error, IntoResponse, Method, Request, Response, StatusCode, header};
use crate::sync::Receiver;

const VERSION: &str = "13";
/// 16 bytes in Base64.
const KEY_BYTES: usize = 24;

/// One message of a [`WebSocket`]. Text and bytes convert to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// What a browser gives and takes as a string.
    Text(String),
    /// Any bytes.
    Binary(Vec<u8>),
}

impl From<String> for Message {
    fn from(text: String) -> Message {
        Message::Text(text)
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Message {
        Message::Text(text.into())
    }
}

impl From<Vec<u8>> for Message {
    fn from(bytes: Vec<u8>) -> Message {
        Message::Binary(bytes)
    }
}

/// An open WebSocket; see [`Request::websocket`]. It is a [`Receiver`] of the client's messages, so it
/// has `recv` and `iter`, and fits a [`select!`](crate::select). That closes when the client leaves,
/// falls silent or breaks the protocol, and when the server stops.
pub struct WebSocket<'a> {
    session: &'a Session<'a>,
    incoming: Receiver<Message>,
}

impl WebSocket<'_> {
    /// Parks until `message` is sent. Several coroutines may call it at once.
    pub fn send(&self, message: impl Into<Message>) -> io::Result<()> {
        self.session.send(match message.into() {
            Message::Text(text) => text.into(),
            Message::Binary(bytes) => bytes.into(),
        })
    }
}

impl Deref for WebSocket<'_> {
    type Target = Receiver<Message>;

    fn deref(&self) -> &Receiver<Message> {
        &self.incoming
    }
}

impl fmt::Debug for WebSocket<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("WebSocket").finish_non_exhaustive()
    }
}

impl Request<'_> {
    /// Accepts a WebSocket, which `serve` then has until it returns; any other request is refused. Pings
    /// and closes are handled for it, and a message may be as long as the route's bodies. Never parks.
    ///
    /// A browser sends its cookies with any page's WebSocket, so a page of another origin gets 403
    /// unless [`Router::cors`](super::Router::cors) allows it, and its credentials if it sends any.
    ///
    /// ```
    /// let router = plainsail::http::Router::new().get("/echo", |request| {
    ///     request.websocket(|socket| socket.iter().try_for_each(|message| socket.send(message)))
    /// });
    /// ```
    pub fn websocket(
        &self,
        serve: impl FnOnce(&WebSocket<'_>) -> io::Result<()> + 'static,
    ) -> Response {
        let lists = |name, wanted: &[u8]| {
            self.head
                .values(name)
                .flat_map(members)
                .any(|member| member.eq_ignore_ascii_case(wanted))
        };
        let is_upgrade = self.method() == Method::GET
            && lists("connection", b"upgrade")
            && lists("upgrade", b"websocket");
        let key =
            self.header("sec-websocket-key").filter(|key| is_upgrade && key.len() == KEY_BYTES);
        let (Some(key), Some(VERSION)) = (key, self.header("sec-websocket-version")) else {
            let error = Error::bad_request(format!("this needs a WebSocket of version {VERSION}"));
            return error.into_response().with_header(header::SEC_WEBSOCKET_VERSION, VERSION);
        };
        if self.is_from_a_foreign_page() {
            let message = "the page's Origin is not this Host, and is not allowed by CORS";
            return Error::new(StatusCode::FORBIDDEN, "cross_origin", message).into_response();
        }
        let mut groups = self.destination.into_iter().flat_map(Destination::groups);
        let bytes_max = groups.find_map(|group| group.max_body_bytes);
        Response::upgrade("websocket", move |connection| session::run(connection, bytes_max, serve))
            .with_header(header::SEC_WEBSOCKET_ACCEPT, derive_accept_key(key.as_bytes()))
    }

    fn is_from_a_foreign_page(&self) -> bool {
        let is_ours = |origin: &[u8]| {
            let host = origin.strip_prefix(b"http://").or(origin.strip_prefix(b"https://"));
            let hosts = host.zip(self.header("host"));
            hosts.is_some_and(|(theirs, ours)| theirs.eq_ignore_ascii_case(ours.as_bytes()))
        };
        !self.is_origin_allowed && !self.head.values("origin").all(is_ours)
    }
}
