//! A typed client for the JSON API. Every call to the server parks, and retries by itself where that
//! is safe. Nothing in [`types`] parks.
//!
//! ```no_run
//! use std::time::Duration;
//! use plainsail_queue_client::{Client, Error};
//!
//! # plainsail::run(|| {
//! let client = Client::new("tcp://guest:guest@127.0.0.1:15673")?;
//! let mut worker = client.take_over("billing")?;
//! loop {
//!     worker.round(|round| {
//!         for order in round.pull(100, Duration::from_secs(10))? {
//!             round.push("invoices", order.bytes().into_owned())?;
//!         }
//!         Ok::<_, Error>(())
//!     })?;
//! }
//! # Ok::<(), Error>(()) }).unwrap();
//! ```

#![forbid(unsafe_code)]

mod address;
mod node;
mod round;
mod transport;
pub mod types;
mod worker;

use std::io;
use std::time::Duration;

use plainsail::http::Method;
use plainsail::rpc::CallError;
use plainsail::time;
use plainsail::tls::Connector;
use plainsail_amqp::Connection;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use round::Round;
pub use types::{Kind, Message, Received};
pub use worker::Worker;

use address::Address;
use transport::{Retry, Transport, leaves_outcome_open};

/// What a call can fail with.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server refused it, and nothing has changed.
    #[error("{}", .0.message())]
    Refused(plainsail::http::Error),
    /// No answer came before the deadline, which is 30 s unless the caller has one.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    /// The server's code, such as `no_such_queue` or `stale_token`. Never parks.
    pub fn code(&self) -> Option<&str> {
        if let Error::Refused(refusal) = self { Some(refusal.code()) } else { None }
    }

    /// Whether a token is stale because its round timed out, so that nobody else need hold it. Never parks.
    pub fn is_timeout(&self) -> bool {
        matches!(self, Error::Refused(it) if it.detail("cause") == Some(&"timeout".into()))
    }
}

impl From<CallError> for Error {
    fn from(error: CallError) -> Error {
        match error {
            CallError::Refused(refusal) if !leaves_outcome_open(&refusal) => {
                Error::Refused(refusal)
            }
            other => Error::Io(other.into()),
        }
    }
}

/// The client's result.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// One server or cluster, and one virtual host. Clones share their connections. Once it is made, each of its calls
/// parks for the reply.
#[derive(Clone, Debug)]
pub struct Client {
    transport: Transport,
    vhost: Option<String>,
}

fn random_id() -> String {
    format!("{:016x}{:016x}", plainsail::random::u64(), plainsail::random::u64())
}

fn names(queues: &[&str]) -> Option<Vec<String>> {
    Some(queues.iter().map(|&name| name.into()).collect())
}

/// Gives an id to each that has none, so that a retry stores nothing twice.
fn with_ids(messages: impl IntoIterator<Item = impl Into<Message>>) -> Vec<Message> {
    let (mut messages, batch): (Vec<Message>, _) =
        (messages.into_iter().map(Into::into).collect(), random_id());
    for (index, message) in messages.iter_mut().enumerate() {
        message.id.get_or_insert_with(|| format!("{batch}-{index}"));
    }
    messages
}

impl Client {
    /// `url` is `tcp://USER:PASSWORD@HOST:PORT/VHOST`, or the same with `http`, `tls` or `https`. The
    /// login is `guest` and the virtual host `/` unless they are given. TLS trusts the system's
    /// authorities, and it parks only to read those. Fails outside a runtime.
    ///
    /// For a cluster, list its nodes as `HOST:PORT,HOST:PORT`. A call that fails on one goes to the next.
    pub fn new(url: &str) -> Result<Client> {
        Client::trusting(url, None)
    }

    /// Like [`new`](Self::new), where TLS trusts whom `connector` does.
    pub fn trusting(url: &str, connector: Option<Connector>) -> Result<Client> {
        let address = Address::parse(url)?;
        Ok(Client { vhost: address.vhost.clone(), transport: Transport::new(address, connector)? })
    }

    /// The virtual host that its calls go to. Never parks.
    pub fn vhost(&self) -> &str {
        self.vhost.as_deref().unwrap_or("/")
    }

    /// Connects over AMQP to the same server, with the same login and virtual host.
    pub fn amqp(&self) -> Result<Connection> {
        let about: types::About =
            self.call("/v1/about", &types::AskAbout::default(), Retry::always())?;
        let vhost = self.vhost();
        let url = match about.plain_amqp_port.filter(|_| !self.transport.is_secure()) {
            Some(port) => self.transport.amqp_url(port, false, vhost),
            None => self.transport.amqp_url(about.amqp_port, about.tls, vhost),
        };
        let opened = match self.transport.trust() {
            Some(connector) => Connection::open_trusting(&url, connector),
            None => Connection::open(&url),
        };
        Ok(opened.map_err(io::Error::other)?)
    }

    /// One request to the management API, which is not repeated. `path` is what follows `/api/`, and
    /// `body` is JSON or empty.
    pub fn manage(&self, method: Method, path: &str, body: &[u8]) -> Result<serde_json::Value> {
        Ok(self.transport.manage(method, path, body)?)
    }

    /// Creates a queue without limits, or finds it.
    pub fn create_queue(&self, name: &str, kind: Kind) -> Result<types::Queue> {
        self.create_queue_with(types::CreateQueue {
            queue: name.into(),
            kind: Some(kind),
            ..Default::default()
        })
    }

