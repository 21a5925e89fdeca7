//! A TLS session over a socket, for coroutines and for futures.

use std::fmt;
use std::io::{self, IoSlice, Read, Write};
use std::net::Shutdown;
use std::task::Context;
use std::time::Duration;

use rustls::pki_types::CertificateDer;

use super::certificate::Certificate;
use crate::net::{InputBuffer, Polled, Stream};
use crate::{sync, time};

const GOODBYE_TIMEOUT: Duration = Duration::from_secs(1);

/// The inside of [`Stream::Tls`].
pub struct TlsStream {
    pub(crate) socket: Stream,
    /// Never held across a wait, so a parked reader does not stop the writer.
    session: parking_lot::Mutex<rustls::Connection>,
    received: sync::Mutex<InputBuffer>,
    /// Records on their way out. Any that a failed write has left here bar further writes.
    unsent: sync::Mutex<Vec<u8>>,
}

impl TlsStream {
    pub(super) fn shake_hands(
        mut session: rustls::Connection,
        socket: Stream,
    ) -> io::Result<Stream> {
        while session.is_handshaking() || session.wants_write() {
            session.complete_io(&mut &socket)?;
        }
        let (received, unsent) = Default::default();
        Ok(Stream::Tls(Box::new(TlsStream { socket, session: session.into(), received, unsent })))
    }

    /// Runs `write` on the session, and sends the records that it makes.
    fn send<R>(
        &self,
        write: impl FnOnce(&mut rustls::Connection) -> io::Result<R>,
    ) -> io::Result<R> {
        let mut unsent = self.unsent.lock()?;
        if !unsent.is_empty() {
            // The caller was told that those bytes were not written, and may be repeating them.
            return Err(io::Error::new(
                io::ErrorKind::BrokenPipe,
                "an earlier write was cut short",
            ));
        }
        let result = encrypt(&mut self.session.lock(), &mut unsent, write)?;
        write_out(&mut unsent, &self.socket).map(|()| result)
    }

    /// The certificate that the other side showed, in DER. Never parks.
    pub fn peer_certificate(&self) -> Option<CertificateDer<'static>> {
        self.session.lock().peer_certificates()?.first().cloned()
    }

    /// The subject of that certificate as RFC 4514 writes it, such as `CN=ann,O=Acme`. Never parks.
    pub fn peer_subject(&self) -> Option<String> {
        Some(Certificate::parse(&self.peer_certificate()?)?.subject())
    }

    /// The common name in that subject. Never parks.
    pub fn peer_common_name(&self) -> Option<String> {
        Certificate::parse(&self.peer_certificate()?)?.common_name()
    }

    #[cfg(feature = "http2")]
    pub(crate) fn has_agreed_on_http2(&self) -> bool {
        self.session.lock().alpn_protocol() == Some(super::HTTP2.as_bytes())
    }

    pub(crate) fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        let say_goodbye = || self.send(say_goodbye);
        match how {
            Shutdown::Read => {}
            Shutdown::Write => say_goodbye()?,
            // This is how a stuck writer is woken, so it cannot wait long for its turn to write.
            Shutdown::Both => drop(time::timeout(GOODBYE_TIMEOUT, say_goodbye)),
        }
        self.socket.shutdown(how)
    }

    pub(crate) fn is_quiet(&self) -> bool {
        let has_input =
            self.received.try_lock().is_none_or(|received| !received.available().is_empty());
        !has_input && self.session.lock().wants_read() && self.socket.is_quiet()
    }
}

/// Runs `write` on the session, and adds the records that it makes to `unsent`.
fn encrypt<R>(
    session: &mut rustls::Connection,
    unsent: &mut Vec<u8>,
    write: impl FnOnce(&mut rustls::Connection) -> io::Result<R>,
) -> io::Result<R> {
    let result = write(session)?;
    while session.wants_write() {
        session.write_tls(unsent)?;
    }
    Ok(result)
}

fn write_out(unsent: &mut Vec<u8>, mut socket: impl Write) -> io::Result<()> {
    while !unsent.is_empty() {
        let count = socket.write(unsent)?;
        unsent.drain(..count);
    }
    unsent.shrink_to(1024);
    Ok(())
}

fn decrypt(
    session: &parking_lot::Mutex<rustls::Connection>,
    received: &mut InputBuffer,
    mut socket: impl Read,
    buffer: &mut [u8],
) -> io::Result<usize> {
    loop {
        match session.lock().reader().read(buffer) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            read => return read,
        }
        if received.available().is_empty() {
            received.fill(&mut socket)?;
        }
        let mut session = session.lock();
        let count = session.read_tls(&mut received.available())?;
        received.consume(count);
        session
            .process_new_packets()
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
    }
}

impl Read for &TlsStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        decrypt(&self.session, &mut *self.received.lock()?, &self.socket, buffer)
    }
}

/// For futures. Where the calls above would park, these leave a waker and say `WouldBlock`.
impl TlsStream {
    pub(crate) fn try_read(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> io::Result<usize> {
        decrypt(&self.session, self.received.get_mut(), Polled(&mut self.socket, context), buffer)
    }

    /// Takes nothing while earlier records are unsent, and may leave its own for `try_flush`.
    pub(crate) fn try_write(
        &mut self,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> io::Result<usize> {
        self.try_flush(context)?;
        let write = |session: &mut rustls::Connection| session.writer().write_vectored(parts);
        let count = encrypt(self.session.get_mut(), self.unsent.get_mut(), write)?;
        match self.try_flush(context) {
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => Err(error),
            _ => Ok(count),
        }
    }

    pub(crate) fn try_flush(&mut self, context: &mut Context<'_>) -> io::Result<()> {
        let mut socket = Polled(&mut self.socket, context);
        write_out(self.unsent.get_mut(), &mut socket).and_then(|()| socket.flush())
    }

    pub(crate) fn try_shutdown(&mut self, context: &mut Context<'_>) -> io::Result<()> {
        encrypt(self.session.get_mut(), self.unsent.get_mut(), say_goodbye)?;
        self.try_flush(context)?;
        Polled(&mut self.socket, context).shutdown()
    }
}

/// A second call adds nothing.
fn say_goodbye(session: &mut rustls::Connection) -> io::Result<()> {
    session.send_close_notify();
    Ok(())
}

impl Write for &TlsStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.send(|session| session.writer().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Debug for TlsStream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("TlsStream").field(&self.socket).finish()
    }
}
