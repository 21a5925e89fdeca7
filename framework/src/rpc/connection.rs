//! One of a client's connections.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use serde::Serialize;

use super::frame::{self, HEARTBEAT, LENGTH_BYTES, Reply, TERMS_PATH, Terms};
use crate::http::StatusCode;
use crate::net::{InputBuffer, Stream, TcpStream, UnixStream};
use crate::pool::Resource;

/// Where connections go.
#[derive(Clone)]
pub(super) struct Target {
    pub address: String,
    pub reply_bytes_max: usize,
    #[cfg(feature = "tls")]
    pub tls: Option<(crate::tls::Connector, String)>,
}

pub(super) struct Connection {
    stream: Stream,
    input: InputBuffer,
    last_id: u64,
    /// A call has begun, and its reply has not been read.
    is_mid_call: bool,
    /// Half of the server's idle timeout. `None` if the server allows one call only.
    heartbeat_interval: Option<Duration>,
}

fn malformed(problem: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the reply is malformed: {problem}"))
}

impl Connection {
    /// Connects, and asks the server for its terms.
    pub fn open(target: &Target) -> io::Result<Connection> {
        let stream: Stream = match target.address.strip_prefix("unix:") {
            Some(path) => UnixStream::connect(path)?.into(),
            None => TcpStream::connect(&target.address)?.into(),
        };
        #[cfg(feature = "tls")]
        let stream = match &target.tls {
            Some((connector, host)) => connector.connect(host, stream)?,
            None => stream,
        };
        let input = InputBuffer::default();
        let mut connection =
            Connection { stream, input, last_id: 0, is_mid_call: false, heartbeat_interval: None };
        connection.send(TERMS_PATH, &BTreeMap::new(), b"null")?;
        let read_terms = |_, reply: &Reply<'_>| serde_json::from_str::<Terms>(reply.body.get());
        let millis = connection
            .receive(target.reply_bytes_max, read_terms)?
            .map_err(malformed)?
            .idle_timeout_ms;
        connection.heartbeat_interval = (millis > 0).then(|| Duration::from_millis(millis) / 2);
        Ok(connection)
    }

    /// After an error the server has not had the whole frame, so the call has not run.
    pub fn send(&mut self, path: &str, head: &BTreeMap<&str, &str>, body: &[u8]) -> io::Result<()> {
        #[derive(Serialize)]
        struct Fields<'a> {
            id: u64,
            path: &'a str,
            head: &'a BTreeMap<&'a str, &'a str>,
        }

        self.last_id += 1;
        self.is_mid_call = true;
        self.stream.write_all(&frame::encode(&Fields { id: self.last_id, path, head }, body)?)
    }

    pub fn receive<T>(
        &mut self,
        bytes_max: usize,
        read: impl FnOnce(StatusCode, &Reply<'_>) -> T,
    ) -> io::Result<T> {
        loop {
            let input = self.input.available();
            if frame::announced_length(input).is_some_and(|length| length > bytes_max) {
                return Err(malformed(format!(
                    "it is over {bytes_max} bytes, or this is no framed listener"
                )));
            }
            match frame::payload(input).map(<[u8]>::len) {
                Some(0) => self.input.consume(LENGTH_BYTES),
                Some(_) => break,
                None if self.input.fill(&self.stream)? > 0 => {}
                None => {
                    return Err(io::Error::new(
                        io::ErrorKind::UnexpectedEof,
                        "the server closed the connection",
                    ));
                }
            }
        }
        let payload = frame::payload(self.input.available()).expect("it has arrived");
        let reply: Reply<'_> = serde_json::from_slice(payload).map_err(malformed)?;
        let status = StatusCode::from_u16(reply.status).map_err(malformed)?;
        match reply.id {
            // The server could not read the frame, and is closing.
            None if !status.is_success() => self.heartbeat_interval = None,
            id if id != Some(self.last_id) => return Err(malformed("it answers another call")),
            _ => {}
        }
        let (result, frame_bytes) = (read(status, &reply), LENGTH_BYTES + payload.len());
        self.input.consume(frame_bytes);
        self.is_mid_call = false;
        Ok(result)
    }
}

impl Resource for Connection {
    fn is_reusable(&self) -> bool {
        !self.is_mid_call && self.heartbeat_interval.is_some()
    }

    fn seems_open(&mut self) -> bool {
        self.input.available().is_empty() && self.stream.is_quiet()
    }

    fn check(&mut self) -> io::Result<()> {
        self.stream.write_all(&HEARTBEAT)
    }

    fn heartbeat_interval(&self) -> Option<Duration> {
        self.heartbeat_interval
    }
}
