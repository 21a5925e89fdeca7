//! What a handler is given.

use std::any::{Any, type_name};
use std::borrow::Cow;
use std::fmt;
use std::io::{self, Read};
use std::net::SocketAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;

use super::dispatch::Destination;
use super::incoming::Caller;
use super::types::Extensions;
use super::{
    Error, Head, HeaderMap, HeaderName, HeaderValue, Incoming, Method, Result, parse_json,
};
use crate::server::StopSignal;

/// The milliseconds that the caller will still wait. It becomes the handler's deadline.
pub(crate) const TIMEOUT_HEADER: &str = "timeout-ms";
/// A body's announced length reserves no more than this before its bytes have come.
const RESERVED_BYTES_MAX: u64 = 64 << 10;

/// A request. Its head is borrowed from the connection; reading it gives the body, and parks. Its other
/// calls never park. The children of a [`scope`](crate::scope) can borrow it.
pub struct Request<'a> {
    pub(crate) head: &'a Head,
    pub(crate) body: &'a mut dyn Incoming,
    length: Option<u64>,
    peer: Option<SocketAddr>,
    pub(super) is_framed: bool,
    /// By CORS.
    pub(super) is_origin_allowed: bool,
    pub(super) destination: Option<Destination<'a>>,
    pub(super) params: Option<matchit::Params<'a, 'a>>,
    pub(super) extensions: Extensions,
}

impl<'a> Request<'a> {
    #[inline]
    pub(crate) fn new(
        head: &'a Head,
        body: &'a mut dyn Incoming,
        length: Option<u64>,
        peer: Option<SocketAddr>,
    ) -> Self {
        let (is_framed, is_origin_allowed, destination, params, extensions) = Default::default();
        Request {
            head,
            body,
            length,
            peer,
            is_framed,
            is_origin_allowed,
            destination,
            params,
            extensions,
        }
    }

    pub(crate) fn framed(self) -> Self {
        Request { is_framed: true, ..self }
    }

    #[inline]
    pub(crate) fn into_extensions(self) -> Extensions {
        self.extensions
    }

