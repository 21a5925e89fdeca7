//! Tokens, which give a transaction one holder and make every call safe to repeat.
//!
//! A token is `TRANSACTION.ROUND.RANDOM`. The two numbers serve only to explain a stale one.

use subtle::ConstantTimeEq;

use super::Transaction;
use crate::broker::env::Env;
use crate::model::transactions::{
    Cause, LastCall, Lockout, Takeover, TransactionState, UnmadePull,
};
use crate::model::{Error, Fault, generate_name};

/// Takeovers whose `request_id` is remembered.
const TAKEOVERS_KEPT: usize = 8;
const LOCKOUTS_KEPT: usize = 8;

/// What every call on a round brings.
#[derive(Clone)]
pub struct Presented {
    pub vhost: String,
    pub transaction: String,
    pub token: String,
    /// A hash of the call's kind and contents.
    pub fingerprint: u64,
}

/// What every call on a round gets back.
pub struct Step {
    pub token: String,
    pub round: u64,
    pub last_committed_round: u64,
    pub mark: serde_json::Value,
    /// How many messages the call pulled.
    pub count: u64,
}

fn is_same(one: &str, other: &str) -> bool {
    one.as_bytes().ct_eq(other.as_bytes()).into()
}

impl Transaction {
    pub fn step(&self, count: u64) -> Step {
        let (state, round) = (&self.state, self.state.round);
        let (token, mark) = (state.token.clone(), state.mark.clone());
        Step { token, round, last_committed_round: state.last_committed_round, mark, count }
    }

    /// `None` if the token is from an earlier transaction of this name. Format 1's tokens have no numbers.
    fn round_of(&self, token: &str) -> Option<u64> {
        let mut numbers = token.split('.').map(|part| part.parse::<u64>().ok());
        match (numbers.next().flatten(), numbers.next().flatten()) {
            (Some(of), Some(round)) => (of == self.state.of.number()).then_some(round),
            _ => Some(0),
        }
    }

    /// For a stale token of this round: why it is, and the last round that was committed by then.
    fn explain(&self, round: Option<u64>) -> (Cause, u64) {
        let Some(round) = round else { return (Cause::Recreated, 0) };
        let mut since = self.state.lockouts.iter().filter(|lockout| lockout.round >= round);
        match since.next() {
            // One round behind is a holder who has missed the reply to its commit or rollback.
            Some(it) if round == 0 || it.round - round <= 1 => {
                // After any other cause, it would take the transaction from its new holder.
                let is_held = since.any(|later| later.cause == Cause::Takeover);
                (if is_held { Cause::Takeover } else { it.cause }, it.last_committed_round)
            }
            Some(it) => (Cause::Outdated, it.last_committed_round),
            None => (Cause::Outdated, self.state.last_committed_round),
        }
    }

    /// `None` for the current token.
    pub fn why_stale(&self, token: &str) -> Option<Cause> {
        (!is_same(token, &self.state.token)).then(|| self.explain(self.round_of(token)).0)
    }

    fn stale(&self, round: Option<u64>) -> Error {
        let (state, (cause, committed_then)) = (&self.state, self.explain(round));
        let why = match cause {
            Cause::Takeover => "someone has taken it over",
            Cause::Timeout => "its round was idle for longer than timeout_ms, and is rolled back",
            Cause::Altered => "its definition or a position has been changed",
            Cause::Recreated => "it has been dropped and created again",
            Cause::Outdated => "a later call has replaced the token",
        };
        let text = format!(
            "the token is not the current one of transaction {:?}, as {why}; roll back without a \
             token to take it over",
            self.definition.name
        );
        let error = Error::new(Fault::StaleToken, text)
            .with("cause", cause.name())
            .with("last_committed_round", state.last_committed_round)
            .with("mark", state.mark.clone());
        match round {
            Some(round @ 1..) if committed_then <= round => {
                error.with("committed", committed_then == round)
            }
            _ => error,
        }
    }

    /// `None` for a new call, which has the current token. The last call again gets its step again.
    pub fn check_token(&mut self, call: &Presented, env: &mut Env) -> Result<Option<Step>, Error> {
        let has = |token: &str| is_same(&call.token, token);
        env.batch.answer_after(self.state_point);
        let repeated = match &self.state.last_call {
            _ if has(&self.state.token) => None,
            Some(last) if has(&last.token) && call.fingerprint == last.fingerprint => {
                Some(self.step(last.count))
            }
            _ => return Err(self.stale(self.round_of(&call.token))),
        };
        self.note_activity(&mut env.timers);
        Ok(repeated)
    }

    /// Returns the token before.
    fn replace_token(&mut self) -> String {
        let token = generate_name(&format!("{}.{}.", self.state.of, self.state.round));
        std::mem::replace(&mut self.state.token, token)
    }

    /// Ends a call that has had its effect, and has pulled `count` messages.
    pub fn answer(&mut self, call: &Presented, count: u64, env: &mut Env) -> Step {
        self.note_call(call, count, None);
        self.save_state(env);
        self.step(count)
    }

    fn note_call(&mut self, call: &Presented, count: u64, unmade_pull: Option<UnmadePull>) {
        let (token, fingerprint) = (self.replace_token(), call.fingerprint);
        self.state.last_call = Some(LastCall { token, fingerprint, count, unmade_pull });
    }

    /// For a commit that has had its effect, and has a pull to make. Save the state before waiting.
    pub fn owe_pull(&mut self, call: &Presented) {
        self.note_call(call, 0, Some(UnmadePull::Owed));
    }

    pub fn unmade_pull(&self) -> Option<&UnmadePull> {
        self.state.last_call.as_ref()?.unmade_pull.as_ref()
    }

    /// Ends that commit, with the pull's count or the reason for its refusal.
    pub fn answer_owed_pull(&mut self, outcome: Result<u64, String>, env: &mut Env) -> Step {
        let last = self.state.last_call.as_mut().expect("a commit owes a pull");
        let count = outcome.clone().unwrap_or(0);
        last.count = count;
        last.unmade_pull = outcome.err().map(UnmadePull::Refused);
        self.save_state(env);
        self.step(count)
    }

    /// Gives a token that nobody can get by repeating a call.
    pub fn issue_token(&mut self, env: &mut Env) -> Step {
        self.replace_token();
        self.state.last_call = None;
        self.save_state(env);
        self.step(0)
    }

    /// Before its round is ended by someone other than its holder.
    pub fn note_lockout(&mut self, cause: Cause) {
        let TransactionState { lockouts, round, last_committed_round, .. } = &mut self.state;
        lockouts.push(Lockout {
            round: *round,
            cause,
            last_committed_round: *last_committed_round,
        });
        lockouts.drain(..lockouts.len().saturating_sub(LOCKOUTS_KEPT));
    }

    /// The answer to a takeover that is among the last few already, and so has no second effect.
    pub fn repeat_takeover(&self, request: u64) -> Option<Result<Step, Error>> {
        let earlier = self.state.takeovers.iter().find(|earlier| earlier.request == request)?;
        let is_the_last_call = earlier.round == self.state.round && self.state.last_call.is_none();
        Some(if is_the_last_call { Ok(self.step(0)) } else { Err(self.stale(Some(earlier.round))) })
    }

    /// Before the round is ended.
    pub fn note_takeover(&mut self, request: Option<u64>) {
        let (takeovers, round) = (&mut self.state.takeovers, self.state.round + 1);
        takeovers.extend(request.map(|request| Takeover { request, round }));
        takeovers.drain(..takeovers.len().saturating_sub(TAKEOVERS_KEPT));
    }
}
