//! One socket to the server: logging in, sending commands and reading replies.

use std::error::Error as StdError;
use std::io::{self, Write};
use std::time::Duration;
use std::{fmt, mem};

use plainsail::net::Stream;
use plainsail::pool::{Resource, is_outage};
use plainsail::time;
use redis::{Cmd, Parser, Value, cmd};

use crate::Error;
use crate::residue::Residue;
use crate::target::Target;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Session {
    stream: Stream,
    parser: Parser,
    residue: Residue,
    /// Its server is a replica. After a failover, a new connection may reach the primary.
    is_demoted: bool,
    /// An exchange was cut short, so the next reply may be an old one.
    is_broken: bool,
}

impl Session {
    pub fn open(target: &Target) -> io::Result<Session> {
        time::timeout(CONNECT_TIMEOUT, || {
            let (stream, login) = (target.dial()?, target.login());
            let mut session = Session {
                stream,
                parser: Parser::new(),
                residue: Residue::default(),
                is_demoted: false,
                is_broken: false,
            };
            if let Some(password) = login.password() {
                session.demand(cmd("AUTH").arg(login.username()).arg(password))?;
            }
            if login.db() != 0 {
                session.demand(cmd("SELECT").arg(login.db()))?;
            }
            session.residue = Residue::default();
            session.check()?;
            Ok(session)
        })
    }

    /// Runs a command that has to succeed. A refusal is lasting, unless it says "not now".
    pub fn demand(&mut self, command: &Cmd) -> io::Result<()> {
        let reply = self.exchange(&command.get_packed_command(), 1)?.pop();
        let Some(Value::ServerError(refusal)) = reply else { return Ok(()) };
        let is_full =
            refusal.details().is_some_and(|text| text.starts_with("max number of clients"));
        let kind = match refusal.code() {
            "LOADING" | "BUSY" | "MASTERDOWN" => io::ErrorKind::ResourceBusy,
            _ if is_full => io::ErrorKind::ResourceBusy,
            // A user may be barred from PING and allowed all else.
            "NOPERM" if command.get_packed_command().ends_with(b"\nPING\r\n") => return Ok(()),
            _ => io::ErrorKind::InvalidInput,
        };
        Err(io::Error::new(kind, Error::from(refusal)))
    }

    /// Sends commands, and reads `count` replies.
    pub fn exchange(&mut self, packed: &[u8], count: usize) -> io::Result<Vec<Value>> {
        if mem::replace(&mut self.is_broken, true) {
            let message = "an earlier command broke this connection; take another";
            return Err(io::Error::new(io::ErrorKind::NotConnected, message));
        }
        self.residue.note(packed);
        if count == 0 {
            self.residue.note_unread_reply();
        }
        self.stream.write_all(packed)?;
        let replies = (0..count).map(|_| self.receive()).collect::<io::Result<Vec<_>>>()?;
        self.is_broken = false;
        let is_replica =
            |reply: &Value| matches!(reply, Value::ServerError(it) if it.code() == "READONLY");
        self.is_demoted |= replies.iter().any(is_replica);
        Ok(replies)
    }

    pub fn send(&mut self, command: &Cmd) -> io::Result<()> {
        self.stream.write_all(&command.get_packed_command())
    }

    /// A timeout loses nothing: the parser keeps what it has of a reply.
    pub fn receive(&mut self) -> io::Result<Value> {
        let mut reader = Reader { stream: &self.stream, failure: None };
        self.parser.parse_value(&mut reader).map_err(|error| {
            let kind = if error.is_io_error() {
                io::ErrorKind::UnexpectedEof
            } else {
                io::ErrorKind::InvalidData
            };
            reader.failure.take().unwrap_or_else(|| io::Error::new(kind, error))
        })
    }

    pub fn is_quiet(&self) -> bool {
        self.stream.is_quiet()
    }

    pub fn is_broken(&self) -> bool {
        self.is_broken
    }
}

/// Keeps the socket's own error, which cannot be had back from the parser.
struct Reader<'a> {
    stream: &'a Stream,
    failure: Option<io::Error>,
}

impl io::Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.read(buffer).map_err(|error| self.failure.insert(error).kind().into())
    }
}

impl Resource for Session {
    fn is_reusable(&self) -> bool {
        !self.is_broken && !self.is_demoted && self.residue.is_empty()
    }

    fn seems_open(&mut self) -> bool {
        self.is_quiet()
    }

    fn check(&mut self) -> io::Result<()> {
        self.demand(&cmd("PING"))
    }

    fn is_passing(failure: &io::Error) -> bool {
        is_outage(failure)
    }
}

/// The redis crate's error shows only the causes of an `io::Error`, so this makes that error one of
/// them. A handler's `?` can then tell a deadline from a failure.
pub(crate) fn into_redis_error(error: io::Error) -> Error {
    #[derive(Debug)]
    struct Cause(io::Error);

    impl fmt::Display for Cause {
        fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            self.0.fmt(formatter)
        }
    }

    impl StdError for Cause {
        fn source(&self) -> Option<&(dyn StdError + 'static)> {
            Some(&self.0)
        }
    }

    error.downcast().unwrap_or_else(|error| io::Error::new(error.kind(), Cause(error)).into())
}
