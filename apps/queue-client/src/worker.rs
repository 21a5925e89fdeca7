//! Holding a transaction, and running its rounds.

use std::ops::ControlFlow;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use super::types::{self, Batch, Step};
use super::{Client, Error, Message, Received, Result, Retry, Round, random_id};

const PULL: &str = "/v1/pull";
const ROLLBACK: &str = "/v1/rollback";

/// The holder of a transaction. It keeps the tokens.
///
/// Most work is best done in [`round`](Self::round). The other calls are for a round that has to stay
/// open between them, as in a shell. An error with the code `stale_token` means that someone else has
/// taken the transaction over, or that its round timed out; [`Error::is_timeout`] tells which.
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
        Ok(Worker::holding(client, transaction, step))
    }

    pub(super) fn holding(client: Client, transaction: String, step: Step) -> Worker {
        Worker {
            client,
            transaction,
            step,
            unanswered: None,
            is_open: false,
            has_unseen: false,
            last_tried_round: 0,
        }
    }

    /// The name of its transaction. Never parks.
    pub fn transaction(&self) -> &str {
        &self.transaction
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
        self.finish_round(work, |_| None).map(|(value, _)| value)
    }

    /// Runs round after round, until `work` breaks or something fails. Each begins with up to `count`
    /// messages, or with none after `wait`. A commit brings the next round's messages, so this takes half
    /// the calls of [`round`](Self::round). Parks.
    pub fn rounds<T, E: From<Error>>(
        &mut self,
        count: u64,
        wait: Duration,
        mut work: impl FnMut(&mut Round<'_>, Vec<Received>) -> Result<ControlFlow<T>, E>,
    ) -> Result<T, E> {
        if self.is_open() {
            self.roll_back()?;
        }
        let mut messages = Vec::new();
        loop {
            // A pull of its own does the waiting, as a rollback can end that.
            if messages.is_empty() {
                messages = self.pull(None, count, wait, false)?;
            }
            let next_count = |flow: &ControlFlow<T>| flow.is_continue().then_some(count);
            match self.finish_round(|round| work(round, messages), next_count)? {
                (ControlFlow::Continue(()), next) => messages = next,
                (ControlFlow::Break(value), _) => return Ok(value),
            }
        }
    }

    /// Also returns what the commit has pulled, if `next_count` asks for any.
    fn finish_round<T, E: From<Error>>(
        &mut self,
        work: impl FnOnce(&mut Round<'_>) -> Result<T, E>,
        next_count: impl FnOnce(&T) -> Option<u64>,
    ) -> Result<(T, Vec<Received>), E> {
        let mut round = Round::new(self);
        let worked = work(&mut round);
        let commit = round.into_commit();
        let outcome = worked.and_then(|value| {
            let Some(commit) = commit else { return Ok((value, Vec::new())) };
            let pull = next_count(&value)
                .map(|count| types::NextPull { count: Some(count), ..Default::default() });
            Ok((value, self.send_commit(types::Commit { pull, ..commit })?))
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

    /// Stages messages for an exchange. Parks for the reply.
    pub fn publish(&mut self, batch: types::Publication) -> Result<()> {
        let (vhost, transaction, token) = self.credentials()?;
        let call = types::Publish {
            transaction: Some(transaction),
            token: Some(token),
            ..types::Publish::of(vhost, batch)
        };
        self.step = self.call("/v1/publish", &call, Duration::ZERO)?;
        self.is_open = true;
        Ok(())
    }

    /// Puts the transaction's timeout off. Parks for the reply.
    pub fn touch(&mut self) -> Result<()> {
        let (vhost, transaction, token) = self.credentials()?;
        let call = types::Touch { vhost, transaction, token };
        self.client.call("/v1/touch", &call, Retry::always()).map(|_: Step| ())
    }

    /// Ends the round with its effects, further pushes, and a bookmark. It fails if the round holds
    /// messages from a pull that failed; roll back then. Parks for the reply.
    pub fn commit(&mut self, push: Vec<Batch>, mark: Option<Value>) -> Result<()> {
        self.send_commit(types::Commit { push: Some(push), mark, ..Default::default() }).map(drop)
    }

    /// Returns what it has pulled.
    fn send_commit(&mut self, commit: types::Commit) -> Result<Vec<Received>> {
        let (vhost, transaction, token) = self.credentials()?;
        if self.has_unseen {
            let text = "the round holds messages from a pull that failed; roll it back";
            return Err(std::io::Error::other(text).into());
        }
        let round = self.step.round;
        // Otherwise it may be the earlier commit that has ended the round.
        let is_only_try = std::mem::replace(&mut self.last_tried_round, round) != round;
        let call = types::Commit { vhost, transaction, token, ..commit };
        let pulled = match self.call("/v1/commit", &call, Duration::ZERO) {
            Ok(types::Committed { token, round, last_committed_round, mark, messages, .. }) => {
                self.step = Step { token, round, last_committed_round, mark };
                messages.unwrap_or_default()
            }
            // The reply was lost, and someone took over before the retry.
            Err(Error::Refused(refusal))
                if is_only_try && refusal.detail("committed") == Some(&true.into()) =>
            {
                self.step.mark = refusal.detail("mark").cloned().unwrap_or_default();
                Vec::new()
            }
            Err(error) => return Err(error),
        };
        self.is_open = !pulled.is_empty();
        Ok(pulled)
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
