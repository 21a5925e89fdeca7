//! What each call takes.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Message;

/// Declares a request. Each takes a `vhost`, and refuses fields that it does not know.
macro_rules! request {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $kind:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            /// The virtual host; `/` by default.
            pub vhost: Option<String>,
            $($(#[$field_doc])* pub $field: $kind,)*
        }
    };
}

request! {
    /// Creates a queue. Doing so again with the same definition succeeds.
    CreateQueue {
        /// Its name, of 1 to 255 bytes.
        queue: String,
        /// `work` by default.
        kind: Option<Kind>,
        /// A work queue refuses pushes past this; a stream drops its oldest.
        max_messages: Option<u64>,
        /// Likewise, for their size together.
        max_bytes: Option<u64>,
        /// Older messages are dropped.
        max_age_ms: Option<u64>,
    }
}

request! {
    /// Describes queues.
    QueryQueue {
        /// Only this one.
        queue: Option<String>,
    }
}

request! {
    /// Deletes a queue that no transaction names.
    DropQueue {
        /// Its name.
        queue: String,
    }
}

request! {
    /// Defines a transaction. Doing so again with the same definition succeeds.
    CreateTransaction {
        /// Its name, of 1 to 255 bytes.
        transaction: String,
        /// The queues that it may push to.
        push: Option<Vec<String>>,
        /// The queues that it may pull from.
        pull: Option<Vec<String>>,
        /// Where it begins to read streams.
        start: Option<Start>,
        /// An open round that is idle this long is rolled back; 5 minutes by default.
        timeout_ms: Option<u64>,
    }
}

request! {
    /// Defines a transaction for one worker. The server names it, and removes it once it is idle.
    CreateWorker {
        /// The queues that it may push to.
        push: Option<Vec<String>>,
        /// The queues that it may pull from.
        pull: Option<Vec<String>>,
        /// Where it begins to read streams.
        start: Option<Start>,
        /// After this long without a call, its round is rolled back or it ends; 30 s by default.
        timeout_ms: Option<u64>,
    }
}

request! {
    /// Changes what is given, and keeps the rest. A change rolls back the open round.
    AlterTransaction {
        /// Its name.
        transaction: String,
        /// All the queues that it may push to.
        push: Option<Vec<String>>,
        /// All the queues that it may pull from.
        pull: Option<Vec<String>>,
        /// Where it begins to read streams that it gains.
        start: Option<Start>,
        /// An open round that is idle this long is rolled back.
        timeout_ms: Option<u64>,
        /// New positions, by stream.
        seek: Option<BTreeMap<String, Start>>,
    }
}

request! {
    /// Describes transactions.
    QueryTransaction {
        /// Only this one.
        transaction: Option<String>,
        /// A token to ask about. That does not count as a call of its holder.
        token: Option<String>,
    }
}

request! {
    /// Deletes a transaction, rolling back its open round.
    DropTransaction {
        /// Its name.
        transaction: String,
    }
}

request! {
    /// Stores messages at once, or with a transaction and its token stages them.
    Push {
        /// Where they go.
        queue: String,
        /// From 1 to 10,000.
        messages: Vec<Message>,
        /// The transaction to stage them in.
        transaction: Option<String>,
        /// Its current token.
        token: Option<String>,
    }
}

request! {
    /// Like a push, to the queues that an exchange routes to.
    Publish {
        /// Its name.
        exchange: String,
        /// For messages that have none of their own; empty by default.
        routing_key: Option<String>,
        /// With `false`, a message that finds no queue is dropped. By default the call is refused.
        mandatory: Option<bool>,
        /// From 1 to 10,000.
        messages: Vec<Message>,
        /// The transaction to stage them in.
        transaction: Option<String>,
        /// Its current token.
        token: Option<String>,
    }
}

request! {
    /// Tells the server that the holder is still at work. The token stays as it is.
    Touch {
        /// The transaction.
        transaction: String,
        /// Its current token.
        token: String,
    }
}

request! {
    /// Takes messages into the round.
    Pull {
        /// The transaction.
        transaction: String,
        /// Its current token.
        token: String,
        /// Only from this queue, and not from all that it names in turn.
        queue: Option<String>,
        /// At most this many, from 1 to 10,000; 1 by default.
        count: Option<u64>,
        /// How long to wait for a first message, up to an hour; 0 by default.
        wait_ms: Option<u64>,
        /// Go on past messages that retention has dropped before they were read.
        skip_lost: Option<bool>,
    }
}

request! {
    /// Ends the round: what it pulled is consumed, and what it pushed is stored.
    Commit {
        /// The transaction.
        transaction: String,
        /// Its current token.
        token: String,
        /// Further pushes.
        push: Option<Vec<Batch>>,
        /// Further messages for exchanges, which are stored after those.
        publish: Option<Vec<Publication>>,
        /// The positions, from 0, of the round's pulled messages that are to be dead-lettered.
        reject: Option<Vec<usize>>,
        /// The client's own bookmark, of up to 4 KiB, which is stored with the commit.
        mark: Option<Value>,
        /// The next round's first pull.
        pull: Option<NextPull>,
    }
}

request! {
    /// Ends the round without effect. Without a token, it takes the transaction over.
    Rollback {
        /// The transaction.
        transaction: String,
        /// Its current token.
        token: Option<String>,
        /// Makes a takeover safe to repeat.
        request_id: Option<String>,
    }
}

request! {
    /// Asks about the server.
    AskAbout {}
}

/// The kinds of queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Each message goes to one consumer.
    #[default]
    Work,
    /// Messages stay, and each reader has its own position.
    Stream,
}

/// `"first"`, `"next"`, an offset, or a time such as `"2030-01-31T12:00:00Z"`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected \"first\", \"next\", an offset or an RFC 3339 time")]
pub enum Start {
    /// An offset.
    Offset(u64),
    /// A word or a time.
    Text(String),
}

/// Messages for one queue.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Batch {
    /// Where they go.
    pub queue: String,
    /// From 1 to 10,000.
    pub messages: Vec<Message>,
}

/// Messages for one exchange.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Publication {
    /// Its name.
    pub exchange: String,
    /// For messages that have none of their own; empty by default.
    pub routing_key: Option<String>,
    /// With `false`, a message that finds no queue is dropped. By default the commit is refused.
    pub mandatory: Option<bool>,
    /// From 1 to 10,000.
    pub messages: Vec<Message>,
}

/// A pull that comes with a commit.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NextPull {
    /// Only from this queue.
    pub queue: Option<String>,
    /// At most this many; 1 by default.
    pub count: Option<u64>,
    /// How long to wait for a first message; 0 by default. The commit does not wait with it.
    pub wait_ms: Option<u64>,
    /// Go on past messages that retention has dropped before they were read.
    pub skip_lost: Option<bool>,
}

impl Publish {
    pub(crate) fn of(vhost: Option<String>, batch: Publication) -> Publish {
        let Publication { exchange, routing_key, mandatory, messages } = batch;
        Publish { vhost, exchange, routing_key, mandatory, messages, ..Default::default() }
    }
}
