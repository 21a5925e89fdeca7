//! Tokens, which give a transaction one holder and make every call safe to repeat.

use subtle::ConstantTimeEq;

use super::Transaction;
use crate::broker::env::Env;
use crate::model::transactions::{LastCall, Takeover};
use crate::model::{Error, Fault, generate_name};

/// Takeovers whose `request_id` is remembered.
const TAKEOVERS_KEPT: usize = 8;

/// What every call on a round brings.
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
    /// How many messages the call pulled, staged or stored.
    pub count: u64,
}

impl Transaction {
    fn step(&self, count: u64) -> Step {
        let (state, round) = (&self.state, self.state.round);
        let (token, mark) = (state.token.clone(), state.mark.clone());
        Step { token, round, last_committed_round: state.last_committed_round, mark, count }
    }

    fn stale(&self) -> Error {
        let text = format!(
            "the token is not the current one of transaction {:?}; roll back without a token to take it over",
            self.definition.name
        );
        Error::new(Fault::StaleToken, text)
            .with("last_committed_round", self.state.last_committed_round)
            .with("mark", self.state.mark.clone())
    }

    /// `None` for a new call, which has the current token. The last call again gets its step again.
    pub fn check_token(&mut self, call: &Presented, env: &mut Env) -> Result<Option<Step>, Error> {
        let has = |token: &str| bool::from(call.token.as_bytes().ct_eq(token.as_bytes()));
        env.batch.answer_after(self.state_point);
        let repeated = match &self.state.last_call {
            _ if has(&self.state.token) => None,
            Some(last) if has(&last.token) && call.fingerprint == last.fingerprint => {
                Some(self.step(last.count))
            }
            _ => return Err(self.stale()),
        };
        self.note_activity(&mut env.timers);
        Ok(repeated)
    }

    /// Ends a call that has had its effect: `answered` is that call and its count. Without one, nobody
    /// can get the new token by repeating anything.
    pub fn renew_token(&mut self, answered: Option<(&Presented, u64)>, env: &mut Env) -> Step {
        let token = std::mem::replace(&mut self.state.token, generate_name(""));
        self.state.last_call =
            answered.map(|(call, count)| LastCall { token, fingerprint: call.fingerprint, count });
        self.save_state(env);
        self.step(answered.map_or(0, |(_, count)| count))
    }

    /// The answer to a takeover that is among the last few already, and so has no second effect.
    pub fn repeat_takeover(&self, request: u64) -> Option<Result<Step, Error>> {
        let earlier = self.state.takeovers.iter().find(|earlier| earlier.request == request)?;
        let is_the_last_call = earlier.round == self.state.round && self.state.last_call.is_none();
        Some(if is_the_last_call { Ok(self.step(0)) } else { Err(self.stale()) })
    }

    pub fn note_takeover(&mut self, request: Option<u64>) {
        let (takeovers, round) = (&mut self.state.takeovers, self.state.round);
        takeovers.extend(request.map(|request| Takeover { request, round }));
        takeovers.drain(..takeovers.len().saturating_sub(TAKEOVERS_KEPT));
    }
}
