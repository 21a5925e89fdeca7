//! All of the broker's state. Each owner changes only its own, and flows join them.

use std::sync::Arc;

use super::accounts::Accounts;
use super::clients::Clients;
use super::env::Env;
use super::port::{Inbound, Pool};
use super::queues::Queues;
use super::recent_ids::RecentIds;
use super::topology::{Route, Topology};
use super::transactions::Transactions;

/// A front end passes it on to a flow or a report, and cannot look inside.
pub struct Owners {
    pub(super) accounts: Accounts,
    pub(super) topology: Topology,
    pub(super) queues: Queues,
    pub(super) clients: Clients,
    pub(super) transactions: Transactions,
    pub(super) recent_ids: RecentIds,
    pub(super) env: Env,
    /// A buffer that every publish reuses.
    pub(super) route: Route,
    pub(super) inbound: Arc<Inbound>,
    /// The memory of what atomic steps have read so far.
    pub(super) gathered: Arc<Pool>,
}

impl Owners {
    /// Recomputes what the owners count as they go, and checks the keys that they hold of each other.
    /// The simulator runs it after every turn.
    pub(super) fn check_invariants(&self) {
        let Owners { accounts, topology, queues, clients, transactions, recent_ids, .. } = self;
        let exists = |queue| queues.get(queue).is_some();
        accounts.check_invariants();
        topology.check_invariants(exists);
        queues
            .check_invariants(clients.held().chain(transactions.held()), &clients.long_requeues());
        clients.check_invariants(exists);
        transactions.check_invariants(exists);
        recent_ids.check_invariants();
        for (_, queue) in queues.iter() {
            assert!(topology.vhost(&queue.vhost.name).is_ok_and(|it| it.key == queue.vhost.key));
        }
    }
}
