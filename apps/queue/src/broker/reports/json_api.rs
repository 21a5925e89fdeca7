//! Queues and named transactions, as the JSON API describes them.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::access::User;
use crate::broker::flows::lookup;
use crate::broker::owners::Owners;
use crate::broker::port::Halt;
use crate::model::transactions::{Cause, Lockout};
use crate::model::{InVhost, QueueKey, Rules, TransactionDefinition, TransactionKey};

pub struct QueueReport {
    pub name: String,
    pub rules: Rules,
    pub is_durable: bool,
    pub messages: u64,
    pub delayed: u64,
    pub consumers: usize,
    /// A stream's.
    pub offsets: Option<Range<u64>>,
}

pub struct TransactionReport {
    pub definition: TransactionDefinition,
    pub is_open: bool,
    pub round: u64,
    pub last_committed_round: u64,
    pub mark: serde_json::Value,
    /// For each stream, the committed position and how many messages lie beyond it.
    pub positions: BTreeMap<String, (u64, u64)>,
    pub last_lockout: Option<Lockout>,
    pub pulled: usize,
    pub staged: u64,
}

/// Of one queue or of all, in no particular order.
pub fn reported_queues(
    owners: &Owners,
    user: &User,
    vhost: &str,
    name: Option<&str>,
) -> Result<Vec<QueueKey>, Halt> {
    let vhost = lookup::actor(owners, user, vhost)?.vhost.key;
    Ok(match name {
        Some(name) => vec![owners.queues.named(vhost, name)?],
        None => owners.queues.of_vhost(vhost).collect(),
    })
}

pub fn queue_report(owners: &mut Owners, key: QueueKey) -> Option<QueueReport> {
    let queue = owners.queues.get(key).filter(|queue| queue.is_listed())?;
    Some(QueueReport {
        name: queue.definition.name.clone(),
        rules: queue.rules.clone(),
        is_durable: queue.is_stored,
        messages: queue.depth(),
        delayed: queue.delays.count,
        consumers: owners.clients.consumer_count(key),
        offsets: queue.rules.is_stream().then(|| queue.offsets(&owners.env.batch)),
    })
}

/// One transaction, or all by name that the user may use.
pub fn transaction_reports(
    owners: &Owners,
    user: &User,
    vhost: &str,
    name: Option<&str>,
) -> Result<Vec<TransactionReport>, Halt> {
    let (actor, all) = (lookup::actor(owners, user, vhost)?, &owners.transactions);
    let may_use =
        |key: &TransactionKey| lookup::authorize_use(&actor, all[*key].definition()).is_ok();
    let keys = match name {
        Some(name) => vec![lookup::transaction(owners, &actor, name)?],
        None => all.of_vhost(actor.vhost.key).into_iter().filter(may_use).collect(),
    };
    let report = |key: TransactionKey| {
        let (transaction, state) = (&all[key], all[key].state());
        TransactionReport {
            definition: transaction.definition().clone(),
            is_open: transaction.is_open(),
            round: state.round,
            last_committed_round: state.last_committed_round,
            mark: state.mark.clone(),
            positions: positions_of(owners, key),
            last_lockout: state.lockouts.last().copied(),
            pulled: transaction.held().len(),
            staged: transaction.staged_count(),
        }
    };
    Ok(keys.into_iter().map(report).collect())
}

fn positions_of(owners: &Owners, key: TransactionKey) -> BTreeMap<String, (u64, u64)> {
    let transaction = &owners.transactions[key];
    let positions = transaction.sources().iter().filter_map(|&key| {
        let (stream, name) = (&owners.queues[key], &owners.queues[key].definition.name);
        let committed = transaction.state().positions.get(name)?.committed;
        let lag = stream.offsets(&owners.env.batch).end.saturating_sub(committed);
        Some((name.clone(), (committed, lag)))
    });
    positions.collect()
}

/// How many messages of a stream a transaction has yet to commit.
pub struct Lag {
    pub transaction: String,
    pub stream: String,
    pub messages: u64,
}

/// Of all vhosts that the user sees.
pub fn lags(owners: &Owners, user: &User) -> Result<Vec<InVhost<Lag>>, Halt> {
    let lags_of = |key: TransactionKey| {
        let name = &owners.transactions[key].definition().name;
        let lag = |(stream, (_, messages))| Lag { transaction: name.clone(), stream, messages };
        positions_of(owners, key).into_iter().map(lag)
    };
    super::gather(owners, user, None, |vhost| {
        owners.transactions.of_vhost(vhost).into_iter().flat_map(lags_of)
    })
}

/// `None` for the transaction's current token.
pub fn why_stale(
    owners: &Owners,
    user: &User,
    vhost: &str,
    name: &str,
    token: &str,
) -> Result<Option<Cause>, Halt> {
    let key = lookup::transaction(owners, &lookup::actor(owners, user, vhost)?, name)?;
    Ok(owners.transactions[key].why_stale(token))
}
