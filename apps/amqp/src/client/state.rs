//! A connection's protocol state. It takes frames and queues bytes, and never touches the socket.

use std::collections::BTreeMap;

use super::channel_state::ChannelState;
use super::traffic::Traffic;
use super::{Error, Reply, Result};
use crate::wire::{Decoded, Frame, FrameKind, Method, connection, decode_method};

#[derive(Default)]
pub(super) struct State {
    pub traffic: Traffic,
    pub channels: BTreeMap<u16, ChannelState>,
    pub parked_callers: usize,
    pub blocked: Option<String>,
    /// Why calls fail. Once it is set, nothing but the closing handshake is sent or heeded.
    pub failure: Option<Error>,
    /// How the connection ended, once nothing more is expected from the broker.
    pub outcome: Option<Result<()>>,
}

impl State {
    /// A channel stays in the map for as long as it has a handle.
    #[inline]
    pub fn channel(&mut self, id: u16) -> (&mut ChannelState, &mut Traffic) {
        (self.channels.get_mut(&id).expect("the channel has a handle"), &mut self.traffic)
    }

    pub fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    pub fn may_read(&self) -> bool {
        self.failure.is_some()
            || self.traffic.has_few_unread()
            || (self.parked_callers > 0 && !self.traffic.is_overrun())
    }

    pub fn begin_close(&mut self) {
        if self.failure.is_none() {
            let close = connection::Close { reply_code: 200, ..Default::default() };
            self.traffic.send_own(0, Method::Connection(connection::AMQPMethod::Close(close)));
            self.fail(Error::Closed);
        }
    }

    /// The first outcome stands.
    pub fn end(&mut self, outcome: Result<()>) {
        let outcome = self.outcome.get_or_insert(outcome).clone();
        self.fail(outcome.err().unwrap_or(Error::Closed));
    }

    fn fail(&mut self, error: Error) {
        self.channels.values_mut().for_each(|channel| channel.fail(error.clone()));
        self.failure.get_or_insert(error);
        self.traffic.reader.wake();
        self.traffic.writer.wake();
        self.traffic.callers.wake();
    }

    /// Frees a channel's number once neither side can use it.
    pub fn retire_if_done(&mut self, id: u16) {
        if self.channels.get(&id).is_some_and(ChannelState::is_done) {
            self.channels.remove(&id);
        }
    }

    #[inline]
    pub fn receive(&mut self, frame: Frame<'_>) -> Result<()> {
        match (frame.kind, frame.channel) {
            (FrameKind::Heartbeat, _) => Ok(()),
            (FrameKind::Method, 0) => self.receive_own(frame.payload),
            _ if self.failure.is_some() => Ok(()),
            (_, id) => {
                let unknown = || Error::Protocol(format!("channel {id} is not open"));
                let channel = self.channels.get_mut(&id).ok_or_else(unknown)?;
                channel.receive(frame, &mut self.traffic)?;
                if channel.is_done() {
                    self.channels.remove(&id);
                }
                Ok(())
            }
        }
    }

    fn receive_own(&mut self, payload: &[u8]) -> Result<()> {
        use connection::AMQPMethod::{Blocked, Close, CloseOk, Unblocked};
        let method = match decode_method(payload)? {
            Decoded::Other(method) => *method,
            other => return Err(Error::unexpected(other)),
        };
        match method {
            Method::Connection(Blocked(blocked)) => self.blocked = Some(blocked.reason.into()),
            Method::Connection(Unblocked(_)) => self.blocked = None,
            Method::Connection(CloseOk(_)) if self.failure.is_some() => self.end(Ok(())),
            Method::Connection(Close(close)) => {
                self.traffic.send_own(0, Method::Connection(CloseOk(connection::CloseOk {})));
                let reply = Reply::new(close.reply_code, close.reply_text);
                self.end(Err(Error::ConnectionClosed(reply)));
            }
            other => return Err(Error::unexpected(other)),
        }
        Ok(())
    }
}
