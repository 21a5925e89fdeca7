//! A channel: calls, publishing, confirms and transactions.

use std::sync::Arc;
use std::{fmt, mem};

use super::channel_state::{Answer, Call, ChannelState};
use super::confirms::Confirms;
use super::traffic::Traffic;
use super::waiters::Step;
use super::{Connection, Error, Message, Result, Returned};
use crate::wire::{FRAME_OVERHEAD_BYTES, Method, Publish, WireError, basic, channel, confirm, tx};

/// A header frame without its properties.
const HEADER_FRAME_BYTES: usize = FRAME_OVERHEAD_BYTES + 12;

/// Sends a request, and gives the fields of its reply.
macro_rules! call {
    ($channel:expr, $class:ident, $module:ident::$request:ident $fields:tt => $reply:ident) => {{
        let request = $module::AMQPMethod::$request($module::$request $fields);
        $channel.call(Method::$class(request)).and_then(|reply| match reply {
            Method::$class($module::AMQPMethod::$reply(fields)) => Ok(fields),
            other => Err($channel.refuse_reply(other)),
        })
    }};
}
pub(super) use call;

/// A channel of a [`Connection`]. Clones share it, from any coroutine or thread, and it closes once
/// the last clone and consumer are dropped.
///
/// Calls that have a reply take turns. One that times out or is cancelled leaves the channel
/// usable: its reply is discarded when it comes.
#[derive(Clone)]
pub struct Channel(Arc<Owner>);

struct Owner {
    connection: Connection,
    id: u16,
}

impl Drop for Owner {
    fn drop(&mut self) {
        let mut state = self.connection.shared().lock();
        let (channel, traffic) = state.channel(self.id);
        channel.begin_close(traffic);
        channel.returned.drain(..).for_each(|returned| traffic.release(&returned.message));
        channel.dropped = true;
        state.retire_if_done(self.id);
    }
}

impl Connection {
    /// Opens a channel. Parks for the broker's reply.
    pub fn channel(&self) -> Result<Channel> {
        let mut state = self.shared().lock();
        state.check()?;
        let limit = state.traffic.tuning.channel_max;
        let id = (1..=limit).find(|id| !state.channels.contains_key(id));
        let id = id.ok_or(Error::OutOfChannels(limit))?;
        state.channels.insert(id, ChannelState::new(id));
        drop(state);
        Channel::open(self.clone(), id)
    }
}

impl Channel {
    fn open(connection: Connection, id: u16) -> Result<Channel> {
        let opened = Channel(Arc::new(Owner { connection, id }));
        // Queued without waiting for room, as dropping `opened` sends a close.
        opened.with(|channel, traffic| {
            channel.check()?;
            channel.call = Call::Sent;
            traffic.send(id, &Method::Channel(channel::AMQPMethod::Open(channel::Open {})))
        })?;
        match opened.await_method()? {
            Method::Channel(channel::AMQPMethod::OpenOk(_)) => Ok(opened),
            other => Err(opened.refuse_reply(other)),
        }
    }

    /// Its number within the connection. Never parks.
    pub fn id(&self) -> u16 {
        self.0.id
    }

    /// Whether neither it nor its connection has ended. Never parks.
    pub fn is_open(&self) -> bool {
        self.with(|channel, _| channel.failure.is_none())
    }

    /// Queues a message. It is written when the caller next parks, together with whatever else is
    /// queued by then. Parks while the output buffer or the confirm window is full; after an error
    /// the message has not been queued.
    ///
    /// Returns the message's number, counting from 1 when confirms were enabled, or else 0.
    #[inline]
    pub fn publish(&self, message: Message<'_>) -> Result<u64> {
        self.queue_message(message, false)
    }