    /// Creates a queue, or finds it.
    pub fn create_queue_with(&self, mut call: types::CreateQueue) -> Result<types::Queue> {
        call.vhost = self.vhost.clone();
        self.call("/v1/createqueue", &call, Retry::always())
    }

    /// One queue, or all.
    pub fn queues(&self, name: Option<&str>) -> Result<Vec<types::Queue>> {
        let call = types::QueryQueue { vhost: self.vhost.clone(), queue: name.map(Into::into) };
        self.call("/v1/queryqueue", &call, Retry::always()).map(|reply: types::Queues| reply.queues)
    }

    /// Deletes a queue and its messages.
    pub fn drop_queue(&self, name: &str) -> Result<()> {
        let call = types::DropQueue { vhost: self.vhost.clone(), queue: name.into() };
        self.call("/v1/dropqueue", &call, Retry::IfNotSent).map(|types::Done {}| ())
    }

    /// Defines a transaction with the default start and timeout, or finds it.
    pub fn create_transaction(
        &self,
        name: &str,
        push: &[&str],
        pull: &[&str],
    ) -> Result<types::Transaction> {
        let [push, pull] = [push, pull].map(names);
        self.create_transaction_with(types::CreateTransaction {
            transaction: name.into(),
            push,
            pull,
            ..Default::default()
        })
    }

    /// Defines a transaction, or finds it.
    pub fn create_transaction_with(
        &self,
        mut call: types::CreateTransaction,
    ) -> Result<types::Transaction> {
        call.vhost = self.vhost.clone();
        self.call("/v1/createtransaction", &call, Retry::always())
    }

    /// Changes a definition, or seeks in streams. A change locks the holder out.
    pub fn alter_transaction(
        &self,
        mut call: types::AlterTransaction,
    ) -> Result<types::Transaction> {
        call.vhost = self.vhost.clone();
        self.call("/v1/altertransaction", &call, Retry::IfNotSent)
    }

    /// A worker with a transaction of its own, which the server removes after 30 s without a call.
    pub fn worker(&self, push: &[&str], pull: &[&str]) -> Result<Worker> {
        let [push, pull] = [push, pull].map(names);
        self.worker_with(types::CreateWorker { push, pull, ..Default::default() })
    }

    /// Like [`worker`](Self::worker), with another start or timeout.
    pub fn worker_with(&self, mut call: types::CreateWorker) -> Result<Worker> {
        call.vhost = self.vhost.clone();
        let types::Transaction { transaction, token, round, last_committed_round, mark, .. } =
            self.call("/v1/createworker", &call, Retry::always())?;
        let step =
            types::Step { token: token.unwrap_or_default(), round, last_committed_round, mark };
        Ok(Worker::holding(self.clone(), transaction, step))
    }

    /// One transaction, or all.
    pub fn transactions(&self, name: Option<&str>) -> Result<Vec<types::Transaction>> {
        let call = types::QueryTransaction {
            token: None,
            vhost: self.vhost.clone(),
            transaction: name.map(Into::into),
        };
        self.call("/v1/querytransaction", &call, Retry::always())
            .map(|reply: types::Transactions| reply.transactions)
    }

    /// Deletes a transaction, rolling back its open round.
    pub fn drop_transaction(&self, name: &str) -> Result<()> {
        let call = types::DropTransaction { vhost: self.vhost.clone(), transaction: name.into() };
        self.call("/v1/droptransaction", &call, Retry::IfNotSent).map(|types::Done {}| ())
    }

    /// Stores up to 10,000 messages, all or none. Each that has no id is given one, so a retry stores
    /// nothing twice. While the queue remembers as many ids as it can, this waits for some to expire.
    pub fn push(
        &self,
        queue: &str,
        messages: impl IntoIterator<Item = impl Into<Message>>,
    ) -> Result<()> {
        let (vhost, messages) = (self.vhost.clone(), with_ids(messages));
        self.store(
            "/v1/push",
            &types::Push { vhost, queue: queue.into(), messages, ..Default::default() },
        )
    }

    /// Like [`push`](Self::push), through an exchange.
    pub fn publish(&self, batch: types::Publication) -> Result<()> {
        let batch = types::Publication { messages: with_ids(batch.messages), ..batch };
        self.store("/v1/publish", &types::Publish::of(self.vhost.clone(), batch))
    }

    fn store(&self, path: &str, call: &impl Serialize) -> Result<()> {
        // A retry must not outlast the server's memory of the ids.
        let push = || self.call(path, call, Retry::always()).map(|_: types::Pushed| ());
        loop {
            let outcome = match time::deadline() {
                Some(_) => time::timeout(Duration::from_secs(300), push),
                None => push(),
            };
            let is_early = outcome.as_ref().is_err_and(|it| it.code() == Some("too_many_ids"));
            if !is_early || time::sleep(Duration::from_secs(1)).is_err() {
                return outcome;
            }
        }
    }

    /// Becomes the transaction's holder, rolling back any open round and locking out whoever had it.
    pub fn take_over(&self, transaction: &str) -> Result<Worker> {
        Worker::take_over(self.clone(), transaction)
    }

    fn call<Out: DeserializeOwned>(
        &self,
        path: &str,
        input: &impl Serialize,
        retry: Retry,
    ) -> Result<Out> {
        Ok(self.transport.call(path, input, retry)?)
    }
}
