//! Connections between nodes. Each has one purpose, which its greeting names.
//!
//! ```text
//! | length u32 | a message, in postcard's encoding | any bytes that the message announces |
//! ```

use std::io::{self, BufWriter, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use plainsail::net::{Stream, TcpStream};
use plainsail::time;
use plainsail::tls::Connector;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::settings::Timing;
use crate::store::replica::NodeId;

/// Of the messages and of the log's operations. Nodes that differ in it do not talk.
pub const VERSION: u32 = 1;
/// Smaller parts are gathered into one write, which is one record of TLS.
const GATHER_BYTES: usize = 16 << 10;
/// After this long without a sign of the peer's machine, the kernel asks for one.
const KEEPALIVE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub version: u32,
    /// Always 0, until a process can be in several groups.
    pub group: u32,
    pub from: String,
    pub purpose: Purpose,
}

/// The answer to a greeting.
pub type Welcome = Result<(), String>;

/// The numbers are the cluster and the node that the caller expects to find.
#[derive(Serialize, Deserialize)]
pub enum Purpose {
    Reports,
    Calls(u64, NodeId),
    Entries(u64, NodeId),
    Files(u64),
    /// A client's connection, for the leader.
    Relay(u64),
}

#[derive(Clone)]
pub struct Dialer {
    own_address: Arc<str>,
    connector: Option<Connector>,
    timing: Timing,
}

impl Dialer {
    pub fn new(own_address: &str, connector: Option<Connector>, timing: Timing) -> Dialer {
        Dialer { own_address: own_address.into(), connector, timing }
    }

    pub fn timing(&self) -> Timing {
        self.timing
    }

    /// Parks until the node at `address` has welcomed us.
    pub fn dial(&self, address: &str, purpose: Purpose) -> io::Result<Stream> {
        time::timeout(self.timing.silence(), || {
            let socket = TcpStream::connect(address)?;
            socket.set_keepalive(KEEPALIVE)?;
            let stream = match &self.connector {
                Some(connector) => connector.connect("plainsail-queue", socket)?,
                None => socket.into(),
            };
            let wire = Wire::new(&stream, Duration::MAX);
            let from = self.own_address.to_string();
            // A refusal of our key may come before this leaves, and says more than a failed write.
            let sent = wire.send(&Greeting { version: VERSION, group: 0, from, purpose });
            wire.receive::<Welcome>()?.map_err(io::Error::other)?;
            sent.map(|()| stream)
        })
    }
}

/// A connection whose calls park, and fail if it makes no progress for some time.
#[derive(Clone, Copy)]
pub struct Wire<'a> {
    stream: &'a Stream,
    patience: Duration,
}

impl<'a> Wire<'a> {
    pub fn new(stream: &'a Stream, patience: Duration) -> Wire<'a> {
        Wire { stream, patience }
    }

    pub fn send<T: Serialize>(self, message: &T) -> io::Result<()> {
        self.send_with(message, [])
    }

    pub fn send_with<'b>(
        mut self,
        message: &impl Serialize,
        parts: impl IntoIterator<Item = &'b [u8]>,
    ) -> io::Result<()> {
        let mut frame = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
        let length = u32::try_from(frame.len() - 4).map_err(io::Error::other)?;
        frame[..4].copy_from_slice(&length.to_le_bytes());
        let mut parts = parts.into_iter().peekable();
        if parts.peek().is_none() {
            return self.write_all(&frame);
        }
        let mut output = BufWriter::with_capacity(GATHER_BYTES, self);
        let mut write = || {
            output.write_all(&frame)?;
            parts.try_for_each(|part| output.write_all(part))?;
            output.flush()
        };
        let written = write();
        // Dropping it whole would try a failed write again.
        let _ = output.into_parts();
        written
    }

    pub fn receive<T: DeserializeOwned>(mut self) -> io::Result<T> {
        let mut length = [0; 4];
        self.read_exact(&mut length)?;
        let frame = self.receive_bytes(u32::from_le_bytes(length) as usize)?;
        postcard::from_bytes(&frame).map_err(io::Error::other)
    }

    pub fn receive_bytes(mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.read_exact(&mut bytes).map(|()| bytes)
    }
}

impl Read for Wire<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        time::timeout(self.patience, || self.stream.read(buffer))
    }
}

impl Write for Wire<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        time::timeout(self.patience, || self.stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
