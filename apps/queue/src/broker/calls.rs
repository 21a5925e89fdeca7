//! Calls: requests from front ends that hold no link, each a function that runs on the broker.
//!
//! A call that has to wait returns [`Halt`], and is run again later. Its answer, refusals included, is
//! held back until what it saw is on disk.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use plainsail::sync::Sender;

use super::definitions::DEFINITION_BYTES;
use super::{Broker, Error, Fault, TransactionKey};
use crate::access::{DEFAULT_EXCHANGE, Grant, Right, User};
use crate::store::{Miss, Shortage, SyncPoint};

/// Why a call was refused. Nothing has changed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("{0}")]
    Invalid(String),
    #[error("there is no vhost {0:?}")]
    NoSuchVhost(String),
    #[error("there is no {0} {1:?}")]
    NoSuch(&'static str, String),
    #[error("there is no queue {0:?}; create it first")]
    NoSuchQueue(String),
    #[error("there is no transaction {0:?}; create it first")]
    NoSuchTransaction(String),
    #[error("{0}")]
    Conflict(String),
    #[error(
        "transaction {transaction:?} may not {action} queue {queue:?}; create one that names it"
    )]
    OutsideDefinition { transaction: String, action: &'static str, queue: String },
    #[error("{0}")]
    Forbidden(String),
    #[error(
        "the token is not the current one of transaction {transaction:?}; roll back without a token to take it over"
    )]
    StaleToken { transaction: String, last_committed_round: u64, mark: serde_json::Value },
    #[error("a later call with the same token has ended this pull")]
    Superseded,
    #[error("queue {0:?} is full; try again once it has been drained")]
    QueueFull(String),
    #[error(
        "queue {0:?} has as many recent ids as the server can remember; push without ids, try again in some minutes, or raise memory_bytes"
    )]
    TooManyIds(String),
    #[error("{0}")]
    RoundTooLarge(String),
    #[error(
        "retention has dropped {lost} unread messages of stream {queue:?}; pull with \"skip_lost\": true to go on from offset {first_offset}"
    )]
    Overtaken { queue: String, lost: u64, first_offset: u64 },
    #[error("the disk is full; try again once consumers have made room")]
    DiskFull,
    #[error("a stored message cannot be read; the server's log names the file")]
    Unreadable,
    #[error("the server is stopping")]
    Stopping,
}

impl From<Error> for Refusal {
    fn from(Error { fault, text }: Error) -> Refusal {
        match fault {
            Fault::AccessRefused => Refusal::Forbidden(text),
            _ => Refusal::Conflict(text),
        }
    }
}

pub(crate) enum Halt {
    Refused(Refusal),
    /// Run it again when the store gets further.
    AwaitsStore,
    /// Run it again when this transaction's pull may be able to end.
    AwaitsPull(TransactionKey),
}

impl<T: Into<Refusal>> From<T> for Halt {
    fn from(refusal: T) -> Halt {
        Halt::Refused(refusal.into())
    }
}

impl From<Miss> for Halt {
    fn from(miss: Miss) -> Halt {
        let Miss::Unreadable(error) = miss else { return Halt::AwaitsStore };
        log::error!("a message cannot be read, and stays: {error}");
        Refusal::Unreadable.into()
    }
}

/// Returns what it waits for, unless it is done.
pub(super) type Call = Box<dyn FnMut(&mut Broker) -> Option<Halt> + Send>;

#[derive(Default)]
pub(super) struct Calls {
    pub ready: VecDeque<Call>,
    awaiting_store: Vec<Call>,
    answers: BTreeMap<SyncPoint, Vec<Box<dyn FnOnce()>>>,
    /// Set by a call whose answer depends on less than everything so far.
    pub answer_point: Option<SyncPoint>,
    /// Who has made the call that is running.
    pub user: Arc<User>,
}

impl Calls {
    pub fn last_awaited(&self) -> Option<SyncPoint> {
        self.answers.keys().next_back().copied()
    }