    /// Turns on publisher confirms. From now on [`publish`](Self::publish) runs at most `window`
    /// messages ahead of the oldest unconfirmed one. Parks for the broker's reply.
    pub fn enable_confirms(&self, window: usize) -> Result<()> {
        let select = confirm::AMQPMethod::Select(confirm::Select { nowait: false });
        self.send_request(&Method::Confirm(select), |channel| {
            channel.confirms.get_or_insert_default().window = window.max(1);
        })?;
        match self.await_method()? {
            Method::Confirm(confirm::AMQPMethod::SelectOk(_)) => Ok(()),
            other => Err(self.refuse_reply(other)),
        }
    }

    /// Publishes, and parks until the broker has confirmed this message. A message that no queue
    /// takes is confirmed too; see [`Message::mandatory`].
    pub fn publish_confirmed(&self, message: Message<'_>) -> Result<()> {
        let number = self.queue_message(message, true)?;
        let waited = self.wait_on_confirms(|confirms| confirms.watched[&number].is_some());
        match self.with_confirms(|confirms| confirms.watched.remove(&number).flatten())? {
            Some(true) => Ok(()),
            Some(false) => Err(Error::Nacked(1)),
            None => waited,
        }
    }

    /// Parks until the broker has answered everything published so far. Fails with
    /// [`Error::Nacked`] if it refused messages that no call has reported yet.
    pub fn wait_for_confirms(&self) -> Result<()> {
        let last = self.with_confirms(|confirms| confirms.published())?;
        self.wait_on_confirms(|confirms| confirms.answered_through >= last)?;
        match self.with_confirms(|confirms| mem::take(&mut confirms.unreported_nacks))? {
            0 => Ok(()),
            count => Err(Error::Nacked(count)),
        }
    }

    /// The highest number up to which the broker has confirmed every message. It stops short of
    /// the first refused one, and can be read after the connection is lost. Never parks.
    pub fn confirmed_through(&self) -> u64 {
        self.with_confirms(|confirms| confirms.confirmed_through()).unwrap_or(0)
    }

    /// The oldest [mandatory](Message::mandatory) message that has come back. A message comes back
    /// before its confirm does. Never parks.
    pub fn take_returned(&self) -> Option<Returned> {
        self.with(|channel, traffic| {
            channel.returned.pop_front().inspect(|it| traffic.release(&it.message))
        })
    }

    /// Makes publishes and acknowledgements take effect only on commit. Parks for the reply.
    pub fn tx_select(&self) -> Result<()> {
        call!(self, Tx, tx::Select {} => SelectOk).map(drop)
    }

    /// Parks until the broker has committed. After a timeout or a lost connection, it may have.
    pub fn tx_commit(&self) -> Result<()> {
        call!(self, Tx, tx::Commit {} => CommitOk).map(drop)
    }

    /// Discards the publishes and acknowledgements since the last commit. Parks for the reply.
    pub fn tx_rollback(&self) -> Result<()> {
        call!(self, Tx, tx::Rollback {} => RollbackOk).map(drop)
    }

    /// Closes the channel, which requeues what it has not acknowledged. Parks until the broker
    /// agrees, and fails if the channel ended in any other way.
    pub fn close(&self) -> Result<()> {
        self.with(|channel, traffic| channel.begin_close(traffic));
        self.0.connection.shared().wait(|state| {
            let outcome = state.outcome.clone();
            let (channel, _) = state.channel(self.id());
            match (channel.check(), outcome) {
                (Err(Error::Closed), None) if channel.closing => {
                    Ok(Step::Park(channel.waiters.join()))
                }
                (Err(Error::Closed), Some(outcome)) if channel.closing => outcome.map(Step::Done),
                (Err(Error::Closed), _) => Ok(Step::Done(())),
                (other, _) => other.map(Step::Done),
            }
        })
    }

