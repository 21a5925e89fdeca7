//! Noticing that a request's client has gone.

use super::{Error, Request, Result, StatusCode};
use crate::server::interrupt_on;

/// As nginx logs it. No client ever reads it.
const CLIENT_CLOSED_REQUEST: u16 = 499;

impl Request<'_> {
    /// Whether the client has closed its connection, or at least its sending half. A handler is never
    /// stopped for that unless it asks to be. Never parks.
    pub fn is_client_gone(&self) -> bool {
        self.body.connection().is_some_and(|connection| connection.stream().is_peer_gone())
    }

    /// Runs `work`, whose waits fail once the [client is gone](Self::is_client_gone). A failure is then
    /// a 499 with the code `client_gone`. It suits a long poll, or a costly read. Parks.
    pub fn while_connected<T, E: Into<Error>>(
        &self,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T> {
        let Some(connection) = self.body.connection() else { return work().map_err(E::into) };
        let has_left = || connection.stream().await_peer_gone().is_ok();
        interrupt_on(has_left, work)?.map_err(|error| match self.is_client_gone() {
            true => {
                let status = StatusCode::from_u16(CLIENT_CLOSED_REQUEST).expect("it has 3 digits");
                Error::new(status, "client_gone", "the client closed its connection")
            }
            false => error.into(),
        })
    }
}