    pub fn store_moved_on(&mut self, synced: SyncPoint) {
        self.ready.extend(self.awaiting_store.drain(..));
        while let Some(due) = self.answers.first_entry()
            && *due.key() <= synced
        {
            due.remove().into_iter().for_each(|answer| answer());
        }
    }
}

pub(super) fn package<T: Send + 'static>(
    user: Arc<User>,
    mut work: impl FnMut(&mut Broker) -> Result<T, Halt> + Send + 'static,
    caller: Sender<Result<T, Refusal>>,
) -> Call {
    Box::new(move |broker| {
        broker.calls.answer_point = None;
        // A caller that has given up may have been told that nothing happened.
        if caller.is_closed() {
            return None;
        }
        // One call can set off another.
        let outer = std::mem::replace(&mut broker.calls.user, user.clone());
        let outcome = work(broker);
        broker.calls.user = outer;
        let answer = match outcome {
            Ok(value) => Ok(value),
            Err(Halt::Refused(refusal)) => Err(refusal),
            Err(wait) => return Some(wait),
        };
        let (caller, store) = (caller.clone(), &mut broker.holdings.store);
        let send = move || _ = caller.try_send(answer);
        match broker.calls.answer_point.unwrap_or_else(|| store.sync_point()) {
            point if point <= store.synced() => send(),
            point => broker.calls.answers.entry(point).or_default().push(Box::new(send)),
        }
        None
    })
}

impl Broker {
    pub(super) fn run_call(&mut self, mut call: Call) {
        match call(self) {
            None => {}
            Some(Halt::AwaitsPull(key)) => self.transactions[key].parked.push(call),
            Some(_) => self.calls.awaiting_store.push(call),
        }
        self.holdings.store.end_batch_if_large();
    }

    pub(super) fn vhost_named(&self, name: &str) -> Result<usize, Refusal> {
        self.vhosts_by_name.get(name).copied().ok_or_else(|| Refusal::NoSuchVhost(name.into()))
    }

    /// One that the caller has permissions in.
    pub(crate) fn open_vhost(&self, name: &str) -> Result<usize, Refusal> {
        self.vhost_named(name).and_then(|vhost| self.grant_in(vhost).map(|_| vhost))
    }

    fn grant_in(&self, vhost: usize) -> Result<&Grant, Refusal> {
        let (vhost, user) = (&self.vhosts[vhost], &self.calls.user.name);
        vhost.grants.get(user).map(|(_, grant)| &**grant).ok_or_else(|| {
            Refusal::Forbidden(format!(
                "user {user:?} has no permissions in vhost {:?}",
                vhost.name
            ))
        })
    }

    /// Whoever may write to the default exchange can reach any queue over AMQP, and so here too.
    pub(super) fn require_right(
        &self,
        vhost: usize,
        right: Right,
        name: &str,
    ) -> Result<(), Refusal> {
        let grant = self.grant_in(vhost)?;
        if grant.allows(right, name)
            || (right == Right::Write && grant.allows(right, DEFAULT_EXCHANGE))
        {
            return Ok(());
        }
        let (vhost, user) = (&self.vhosts[vhost].name, &self.calls.user.name);
        Err(Refusal::Forbidden(format!(
            "user {user:?} has no {right} permission for {name:?} in vhost {vhost:?}"
        )))
    }

    pub(super) fn require_room(&self, bytes: usize) -> Result<(), Halt> {
        halt_for(self.holdings.store.shortage(bytes))
    }

    pub(super) fn require_room_for_move(&self, bytes: usize) -> Result<(), Halt> {
        halt_for(self.holdings.store.shortage_for_move(bytes))
    }

    pub(super) fn require_room_for_definitions(&self, count: usize) -> Result<(), Halt> {
        halt_for(self.holdings.store.shortage_for_definitions(count * DEFINITION_BYTES))
    }
}

/// A full disk may last, so the caller is told. A backlog of syncs will not.
fn halt_for(shortage: Option<Shortage>) -> Result<(), Halt> {
    match shortage {
        Some(Shortage::Disk) => Err(Refusal::DiskFull.into()),
        Some(Shortage::Memory) => Err(Halt::AwaitsStore),
        None => Ok(()),
    }
}