    #[inline]
    fn queue_message(&self, message: Message<'_>, watch: bool) -> Result<u64> {
        self.wait(|channel, traffic| {
            channel.check()?;
            match &channel.confirms {
                None if watch => return Err(Error::ConfirmsOff),
                Some(confirms) if !confirms.has_room() => {
                    return Ok(Step::Park(channel.waiters.join()));
                }
                _ if !traffic.has_room() => return Ok(Step::Park(traffic.callers.join())),
                _ => {}
            }
            let (size, limit) =
                (HEADER_FRAME_BYTES + message.properties.len(), traffic.tuning.frame_max);
            if size > limit {
                return Err(WireError::FrameTooLarge { size, limit }.into());
            }
            let mut frames = traffic.frames(self.id());
            frames.publish(&Publish {
                exchange: message.exchange.as_bytes(),
                routing_key: message.routing_key.as_bytes(),
                mandatory: message.mandatory,
                immediate: false,
            })?;
            frames.header(message.body.len(), message.properties);
            frames.body(message.body, limit);

            let Some(confirms) = &mut channel.confirms else { return Ok(Step::Done(0)) };
            let number = confirms.add();
            if watch {
                confirms.watched.insert(number, None);
            }
            Ok(Step::Done(number))
        })
    }

    fn with_confirms<T>(&self, action: impl FnOnce(&mut Confirms) -> T) -> Result<T> {
        self.with(|channel, _| channel.confirms.as_mut().map(action).ok_or(Error::ConfirmsOff))
    }

    fn wait_on_confirms(&self, is_done: impl Fn(&Confirms) -> bool) -> Result<()> {
        self.wait(|channel, _| {
            if channel.confirms.as_ref().is_some_and(&is_done) {
                return Ok(Step::Done(()));
            }
            channel.check().map(|()| Step::Park(channel.waiters.join()))
        })
    }

    pub(super) fn with<T>(&self, action: impl FnOnce(&mut ChannelState, &mut Traffic) -> T) -> T {
        let mut state = self.0.connection.shared().lock();
        let (channel, traffic) = state.channel(self.id());
        action(channel, traffic)
    }

    #[inline]
    pub(super) fn wait<T>(
        &self,
        mut attempt: impl FnMut(&mut ChannelState, &mut Traffic) -> Result<Step<T>>,
    ) -> Result<T> {
        self.0.connection.shared().wait(|state| {
            let (channel, traffic) = state.channel(self.id());
            attempt(channel, traffic)
        })
    }

    pub(super) fn call(&self, request: Method) -> Result<Method> {
        self.send_request(&request, |_| ())?;
        self.await_method()
    }

    /// Waits for the channel's turn. `on_sent` runs before any reply can be seen.
    pub(super) fn send_request(
        &self,
        request: &Method,
        mut on_sent: impl FnMut(&mut ChannelState),
    ) -> Result<()> {
        self.wait(|channel, traffic| {
            channel.check()?;
            if !matches!(channel.call, Call::Idle) {
                return Ok(Step::Park(channel.waiters.join()));
            }
            traffic.send(self.id(), request)?;
            channel.call = Call::Sent;
            channel.call_takes_message =
                matches!(request, Method::Basic(basic::AMQPMethod::Get(get)) if !get.no_ack);
            on_sent(channel);
            Ok(Step::Done(()))
        })
    }

    pub(super) fn await_answer(&self) -> Result<Answer> {
        let answer = self.wait(|channel, _| match mem::take(&mut channel.call) {
            Call::Answered(answer) => {
                channel.waiters.wake();
                Ok(Step::Done(answer))
            }
            unanswered => {
                channel.call = unanswered;
                channel.check().map(|()| Step::Park(channel.waiters.join()))
            }
        });
        answer.inspect_err(|_| self.with(|channel, traffic| channel.abandon_call(traffic)))
    }

    pub(super) fn await_method(&self) -> Result<Method> {
        match self.await_answer()? {
            Answer::Method(method) => Ok(*method),
            Answer::Message(delivery) => Err(self.refuse_reply(delivery)),
        }
    }

    /// After a reply of the wrong kind, no later one can be trusted.
    pub(super) fn refuse_reply(&self, reply: impl fmt::Debug) -> Error {
        let error = Error::unexpected(reply);
        self.0.connection.shared().lock().end(Err(error.clone()));
        error
    }
}

impl fmt::Debug for Channel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Channel").field(&self.id()).finish()
    }
}
