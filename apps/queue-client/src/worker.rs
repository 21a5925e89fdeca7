//! Holding a transaction, and running its rounds.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use super::types::{self, Batch, Step};
use super::{Client, Error, Message, Received, Result, Retry, random_id};

/// Pushes travel with the commit until there are this many, or this much.
const BUFFERED_MESSAGES_MAX: usize = 1000;
const BUFFERED_BYTES_MAX: usize = 512 << 10;

const PULL: &str = "/v1/pull";
const ROLLBACK: &str = "/v1/rollback";

/// The holder of a transaction. It keeps the tokens.
///
/// Most work is best done in [`round`](Self::round). The other calls are for a round that has to stay
/// open between them, as in a shell. An error with the code `stale_token` means that someone else has
/// taken the transaction over, or that its round timed out.
#[derive(Debug)]
pub struct Worker {
    client: Client,
    transaction: String,
    step: Step,
    /// A call that got no answer. It is repeated before any other, as only its reply has the next token.
    unanswered: Option<(&'static str, Box<RawValue>)>,
    /// The round may hold something.
    is_open: bool,
    /// The round holds messages whose pull failed, so that nobody has seen them.
    has_unseen: bool,
    /// The last round that a commit was sent for.
    last_tried_round: u64,
}

impl Worker {
    pub(super) fn take_over(client: Client, transaction: &str) -> Result<Worker> {
        let (vhost, transaction) = (client.vhost.clone(), transaction.to_owned());
        let call = types::Rollback {
            vhost,
            transaction: transaction.clone(),
            token: None,
            request_id: Some(random_id()),
        };
        let step = client.call(ROLLBACK, &call, Retry::always())?;
        Ok(Worker {
            client,
            transaction,
            step,
            unanswered: None,
            is_open: false,
            has_unseen: false,
            last_tried_round: 0,
        })
    }

    /// The bookmark of the last commit that had one. Never parks.
    pub fn mark(&self) -> &Value {
        &self.step.mark
    }

    /// Whether the round may hold something that a commit or a rollback has to settle. Never parks.
    pub fn is_open(&self) -> bool {
        self.is_open || self.unanswered.is_some()
    }

