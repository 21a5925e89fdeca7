//! The one way in which a flow says that it cannot go on yet.

use std::cell::Cell;

use crate::model::{ConnectionKey, Error, Fault, QueueKey, TransactionKey};
use crate::store::{Miss, Shortage, SyncPoint};

/// Something to wait for. The agenda relies on the order: a sync ends all up to `Synced`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wait {
    /// The next sync.
    Sync,
    /// Room among the messages that are not synced yet.
    Memory,
    /// Room on the disk.
    Disk,
    Synced(SyncPoint),
    /// The end of a read from disk.
    Read,
    /// Room for copies of stored messages.
    Claim,
    /// That some of the queue's dead letters leave it.
    DeadLetters(QueueKey),
    /// That the queue catches up with its limits, or that a long requeue into it ends.
    Queue(QueueKey),
    /// The next turn, as this one has done enough for the waiter.
    Turn,
    /// The end of the rest that follows a long command.
    Rest,
    /// That the client takes some of its output.
    Receipt(ConnectionKey),
    /// That the transaction's pull may be able to end.
    Pull(TransactionKey),
}

/// Why a flow has stopped short. It has left nothing half done.
pub enum Halt {
    Failed(Error),
    /// The loop runs it again afterwards.
    Wait(Wait),
}

/// What a purge or a delete remembers while it waits, so as not to take along the messages that died
/// before it came: a queue, and how many dead letters have to have left it.
#[derive(Default)]
pub struct AwaitedDeadLetters(pub(in crate::broker) Cell<Option<(QueueKey, u64)>>);

impl From<Error> for Halt {
    fn from(error: Error) -> Halt {
        Halt::Failed(error)
    }
}

impl From<Wait> for Halt {
    fn from(wait: Wait) -> Halt {
        Halt::Wait(wait)
    }
}

impl From<Shortage> for Halt {
    fn from(shortage: Shortage) -> Halt {
        Halt::Wait(if shortage == Shortage::Disk { Wait::Disk } else { Wait::Memory })
    }
}

impl From<Miss> for Halt {
    fn from(miss: Miss) -> Halt {
        match miss {
            Miss::Unsynced => Wait::Sync.into(),
            Miss::Fetching => Wait::Read.into(),
            Miss::Unreadable(error) => {
                log::error!("a message cannot be read, and stays: {error}");
                let text = "a stored message cannot be read; the server's log names the file";
                Error::new(Fault::Unreadable, text).into()
            }
        }
    }
}
