//! A front end's side of the broker.

use super::port::{Claim, Pool};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use plainsail::WaitError;
use plainsail::sync::{self, RecvError, Semaphore, SendError, Sender};

use super::owners::Owners;
use super::port::{
    Account, Action, Charge, Client, Command, Credit, Halt, Inbound, Outlet, Receipt, Standing,
    Wait,
};
use crate::access::User;
use crate::model::{ConnectionKey, Error, Fault};

/// Batches that a connection may have in the broker: one being worked on, and one behind it.
const BATCHES_PER_CONNECTION: usize = 2;
/// For the next in line to wake. Until then, one that is running could take the overdraft back.
const HAND_OVER_TIME: Duration = Duration::from_millis(1);

/// Returns what it waits for, unless it is done. Without the owners, it only sends an answer that it has.
pub(super) type Call = Box<dyn FnMut(Option<&mut Owners>) -> Option<Wait> + Send>;

pub(super) enum Input {
    Attach {
        vhost: String,
        client: Box<Client>,
        outlet: Box<dyn Outlet>,
        staged: Charge,
        reply: Sender<Result<ConnectionKey, Error>>,
    },
    Commands {
        connection: ConnectionKey,
        commands: Vec<Command>,
        credit: Credit,
    },
    /// Its reader has begun or ceased to wait for memory.
    Starving {
        connection: ConnectionKey,
        is_starving: bool,
    },
    Receipt {
        connection: ConnectionKey,
        receipt: Receipt,
    },
    Leave {
        connection: ConnectionKey,
        is_graceful: bool,
    },
    Call(Call),
    Stop,
}

#[derive(Clone)]
pub struct BrokerHandle {
    inputs: Sender<Input>,
    inbound: Arc<Inbound>,
    replies: Arc<Pool>,
}

impl BrokerHandle {
    pub(super) fn new(inputs: Sender<Input>, inbound: Arc<Inbound>, replies: Arc<Pool>) -> Self {
        BrokerHandle { inputs, inbound, replies }
    }

    /// For the messages in one reply. Keep it until that has been sent.
    pub fn claim_for_reply(&self) -> Claim {
        self.replies.take(0)
    }

    /// Parks until the broker has accepted or refused the client.
    pub fn attach(
        &self,
        vhost: &str,
        client: Client,
        outlet: Box<dyn Outlet>,
    ) -> io::Result<Result<ConnectionHandle, Error>> {
        let (reply, answer) = sync::channel(1);
        let account = Account::new(&self.inbound);
        // Not to be abandoned: the broker would keep a connection that nobody ever drops.
        plainsail::shield(|| {
            self.inputs.send(Input::Attach {
                vhost: vhost.into(),
                client: client.into(),
                outlet,
                staged: account.charge(0),
                reply,
            })?;
            let connection = |key| ConnectionHandle {
                key,
                inputs: self.inputs.clone(),
                credit: Semaphore::new(BATCHES_PER_CONNECTION),
                account,
            };
            Ok(answer.recv()?.map(connection))
        })
    }

    /// Runs `work` on the broker for `user`, and again after each wait. Parks until all that it saw is
    /// on disk, also if it is refused.
    pub fn call<T: Send + 'static>(
        &self,
        user: Arc<User>,
        mut work: impl FnMut(&mut Owners, &User) -> Result<T, Halt> + Send + 'static,
    ) -> Result<Result<T, Error>, WaitError> {
        let ((caller, answers), mut answer) = (sync::channel(1), None);
        let call = move |owners: Option<&mut Owners>| {
            // A caller that has given up may have been told that nothing happened.
            if let Some(owners) = owners.filter(|_| answer.is_none() && !caller.is_closed()) {
                owners.env.batch.take_answer_point();
                answer = Some(match work(owners, &user) {
                    Ok(value) => Ok(value),
                    Err(Halt::Failed(error)) => Err(error),
                    Err(Halt::Wait(wait)) => return Some(wait),
                });
                let batch = &mut owners.env.batch;
                let point = batch.take_answer_point().unwrap_or_else(|| batch.sync_point());
                if point > batch.synced() {
                    return Some(Wait::Synced(point));
                }
            }
            let _ = caller.try_send(answer.take()?);
            None
        };
        if let Err(SendError::Wait(_, error)) = self.inputs.send(Input::Call(Box::new(call))) {
            return Err(error);
        }
        match answers.recv() {
            Ok(answer) => Ok(answer),
            Err(RecvError::Closed) => Ok(Err(Error::new(Fault::Forced, "the server is stopping"))),
            Err(RecvError::Wait(error)) => Err(error),
        }
    }

    /// Asks the broker to finish what it has accepted and stop. Parks while its input is full.
    pub fn stop(&self) {
        let _ = self.inputs.send(Input::Stop);
    }
}

