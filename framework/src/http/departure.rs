//! Noticing that a request's client has gone.

use super::incoming::Caller;
use super::{Error, Request, Result, StatusCode};
use crate::server::interrupt_on;

/// As nginx logs it. No client ever reads it.
const CLIENT_CLOSED_REQUEST: u16 = 499;

pub(super) fn client_gone() -> Error {
    let status = StatusCode::from_u16(CLIENT_CLOSED_REQUEST).expect("it has 3 digits");
    Error::new(status, "client_gone", "the client closed its connection")
}

impl Request<'_> {
    /// Whether the client has closed its connection, or at least its sending half. Over HTTP/1.1 a
    /// handler is never stopped for that unless it asks to be. Over HTTP/2 it is cancelled, as it is
    /// when its stream is reset. Never parks.
    pub fn is_client_gone(&self) -> bool {
        self.body.caller().is_some_and(Caller::is_gone)
    }

    /// Runs `work`, whose waits fail once the [client is gone](Self::is_client_gone). A failure is then
    /// a 499 with the code `client_gone`. It suits a long poll, or a costly read. Parks.
    pub fn while_connected<T, E: Into<Error>>(
        &self,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T> {
        let outcome = match self.body.caller().and_then(Caller::socket) {
            Some(socket) => interrupt_on(|| socket.await_peer_gone().is_ok(), work)?,
            None => work(),
        };
        outcome.map_err(|error| if self.is_client_gone() { client_gone() } else { error.into() })
    }
}
