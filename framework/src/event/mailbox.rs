//! A business thread's inbox.
//!
//! The channel has no capacity of its own. Its senders bound it: about one wake and one timer for
//! each coroutine, one message for each spawn or closed socket, and one batch from the reactor.

use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use super::sleep_state::{Sleep, SleepState};

/// The sending side, shared by every thread that reports to the owner.
pub(crate) struct Mailbox<M> {
    sender: crossbeam_channel::Sender<M>,
    state: SleepState,
    /// Set before the first park.
    owner: OnceLock<Thread>,
    /// Set before the first poll.
    poll_waker: OnceLock<mio::Waker>,
}

impl<M> Mailbox<M> {
    /// Never blocks. A message to a thread that has ended is dropped.
    pub fn post(&self, message: impl Into<M>) {
        if self.sender.send(message.into()).is_err() {
            return;
        }
        match self.state.to_end() {
            Some(Sleep::Park) => self.owner.wait().unpark(),
            Some(Sleep::Poll) => self.poll_waker.wait().wake().expect("the waker stays open"),
            None => {}
        }
    }
}

/// The receiving side.
pub(crate) struct Inbox<M> {
    receiver: crossbeam_channel::Receiver<M>,
    mailbox: Arc<Mailbox<M>>,
}

impl<M> Inbox<M> {
    pub fn new() -> Self {
        let (sender, receiver) = crossbeam_channel::unbounded();
        let mailbox = Mailbox {
            sender,
            state: SleepState::awake(),
            owner: OnceLock::new(),
            poll_waker: OnceLock::new(),
        };
        Inbox { receiver, mailbox: Arc::new(mailbox) }
    }

    pub fn mailbox(&self) -> &Arc<Mailbox<M>> {
        &self.mailbox
    }

    /// The messages that are here now. Later ones wait, so senders cannot keep the owner busy.
    pub fn drain(&self) -> impl Iterator<Item = M> {
        self.receiver.try_iter().take(if self.is_empty() { 0 } else { self.receiver.len() })
    }

    pub fn is_empty(&self) -> bool {
        self.receiver.is_empty()
    }

    pub(super) fn set_poll_waker(&self, waker: mio::Waker) {
        self.mailbox.poll_waker.get_or_init(|| waker);
    }

    /// Calls `poll` unless a message is waiting, and tells whether it did. A message rings the
    /// poll waker.
    pub(super) fn poll_if_empty(&self, poll: impl FnOnce()) -> bool {
        self.mailbox.state.sleep_if(Sleep::Poll, || self.is_empty(), poll)
    }

    /// Sleeps until there is a message, or `timeout` has passed, and tells whether it slept.
    pub fn park_if_empty(&self, timeout: Option<Duration>) -> bool {
        self.mailbox.owner.get_or_init(thread::current);
        let park = || timeout.map_or_else(thread::park, thread::park_timeout);
        self.mailbox.state.sleep_if(Sleep::Park, || self.is_empty(), park)
    }
}