/// One client's connection to one virtual host. Dropping it parks briefly; the broker then requeues
/// what the client held and deletes its exclusive queues.
pub struct ConnectionHandle {
    key: ConnectionKey,
    inputs: Sender<Input>,
    credit: Semaphore,
    account: Arc<Account>,
}

impl ConnectionHandle {
    /// Parks while the broker still holds the connection's earlier batches.
    pub fn send(&self, commands: Vec<Command>) -> io::Result<()> {
        let size = |command: &Command| match &command.action {
            Action::Publish(publication) => publication.message.len(),
            _ => 0,
        };
        let memory = self.account.charge(commands.iter().map(size).sum());
        let credit = Credit { _place: self.credit.acquire()?, _memory: memory };
        Ok(self.inputs.send(Input::Commands { connection: self.key, commands, credit })?)
    }

    /// What the connection holds of the memory for messages on their way in.
    pub fn account(&self) -> &Arc<Account> {
        &self.account
    }

    pub fn has_commands_in_broker(&self) -> bool {
        self.credit.available() < BATCHES_PER_CONNECTION
    }

    /// Parks until the connection may read more, taking or giving up the overdraft for that. Tells
    /// whether it has just taken it.
    pub fn await_memory(&self, standing: &mut Standing) -> io::Result<bool> {
        if self.account.needs_overdraft(standing) {
            // What the broker is about to take off its hands is no reason for an overdraft.
            drop(self.credit.acquire_many(BATCHES_PER_CONNECTION)?);
        }
        if !self.account.needs_overdraft(standing) {
            standing.overdraft = None;
            return Ok(false);
        }
        let _carried;
        if let Some(overdraft) = &mut standing.overdraft {
            let Some(room) = self.account.room_to_hand_on(overdraft) else { return Ok(false) };
            (_carried, standing.overdraft) = (room, None);
            plainsail::time::sleep(HAND_OVER_TIME)?;
        }
        standing.overdraft = self.account.try_overdraft();
        if !standing.has_overdraft() {
            // A broker that has stopped need not know.
            let tell = |is_starving| {
                _ = self.inputs.send(Input::Starving { connection: self.key, is_starving })
            };
            tell(true);
            let granted = self.account.await_overdraft();
            tell(false);
            standing.overdraft = Some(granted?);
        }
        Ok(true)
    }

    /// Ends the connection once all its commands have taken effect and are synced. The outlet then hears
    /// `Finished`.
    pub fn finish(&self) -> io::Result<()> {
        Ok(self.inputs.send(Input::Leave { connection: self.key, is_graceful: true })?)
    }

    pub fn receipts(&self) -> Receipts {
        Receipts { connection: self.key, inputs: self.inputs.clone() }
    }
}

impl Drop for ConnectionHandle {
    fn drop(&mut self) {
        let leave = Input::Leave { connection: self.key, is_graceful: false };
        let _ = plainsail::shield(|| self.inputs.send(leave));
    }
}

/// Where a connection's writer hands in receipts.
pub struct Receipts {
    connection: ConnectionKey,
    inputs: Sender<Input>,
}

impl Receipts {
    /// Parks while the broker's input is full. A broker that has stopped needs no receipts.
    pub fn hand_in(&self, receipt: Receipt) {
        let _ = self.inputs.send(Input::Receipt { connection: self.connection, receipt });
    }
}
