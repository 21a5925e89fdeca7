//! Named transactions: lasting definitions that run round after round of pulls and pushes.
//!
//! All of a transaction is in the store. Its definition and its [`State`] are one document each. An open
//! round has a document for each pull, a lane of staged pushes, and a lane of copies of any transient
//! messages that it has pulled.

mod pull;
mod restore;
mod rounds;
mod tokens;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(super) use pull::PullRecord;
pub(crate) use pull::{Pull, Pulled};
pub(super) use restore::Documents;
pub(crate) use tokens::{Presented, Step};

use super::calls::{Call, Halt, Refusal};
use super::definitions::Definition;
use super::streams::{Place, Start};
use super::timers::{Alarm, Grace};
use super::{Broker, Error, QueueKey, TransactionKey};
use crate::access::Right;
use crate::store::{Id, LaneId, SyncPoint};
use pull::PendingPull;
use rounds::Round;
use tokens::{LastCall, Takeover};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TransactionDefinition {
    pub name: String,
    /// Both are sorted, and have each name once.
    pub push: Vec<String>,
    pub pull: Vec<String>,
    pub start: Start,
    pub timeout_ms: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct State {
    pub of: Id,
    token: String,
    /// The round that `token` belongs to, from 1.
    round: u64,
    last_committed_round: u64,
    mark: Value,
    /// By stream.
    positions: BTreeMap<String, Position>,
    last_call: Option<LastCall>,
    takeovers: Vec<Takeover>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Position {
    /// Where the next round starts to read.
    committed: u64,
    /// Lower offsets have been handed out before.
    read_below: u64,
}

pub(super) struct Transaction {
    id: Id,
    state_id: Id,
    vhost: usize,
    definition: TransactionDefinition,
    /// The queues of `definition.pull`.
    sources: Vec<QueueKey>,
    state: State,
    /// When `state` is on disk.
    state_point: SyncPoint,
    round: Round,
    pending: Option<PendingPull>,
    /// The pending pull and its retries.
    pub parked: Vec<Call>,
    /// The source that the next pull tries first.
    next_source: usize,
    last_active: Instant,
    grace: Grace,
    timer: Option<Instant>,
}

pub(crate) struct TransactionReport {
    pub definition: TransactionDefinition,
    pub is_open: bool,
    pub round: u64,
    pub last_committed_round: u64,
    pub mark: Value,
    /// For each stream, the committed position and how many messages lie beyond it.
    pub positions: BTreeMap<String, (u64, u64)>,
    pub pulled: usize,
    pub staged: u64,
    /// Only for the call that created it.
    pub token: Option<String>,
}

/// The places found so far by a creation that has had to wait.
#[derive(Default)]
pub(crate) struct Seeking(BTreeMap<QueueKey, Place>);

impl Transaction {
    fn staging_lane(id: Id) -> LaneId {
        LaneId::durable(id, 0)
    }

    fn copies_lane(id: Id) -> LaneId {
        LaneId::durable(id, 1)
    }

    fn idle_deadline(&self) -> Instant {
        self.last_active + Duration::from_millis(self.definition.timeout_ms)
    }
}

impl Broker {
    fn transaction_named(&self, vhost: &str, name: &str) -> Result<TransactionKey, Refusal> {
        let found = self.vhosts[self.open_vhost(vhost)?].transactions.get(name).copied();
        let key = found.ok_or_else(|| Refusal::NoSuchTransaction(name.into()))?;
        self.require_use(self.transactions[key].vhost, &self.transactions[key].definition)
            .map(|()| key)
    }

    /// A transaction is for those who may push to and pull from all of its queues.
    fn require_use(&self, vhost: usize, definition: &TransactionDefinition) -> Result<(), Refusal> {
        definition
            .push
            .iter()
            .try_for_each(|name| self.require_right(vhost, Right::Write, name))?;
        definition.pull.iter().try_for_each(|name| self.require_right(vhost, Right::Read, name))
    }

    pub(crate) fn create_transaction(
        &mut self,
        vhost: &str,
        definition: &TransactionDefinition,
        seeking: &mut Seeking,
    ) -> Result<TransactionReport, Halt> {
        let vhost = self.open_vhost(vhost)?;
        self.require_right(vhost, Right::Configure, &definition.name)?;
        self.require_use(vhost, definition)?;
        if let Some(&key) = self.vhosts[vhost].transactions.get(&definition.name) {
            if self.transactions[key].definition != *definition {
                let name = &definition.name;
                let text = format!(
                    "transaction {name:?} exists with another definition; drop it first, or use another name"
                );
                return Err(Refusal::Conflict(text).into());
            }
            return Ok(self.report_transaction(key));
        }
        for name in definition.push.iter().chain(&definition.pull) {
            if !self.queues[self.queue_named(vhost, name.as_bytes())?].is_lasting() {
                let text = format!(
                    "queue {name:?} may vanish by itself; a transaction needs durable queues that do not expire"
                );
                return Err(Refusal::Conflict(text).into());
            }
        }
        let mut positions = BTreeMap::new();
        for name in &definition.pull {
            let queue = self.queue_named(vhost, name.as_bytes())?;
            if self.queues[queue].rules.is_stream() {
                let place = seeking
                    .0
                    .entry(queue)
                    .or_insert_with(|| self.place_of(queue, definition.start));
                let offset = self.seek(queue, place)?;
                positions.insert(name.clone(), Position { committed: offset, read_below: offset });
            }
        }
        self.require_room_for_definitions(1)?;

        let (id, state_id) = (self.holdings.store.new_id(), self.holdings.store.new_id());
        let token = tokens::new_token();
        let state = State {
            of: id,
            token: token.clone(),
            round: 1,
            last_committed_round: 0,
            mark: Value::Null,
            positions,
            last_call: None,
            takeovers: Vec::new(),
        };
        self.store_definition(id, vhost, Definition::Transaction(definition.clone()));
        let key = self.add_transaction(vhost, definition.clone(), state_id, state)?;
        self.save_state(key);
        Ok(TransactionReport { token: Some(token), ..self.report_transaction(key) })
    }

    fn add_transaction(
        &mut self,
        vhost: usize,
        definition: TransactionDefinition,
        state_id: Id,
        state: State,
    ) -> Result<TransactionKey, Refusal> {
        let find = |names: &[String]| -> Result<Vec<_>, _> {
            names.iter().map(|name| self.queue_named(vhost, name.as_bytes())).collect()
        };
        let (targets, sources, name) =
            (find(&definition.push)?, find(&definition.pull)?, definition.name.clone());
        let key = self.transactions.insert(Transaction {
            id: state.of,
            state_id,
            vhost,
            definition,
            sources: sources.clone(),
            round: Round::new(self.holdings.store.cursor(Transaction::staging_lane(state.of))),
            state,
            state_point: SyncPoint::default(),
            pending: None,
            parked: Vec::new(),
            next_source: 0,
            last_active: self.timers.now,
            grace: Grace::default(),
            timer: None,
        });
        for queue in targets.into_iter().chain(sources) {
            self.queues[queue].transactions.insert(key);
        }
        self.vhosts[vhost].transactions.insert(name, key);
        Ok(key)
    }

    /// One transaction, or all by name.
    pub(crate) fn query_transactions(
        &self,
        vhost: &str,
        name: Option<&str>,
    ) -> Result<Vec<TransactionReport>, Halt> {
        let keys = match name {
            Some(name) => vec![self.transaction_named(vhost, name)?],
            None => {
                let names = self.vhosts[self.open_vhost(vhost)?].transactions.keys();
                names.filter_map(|name| self.transaction_named(vhost, name).ok()).collect()
            }
        };
        Ok(keys.into_iter().map(|key| self.report_transaction(key)).collect())
    }

    fn report_transaction(&self, key: TransactionKey) -> TransactionReport {
        let Transaction { definition, sources, state, round, .. } = &self.transactions[key];
        let positions = definition.pull.iter().zip(sources).filter_map(|(name, &queue)| {
            let committed = state.positions.get(name)?.committed;
            Some((name.clone(), (committed, self.offsets(queue).end.saturating_sub(committed))))
        });
        TransactionReport {
            definition: definition.clone(),
            is_open: round.is_open(),
            round: state.round,
            last_committed_round: state.last_committed_round,
            mark: state.mark.clone(),
            positions: positions.collect(),
            pulled: round.held.len(),
            staged: round.staged_count(),
            token: None,
        }
    }

    pub(crate) fn drop_transaction(&mut self, vhost: &str, name: &str) -> Result<(), Halt> {
        let key = self.transaction_named(vhost, name)?;
        self.require_right(self.transactions[key].vhost, Right::Configure, name)?;
        self.remove_transaction(key);
        Ok(())
    }

    pub(super) fn remove_transaction(&mut self, key: TransactionKey) {
        self.end_round(key, false);
        let transaction = self.transactions.remove(key).expect("it has been found");
        let (names, vhost) = (&transaction.definition, &mut self.vhosts[transaction.vhost]);
        vhost.transactions.remove(&names.name);
        for name in names.push.iter().chain(&names.pull) {
            let queue = self.vhosts[transaction.vhost].queues[name.as_bytes()];
            self.queues[queue].transactions.remove(&key);
            self.note_used(queue);
        }
        self.timers.cancel(Alarm::Transaction(key), transaction.timer);
        self.holdings.store.drop_lane(Transaction::staging_lane(transaction.id));
        self.holdings.store.drop_lane(Transaction::copies_lane(transaction.id));
        self.forget_definition(transaction.state_id);
        self.forget_definition(transaction.id);
    }

    /// A queue cannot be deleted while a transaction names it.
    pub(super) fn check_not_named(&self, queue: QueueKey) -> Result<(), Error> {
        let Some(&key) = self.queues[queue].transactions.first() else { return Ok(()) };
        let (queue, name) = (self.describe_queue(queue), &self.transactions[key].definition.name);
        Err(Error::precondition(format!("{queue} in use by transaction '{name}'; drop that first")))
    }

    /// Writes the state after a call, whose answer then waits for exactly that.
    fn save_state(&mut self, key: TransactionKey) {
        let Transaction { state_id, vhost, state, .. } = &self.transactions[key];
        self.write_definition(*state_id, *vhost, Definition::TransactionState(state.clone()));
        self.transactions[key].state_point = self.holdings.store.sync_point();
        self.calls.answer_point = Some(self.transactions[key].state_point);
        self.note_activity(key);
    }

    fn note_activity(&mut self, key: TransactionKey) {
        self.transactions[key].last_active = self.timers.now;
        self.set_transaction_timer(key);
    }

    fn set_transaction_timer(&mut self, key: TransactionKey) {
        let transaction = &mut self.transactions[key];
        let due = match &transaction.pending {
            Some(pending) => Some(pending.deadline),
            None => transaction
                .round
                .is_open()
                .then(|| transaction.grace.after(transaction.idle_deadline())),
        };
        if let Some(due) = due {
            self.timers.ring_by(Alarm::Transaction(key), &mut transaction.timer, due);
        }
    }

    pub(super) fn transaction_timer_rang(&mut self, key: TransactionKey) {
        self.transactions[key].timer = None;
        let is_overdue = |broker: &Broker| {
            broker.transactions[key]
                .pending
                .as_ref()
                .is_some_and(|pending| pending.deadline <= broker.timers.now)
        };
        if is_overdue(self) {
            self.run_parked_pulls(key);
        }
        // Then its callers have gone.
        if is_overdue(self) {
            self.abandon_pull(key);
            self.transactions[key].last_active = self.timers.now;
        }
        let transaction = &mut self.transactions[key];
        if transaction.pending.is_none()
            && transaction.round.is_open()
            && transaction.grace.has_run_out(transaction.idle_deadline(), self.timers.now)
        {
            log::warn!(
                "transaction {:?} was idle for too long, and is rolled back",
                transaction.definition.name
            );
            self.end_round(key, false);
            self.renew_token(key, None);
        }
        self.set_transaction_timer(key);
    }
}
