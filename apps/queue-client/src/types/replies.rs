//! What each call answers.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Kind, Received};

/// A queue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Queue {
    /// Its name.
    pub queue: String,
    /// Its kind.
    pub kind: Kind,
    /// Those that are ready in a work queue, or kept in a stream.
    pub messages: u64,
    /// Those that are not due yet.
    pub delayed: u64,
    /// Its AMQP consumers.
    pub consumers: u64,
    /// Whether it survives a restart.
    pub durable: bool,
    /// Its limit in messages.
    pub max_messages: Option<u64>,
    /// Its limit in bytes.
    pub max_bytes: Option<u64>,
    /// Its limit in age.
    pub max_age_ms: Option<u64>,
    /// The offset of a stream's oldest message.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_offset: Option<u64>,
    /// The offset that a stream's next message will get.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_offset: Option<u64>,
}

/// Queues, by name.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Queues {
    /// The queues.
    pub queues: Vec<Queue>,
}

/// Whether a transaction's round holds anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// It holds nothing.
    Idle,
    /// It has pulled or staged messages.
    Open,
}

/// A transaction.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Transaction {
    /// Its name.
    pub transaction: String,
    /// The queues that it may push to.
    pub push: Vec<String>,
    /// The queues that it may pull from.
    pub pull: Vec<String>,
    /// How long an open round may be idle.
    pub timeout_ms: u64,
    /// Whether it is a worker's, and ends when it is idle.
    pub temporary: bool,
    /// Whether its round holds anything.
    pub state: State,
    /// The present round's number, from 1.
    pub round: u64,
    /// 0 until the first commit.
    pub last_committed_round: u64,
    /// The last bookmark that was committed.
    pub mark: Value,
    /// For each stream, the offset at which the next round starts to read.
    pub positions: BTreeMap<String, u64>,
    /// For each stream, the messages from there on.
    pub lag: BTreeMap<String, u64>,
    /// The last round that someone other than its holder has ended.
    pub last_lockout: Option<Lockout>,
    /// Messages that the open round has pulled.
    pub pulled: u64,
    /// Messages that it has staged.
    pub staged: u64,
    /// If the query gave a token: `current`, or the `cause` that a call with it would get.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_state: Option<String>,
    /// Only in the reply to the call that created or changed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

/// The end of a round that made its holder's token stale.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Lockout {
    /// Its number.
    pub round: u64,
    /// `takeover`, `timeout` or `altered`.
    pub cause: String,
}

/// Transactions, by name.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Transactions {
    /// The transactions.
    pub transactions: Vec<Transaction>,
}

/// Where a transaction stands after a call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    /// For the next call.
    pub token: String,
    /// The round that the token belongs to. After a commit or a rollback, that is the next one.
    pub round: u64,
    /// 0 until the first commit.
    pub last_committed_round: u64,
    /// The last bookmark that was committed.
    pub mark: Value,
}

/// The reply to a commit: a step, and what its pull has taken.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Committed {
    /// For the next call.
    pub token: String,
    /// The next round, which the token and the messages belong to.
    pub round: u64,
    /// The round that this call has committed.
    pub last_committed_round: u64,
    /// The last bookmark that was committed.
    pub mark: Value,
    /// If the commit came with a pull.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub messages: Option<Vec<Received>>,
    /// Why that pull was refused, if it was. A pull of its own would get the error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_refusal: Option<String>,
}

/// The reply to a push.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Pushed {
    /// How many were stored, which leaves out repeated ids. Absent if they were staged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stored: Option<u64>,
    /// If they were staged.
    #[serde(flatten)]
    pub step: Option<Step>,
}

/// The reply to a pull.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Pulled {
    /// For the next call.
    pub token: String,
    /// The round that the messages belong to.
    pub round: u64,
    /// None, if the wait ended first.
    pub messages: Vec<Received>,
}

/// An empty reply.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Done {}

/// The server.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct About {
    /// Its version.
    pub version: String,
    /// Where AMQP listens.
    pub amqp_port: u16,
    /// Where HTTP listens.
    pub http_port: u16,
    /// Where framed TCP listens.
    pub tcp_port: u16,
    /// Whether those three speak TLS.
    pub tls: bool,
    /// Where AMQP listens without TLS, if anywhere.
    pub plain_amqp_port: Option<u16>,
}
