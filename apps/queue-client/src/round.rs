//! What a worker's closure gets: one round, whose effects mostly travel with its commit.

use std::time::Duration;

use serde_json::Value;

use super::types::{Batch, Commit, Publication};
use super::{Message, Received, Result, Worker};

/// Pushes travel with the commit until there are this many, or this much.
const BUFFERED_MESSAGES_MAX: usize = 1000;
const BUFFERED_BYTES_MAX: usize = 512 << 10;

/// One round of a [`Worker`].
#[derive(Debug)]
pub struct Round<'a> {
    worker: &'a mut Worker,
    commit: Commit,
    /// Messages and bytes in `commit`.
    buffered: (usize, usize),
}

impl Round<'_> {
    pub(super) fn new(worker: &mut Worker) -> Round<'_> {
        Round { worker, commit: Commit::default(), buffered: (0, 0) }
    }

    /// `None` if the round has nothing to commit.
    pub(super) fn into_commit(self) -> Option<Commit> {
        let Commit { push, publish, reject, mark, .. } = &self.commit;
        let has_effects = push.is_some() || publish.is_some() || reject.is_some() || mark.is_some();
        (has_effects || self.worker.is_open()).then_some(self.commit)
    }

    /// Takes up to `count` messages from the transaction's queues, waiting up to `wait` for the first.
    /// Parks for the reply.
    pub fn pull(&mut self, count: u64, wait: Duration) -> Result<Vec<Received>> {
        self.worker.pull(None, count, wait, false)
    }

    /// Like [`pull`](Self::pull), from one queue. Parks for the reply.
    pub fn pull_from(&mut self, queue: &str, count: u64, wait: Duration) -> Result<Vec<Received>> {
        self.worker.pull(Some(queue), count, wait, false)
    }

    /// Adds a message to the round. It usually travels with the commit; it parks only when so many have
    /// gathered that they are staged first.
    pub fn push(&mut self, queue: &str, message: impl Into<Message>) -> Result<()> {
        let message = message.into();
        self.make_room_for(&message)?;
        let batches = self.commit.push.get_or_insert_default();
        match batches.iter_mut().find(|batch| batch.queue == queue) {
            Some(batch) => batch.messages.push(message),
            None => batches.push(Batch { queue: queue.into(), messages: vec![message] }),
        }
        Ok(())
    }

    /// Like [`push`](Self::push), through an exchange. The commit is refused if no queue takes it.
    pub fn publish(
        &mut self,
        exchange: &str,
        routing_key: &str,
        message: impl Into<Message>,
    ) -> Result<()> {
        let message = Message { routing_key: Some(routing_key.into()), ..message.into() };
        self.make_room_for(&message)?;
        let batches = self.commit.publish.get_or_insert_default();
        match batches.iter_mut().find(|batch| batch.exchange == exchange) {
            Some(batch) => batch.messages.push(message),
            None => batches.push(Publication {
                exchange: exchange.into(),
                messages: vec![message],
                ..Default::default()
            }),
        }
        Ok(())
    }

    fn make_room_for(&mut self, message: &Message) -> Result<()> {
        let body = message.body.as_ref().or(message.body_base64.as_ref());
        let headers = message.headers.as_ref().and_then(|it| serde_json::to_vec(it).ok());
        let texts = body.into_iter().chain(message.amqp.values());
        let bytes = texts.map(String::len).sum::<usize>() + headers.map_or(0, |json| json.len());
        if self.buffered.0 == BUFFERED_MESSAGES_MAX || self.buffered.1 + bytes > BUFFERED_BYTES_MAX
        {
            self.buffered = (0, 0);
            for batch in self.commit.push.take().unwrap_or_default() {
                self.worker.push(&batch.queue, batch.messages)?;
            }
            for batch in self.commit.publish.take().unwrap_or_default() {
                self.worker.publish(batch)?;
            }
        }
        self.buffered = (self.buffered.0 + 1, self.buffered.1 + bytes);
        Ok(())
    }

    /// Has the commit dead-letter a message in place of consuming it. `position` counts from 0 among
    /// all that the round has pulled. Never parks.
    pub fn reject(&mut self, position: usize) {
        self.commit.reject.get_or_insert_default().push(position);
    }

    /// Tells the server that the round is still being worked on, which puts its timeout off. Parks
    /// for the reply.
    pub fn touch(&mut self) -> Result<()> {
        self.worker.touch()
    }

    /// The bookmark of the last commit that had one. Never parks.
    pub fn last_mark(&self) -> &Value {
        self.worker.mark()
    }

    /// Sets the bookmark that is stored with this round's commit. Never parks.
    pub fn set_mark(&mut self, mark: impl Into<Value>) {
        self.commit.mark = Some(mark.into());
    }
}