    /// The same request, with copies of what middleware has inserted.
    #[cfg(feature = "grpc")]
    pub(crate) fn reborrow(&mut self) -> Request<'_> {
        let (params, extensions) = (self.params.clone(), self.extensions.clone());
        Request { body: &mut *self.body, params, extensions, ..*self }
    }

    #[inline]
    pub(super) fn check_body(&mut self) -> Result<()> {
        if self.length == Some(0) { Ok(()) } else { self.body.check() }
    }

    /// The method. A framed call is a `POST`.
    pub fn method(&self) -> &'a Method {
        &self.head.method
    }

    /// The path and query, as they were sent.
    pub fn target(&self) -> &'a str {
        self.head.target()
    }

    /// The path as it was sent, still percent-encoded.
    pub fn path(&self) -> &'a str {
        self.head.path()
    }

    /// The route that matched, such as `/orders/{id}`, with the prefixes that it is nested under.
    pub fn route(&self) -> Option<&'a str> {
        Some(&self.destination?.route?.path)
    }

    /// The outermost one, which has all of the listener's routes.
    #[cfg(feature = "grpc")]
    pub(crate) fn router(&self) -> &'a super::Router {
        self.destination.expect("it has been routed").router
    }

    /// What `{name}` in the route matched, decoded. `None` also if that is not UTF-8.
    pub fn param(&self, name: &str) -> Option<Cow<'a, str>> {
        percent_decode_str(self.params.as_ref()?.get(name)?).decode_utf8().ok()
    }

    /// Like [`param`](Self::param), parsed. A failure is a 400 that names the parameter.
    pub fn parse_param<T: std::str::FromStr<Err: fmt::Display>>(&self, name: &str) -> Result<T> {
        let text = self
            .param(name)
            .ok_or_else(|| Error::bad_request(format!("the path has no usable {name}")))?;
        text.parse()
            .map_err(|error| Error::bad_request(format!("{name} in the path is {text:?}: {error}")))
    }

    /// The first query parameter of this name, decoded.
    pub fn query_param(&self, name: &str) -> Option<Cow<'a, str>> {
        self.query_params(name).next()
    }

    /// Every query parameter of this name, decoded.
    pub fn query_params(&self, name: &str) -> impl Iterator<Item = Cow<'a, str>> {
        let pairs = form_urlencoded::parse(self.head.query().as_bytes());
        pairs.filter(move |pair| pair.0 == name).map(|pair| pair.1)
    }

    /// The whole query as a serde type, in which a `Vec` takes a key that is repeated. A failure is a
    /// 400 that names the parameter.
    pub fn query<T: DeserializeOwned>(&self) -> Result<T> {
        parse_form(self.head.query().as_bytes(), "query")
    }

    /// The first header of this name, in any case, if it is UTF-8.
    pub fn header(&self, name: &str) -> Option<&'a str> {
        self.head.header(name)
    }

    /// A copy of all headers.
    pub fn headers(&self) -> HeaderMap {
        let copy = |(name, value)| {
            Some((HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(value).ok()?))
        };
        self.head.fields().filter_map(copy).collect()
    }

    /// The user and the password of `Authorization: Basic`.
    pub fn basic_auth(&self) -> Option<(String, String)> {
        let decoded = STANDARD.decode(self.credentials("basic")?).ok()?;
        let (user, password) = str::from_utf8(&decoded).ok()?.split_once(':')?;
        Some((user.into(), password.into()))
    }

    /// The token of `Authorization: Bearer`.
    pub fn bearer_token(&self) -> Option<&'a str> {
        self.credentials("bearer")
    }

    fn credentials(&self, wanted_scheme: &str) -> Option<&'a str> {
        let (scheme, credentials) = self.header("authorization")?.split_once(' ')?;
        scheme.eq_ignore_ascii_case(wanted_scheme).then(|| credentials.trim())
    }

    /// The client's address, or `None` on a Unix socket.
    pub fn peer(&self) -> Option<SocketAddr> {
        self.peer
    }

    /// Whether the client uses TLS, to this server or to a proxy that says so in a PROXY header.
    pub fn is_tls(&self) -> bool {
        self.body.caller().is_some_and(|caller| caller.origin().is_tls)
    }

    /// Whether it came on a [spare connection](crate::server::Endpoint::spare_connections).
    pub fn is_spare(&self) -> bool {
        self.body.caller().is_some_and(|caller| caller.origin().is_spare)
    }

    /// The body's length, if the client has stated it.
    pub fn content_length(&self) -> Option<u64> {
        self.length
    }

    /// The value of this type that [`Router::state`](super::Router::state) shares.
    ///
    /// # Panics
    /// If no router around the route has one.
    #[track_caller]
    pub fn state<T: Any>(&self) -> &'a T {
        let groups = self.destination.into_iter().flat_map(Destination::groups);
        let mut states = groups.flat_map(|group| group.states.iter().rev());
        let Some(state) = states.find_map(|state| state.downcast_ref()) else {
            panic!("no router has a state of the type {}; see Router::state", type_name::<T>());
        };
        state
    }

    /// Leaves `value` for later middleware and the handler, which [`get`](Self::get) it by its type.
    /// It is dropped once the response has been written, or queued if it is short, so it may be a guard.
    pub fn insert(&mut self, value: impl Any + Clone + Send + Sync) {
        self.extensions.insert(value);
    }

    /// The value of this type that middleware has [inserted](Self::insert). A failure is a 500, so a
    /// route that was left outside its login stays shut.
    pub fn get<T: Any + Send + Sync>(&self) -> Result<&T> {
        let missing = || Error::internal(format!("no middleware inserted a {}", type_name::<T>()));
        self.extensions.get().ok_or_else(missing)
    }

    /// What tells that the server is stopping, for a handler that may wait long.
    pub fn stop_signal(&self) -> StopSignal {
        self.body.caller().map_or_else(StopSignal::new, Caller::stop_signal)
    }

    /// All the values that middleware has [inserted](Self::insert).
    pub fn extensions(&self) -> &Extensions {
        &self.extensions
    }

    /// See [`extensions`](Self::extensions).
    pub fn extensions_mut(&mut self) -> &mut Extensions {
        &mut self.extensions
    }

    /// Parks until the rest of the body is here.
    pub fn bytes(&mut self) -> Result<Vec<u8>> {
        let mut bytes =
            Vec::with_capacity(self.length.unwrap_or(0).min(RESERVED_BYTES_MAX) as usize);
        self.body.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Like [`bytes`](Self::bytes). A body that is not UTF-8 is a 400. Parks.
    pub fn text(&mut self) -> Result<String> {
        String::from_utf8(self.bytes()?)
            .map_err(|error| Error::bad_request(format!("the body is not UTF-8: {error}")))
    }

    /// Like [`bytes`](Self::bytes). A failure is a 400 that names the field at fault. Parks.
    pub fn json<T: DeserializeOwned>(&mut self) -> Result<T> {
        parse_json(&self.bytes()?)
    }

    /// Like [`query`](Self::query), for the body of an HTML form. Parks.
    pub fn form<T: DeserializeOwned>(&mut self) -> Result<T> {
        parse_form(&self.bytes()?, "form")
    }

    /// Like [`json`](Self::json), with a 413 past `bytes_max`, for a server whose other routes need a
    /// large `max_body_bytes`.
    pub fn json_within<T: DeserializeOwned>(&mut self, bytes_max: u64) -> Result<T> {
        let mut bytes = Vec::new();
        if self.length.is_some_and(|length| length > bytes_max)
            || self.take(bytes_max.saturating_add(1)).read_to_end(&mut bytes)? as u64 > bytes_max
        {
            return Err(Error::too_large(bytes_max));
        }
        parse_json(&bytes)
    }
}

fn parse_form<T: DeserializeOwned>(encoded: &[u8], place: &str) -> Result<T> {
    serde_path_to_error::deserialize(serde_html_form::Deserializer::from_bytes(encoded))
        .map_err(|error| Error::bad_request(format!("in the {place}, {error}")))
}

impl Read for Request<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.body.read(buffer)
    }
}

/// It leaves out the headers, which may hold secrets.
impl fmt::Debug for Request<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {:?}", self.method(), self.path())
    }
}
