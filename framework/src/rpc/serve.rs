//! One framed connection, call after call.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::SocketAddr;

use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::frame::{self, Call, LENGTH_BYTES, TERMS_PATH, Terms};
use crate::http::types::Extensions;
use crate::http::{
    Error, Head, IntoResponse, Json, Method, Patience, Request, Response, Router, Whole, parse_json,
};
use crate::server::{Connection, Endpoint, Server, with_last_chance};

impl Server {
    /// Serves the controllers of `router`, with its middleware, over [framed TCP](crate::rpc). See
    /// [`listen`](Self::listen). Parks while it binds.
    pub fn framed(
        &mut self,
        endpoint: impl Into<Endpoint>,
        router: impl Into<Router>,
    ) -> io::Result<SocketAddr> {
        let router = router.into();
        router.start_counting_failures();
        self.listen_as("framed TCP", endpoint, move |connection| serve(connection, &router))
    }
}

impl Router {
    /// Like [`serve`](Self::serve), for framed TCP. Parks.
    pub fn serve_framed(&self, connection: &mut Connection) -> io::Result<()> {
        connection.forget_requests();
        serve(connection, self)
    }
}

fn serve(connection: &mut Connection, router: &Router) -> io::Result<()> {
    let mut head = Head::default();
    head.method = Method::POST;
    while connection.next_request()? {
        if let Err(error) = await_frame(connection)? {
            connection.write_all(&reply(None, &error.into_response())?)?;
            connection.linger();
            return Ok(());
        }
        let payload = frame::payload(connection.input.available()).expect("it has arrived");
        let frame_bytes = LENGTH_BYTES + payload.len();
        let mut kept_until_written = Extensions::new();
        let (reply, was_request) = match payload {
            [] => (Vec::new(), false),
            payload => answer(payload, connection, &mut head, router, &mut kept_until_written)?,
        };
        connection.input.consume(frame_bytes);
        if !was_request {
            connection.was_no_request();
        }
        with_last_chance(|| connection.write_all(&reply))?;
    }
    Ok(())
}

/// The inner error is for the client.
fn await_frame(connection: &mut Connection) -> io::Result<Result<(), Error>> {
    let limits = connection.limits();
    let (body_bytes_max, mut patience) = (limits.max_body_bytes, Patience::new(limits));
    let frame_bytes_max = body_bytes_max.saturating_add(limits.max_head_bytes as u64);
    loop {
        let input = connection.input.available();
        if frame::announced_length(input).is_some_and(|length| length as u64 > frame_bytes_max) {
            return Ok(Err(Error::too_large(body_bytes_max)));
        }
        if frame::payload(input).is_some() {
            connection.begin_request();
            return Ok(Ok(()));
        }
        // Slow senders must not use up the places of requests.
        connection.end_request();
        match patience.read(|| connection.fill()) {
            Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                return Ok(Err(Error::too_slow()));
            }
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            filled => filled?,
        };
    }
}

/// Returns the reply, and whether the call counts as a request.
fn answer(
    payload: &[u8],
    connection: &Connection,
    head: &mut Head,
    router: &Router,
    extensions: &mut Extensions,
) -> io::Result<(Vec<u8>, bool)> {
    let call: Call<'_> = match serde_json::from_slice(payload) {
        Ok(call) => call,
        Err(error) => return Ok((refuse_malformed(payload, &error)?, true)),
    };
    let limits = connection.limits();
    if call.path == TERMS_PATH {
        let millis = limits.idle_timeout.as_nanos().div_ceil(1_000_000);
        let terms = Terms { idle_timeout_ms: millis.try_into().unwrap_or(u64::MAX) };
        return Ok((reply(call.id, &Json(terms).into_response())?, false));
    }

    head.start(&call.path);
    for (name, value) in call.head.iter().flatten() {
        match value {
            Value::String(text) => head.add_field(name.as_bytes(), text.as_bytes()),
            other => head.add_field(name.as_bytes(), other.to_string().as_bytes()),
        }
    }
    let bytes = call.body.map_or(&[][..], |body| body.get().as_bytes());
    let mut body = Whole::new(bytes, limits.max_body_bytes, Some(connection));
    let length = Some(bytes.len() as u64);
    let mut request = Request::new(head, &mut body, length, connection.peer()).framed();
    let is_shed = connection.shed_if_overloaded();
    let response = head.trace().enter(|| router.answer(&mut request, is_shed));
    *extensions = request.into_extensions();
    Ok((encode_reply(call.id, &response, is_shed)?, true))
}

/// The refusal carries the call's id if that much can be read.
fn refuse_malformed(payload: &[u8], error: &serde_json::Error) -> io::Result<Vec<u8>> {
    let members = parse_json::<BTreeMap<String, Box<RawValue>>>(payload).ok();
    let id = members.as_ref().and_then(|members| members.get("id"));
    let error = Error::bad_request(format!(
        "a frame has to be {{\"id\", \"path\", \"head\"?, \"body\"}}: {error}"
    ));
    reply(id.map(|id| &**id), &error.into_response())
}

fn reply(id: Option<&RawValue>, response: &Response) -> io::Result<Vec<u8>> {
    encode_reply(id, response, false)
}

fn encode_reply(id: Option<&RawValue>, response: &Response, shed: bool) -> io::Result<Vec<u8>> {
    #[derive(Serialize)]
    struct Fields<'a> {
        id: Option<&'a RawValue>,
        status: u16,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        shed: bool,
        head: BTreeMap<&'a str, &'a str>,
    }

    let status = response.status();
    let head = response
        .extra_headers()
        .filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
    let fields = Fields { id, status: status.as_u16(), shed, head: head.collect() };
    // Middleware may answer with anything, but a frame holds only JSON.
    match response.bytes() {
        Some(json @ [_, ..]) if response.is_json() => frame::encode(&fields, json),
        Some(text) if status.is_success() => frame::encode(
            &fields,
            &serde_json::to_vec(
                &Some(String::from_utf8_lossy(text)).filter(|text| !text.is_empty()),
            )?,
        ),
        other => {
            let error = Error::from_reply(status, other.unwrap_or_default()).into_response();
            frame::encode(&fields, error.bytes().expect("an error is not streamed"))
        }
    }
}