    /// Runs `work` as one round, which is committed if it returns `Ok` and rolled back if not. Parks.
    ///
    /// After [`Error::Io`] the round may have committed or not, but never in part. Just run the next:
    /// it first finds out, and pulls the same messages only if they were not consumed.
    pub fn round<T, E: From<Error>>(
        &mut self,
        work: impl FnOnce(&mut Round<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        if self.is_open() {
            self.roll_back()?;
        }
        let mut round = Round { worker: self, batches: Vec::new(), buffered: (0, 0), mark: None };
        let outcome = work(&mut round).and_then(|value| {
            let Round { worker, batches, mark, .. } = round;
            if worker.is_open() || !batches.is_empty() || mark.is_some() {
                worker.commit(batches, mark)?;
            }
            Ok(value)
        });
        if outcome.is_err() && self.is_open && self.unanswered.is_none() {
            // If this fails too, the next round or the server's timeout sees to it.
            let _ = self.roll_back();
        }
        outcome
    }

    /// Takes up to `count` messages, from `queue` or else from all in turn, waiting up to `wait` for
    /// the first. With `skip_lost` it goes on past what a stream's retention has dropped. Parks for the
    /// reply.
    pub fn pull(
        &mut self,
        queue: Option<&str>,
        count: u64,
        wait: Duration,
        skip_lost: bool,
    ) -> Result<Vec<Received>> {
        let (vhost, transaction, token) = self.credentials()?;
        let (queue, wait_ms) =
            (queue.map(Into::into), Some(wait.as_millis().try_into().unwrap_or(u64::MAX)));
        let call = types::Pull {
            vhost,
            transaction,
            token,
            queue,
            count: Some(count),
            wait_ms,
            skip_lost: Some(skip_lost),
        };
        let types::Pulled { token, round, messages } = self.call(PULL, &call, wait)?;
        (self.step.token, self.step.round) = (token, round);
        self.is_open |= !messages.is_empty();
        Ok(messages)
    }

    /// Stages messages on the server. Parks for the reply.
    pub fn push(&mut self, queue: &str, messages: Vec<Message>) -> Result<()> {
        let (vhost, transaction, token) = self.credentials()?;
        let call = types::Push {
            vhost,
            queue: queue.into(),
            messages,
            transaction: Some(transaction),
            token: Some(token),
        };
        self.step = self.call("/v1/push", &call, Duration::ZERO)?;
        self.is_open = true;
        Ok(())
    }

    /// Ends the round with its effects, further pushes, and a bookmark. It fails if the round holds
    /// messages from a pull that failed; roll back then. Parks for the reply.
    pub fn commit(&mut self, push: Vec<Batch>, mark: Option<Value>) -> Result<()> {
        let (vhost, transaction, token) = self.credentials()?;
        if self.has_unseen {
            let text = "the round holds messages from a pull that failed; roll it back";
            return Err(std::io::Error::other(text).into());
        }
        let round = self.step.round;
        // Otherwise it may be the earlier commit that has ended the round.
        let is_only_try = std::mem::replace(&mut self.last_tried_round, round) != round;
        let call = types::Commit { vhost, transaction, token, push: Some(push), mark };
        match self.call("/v1/commit", &call, Duration::ZERO) {
            Ok(step) => self.step = step,
            // The reply was lost, and someone took over before the retry.
            Err(Error::Refused(refusal))
                if is_only_try && refusal.detail("last_committed_round") == Some(&round.into()) =>
            {
                self.step.mark = refusal.detail("mark").cloned().unwrap_or_default();
            }
            Err(error) => return Err(error),
        }
        self.is_open = false;
        Ok(())
    }

    /// Ends the round without effect. Parks for the reply.
    pub fn roll_back(&mut self) -> Result<()> {
        let rollback = |(vhost, transaction, token)| types::Rollback {
            vhost,
            transaction,
            token: Some(token),
            request_id: None,
        };
        // Repeating a pull that is still waiting would wait with it. Its own token ends it at once.
        let early = match self.unanswered {
            Some((PULL, _)) => {
                match self.client.call(
                    ROLLBACK,
                    &rollback(self.last_credentials()),
                    Retry::always(),
                ) {
                    Err(Error::Refused(_)) => None,
                    outcome => Some(outcome?),
                }
            }
            _ => None,
        };
        self.step = match early {
            Some(step) => step,
            None => {
                let call = rollback(self.credentials()?);
                self.call(ROLLBACK, &call, Duration::ZERO)?
            }
        };
        (self.unanswered, self.is_open, self.has_unseen) = (None, false, false);
        Ok(())
    }

    /// The virtual host, the transaction and its current token.
    fn credentials(&mut self) -> Result<(Option<String>, String, String)> {
        #[derive(serde::Deserialize)]
        struct AnyReply {
            token: String,
            round: u64,
            mark: Option<Value>,
            #[serde(default)]
            messages: Vec<serde::de::IgnoredAny>,
        }

        if let Some((path, call)) = self.unanswered.take() {
            match self.call(path, &call, Duration::ZERO) {
                Ok(AnyReply { token, round, mark, messages }) => {
                    self.has_unseen |= !messages.is_empty();
                    self.step = Step {
                        token,
                        round,
                        mark: mark.unwrap_or(self.step.mark.take()),
                        ..self.step
                    };
                    self.is_open = true;
                }
                Err(Error::Refused(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(self.last_credentials())
    }

    fn last_credentials(&self) -> (Option<String>, String, String) {
        (self.client.vhost.clone(), self.transaction.clone(), self.step.token.clone())
    }

    fn call<Out: DeserializeOwned>(
        &mut self,
        path: &'static str,
        call: &impl Serialize,
        wait: Duration,
    ) -> Result<Out> {
        let call = serde_json::value::to_raw_value(call).map_err(std::io::Error::from)?;
        let outcome = self.client.call(path, &call, Retry::Always { wait });
        if let Err(Error::Io(_)) = outcome {
            self.unanswered = Some((path, call));
        }
        outcome
    }
}

/// One round of a [`Worker`].
#[derive(Debug)]
pub struct Round<'a> {
    worker: &'a mut Worker,
    batches: Vec<Batch>,
    /// Messages and bytes in `batches`.
    buffered: (usize, usize),
    mark: Option<Value>,
}

impl Round<'_> {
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
        let bytes = message.body.as_ref().or(message.body_base64.as_ref()).map_or(0, String::len)
            + message
                .headers
                .as_ref()
                .map_or(0, |headers| serde_json::to_vec(headers).map_or(0, |json| json.len()));
        if self.buffered.0 == BUFFERED_MESSAGES_MAX || self.buffered.1 + bytes > BUFFERED_BYTES_MAX
        {
            self.buffered = (0, 0);
            std::mem::take(&mut self.batches)
                .into_iter()
                .try_for_each(|batch| self.worker.push(&batch.queue, batch.messages))?;
        }
        self.buffered = (self.buffered.0 + 1, self.buffered.1 + bytes);
        match self.batches.iter_mut().find(|batch| batch.queue == queue) {
            Some(batch) => batch.messages.push(message),
            None => self.batches.push(Batch { queue: queue.into(), messages: vec![message] }),
        }
        Ok(())
    }

    /// The bookmark of the last commit that had one. Never parks.
    pub fn last_mark(&self) -> &Value {
        self.worker.mark()
    }

    /// Sets the bookmark that is stored with this round's commit. Never parks.
    pub fn set_mark(&mut self, mark: impl Into<Value>) {
        self.mark = Some(mark.into());
    }
}
