//! What the broker keeps in the store besides messages: one JSON document for each thing.

use std::collections::BTreeMap;
use std::io;

use plainsail::time::ClockMark;
use serde::{Deserialize, Serialize};

use super::admin::{Configured, Permission, VhostDetails};
use super::delays::BucketDefinition;
use super::named::{Documents, PullRecord, State, TransactionDefinition};
use super::policies::{Policy, PolicyDefinition};
use super::queues::Role;
use super::{BindingDefinition, Broker, ExchangeDefinition, QueueDefinition, Request, SessionKey};
use crate::access::User;
use crate::store::{Id, StoreError};

/// What creating something is taken to need on disk.
pub(super) const DEFINITION_BYTES: usize = 1024;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Definition {
    Queue(QueueDefinition),
    Exchange(ExchangeDefinition),
    Binding(BindingDefinition),
    Transaction(TransactionDefinition),
    TransactionState(State),
    Pull(PullRecord),
    Bucket(BucketDefinition),
    RecentIds {},
    VhostDetails(VhostDetails),
    User(User),
    Permission(Permission),
    Policy(PolicyDefinition),
    Configured(Configured),
    Clock(ClockMark),
}

#[derive(Serialize, Deserialize)]
struct Document {
    /// `None` for what belongs to the whole server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    vhost: Option<String>,
    #[serde(flatten)]
    definition: Definition,
}

impl Broker {
    /// Whether the request would store something new. A full disk takes only so much of that.
    pub(super) fn adds_definition(&self, key: SessionKey, request: &Request) -> bool {
        let vhost = self.sessions[key].vhost;
        match request {
            Request::DeclareQueue { definition, passive: false } => {
                definition.durable
                    && !definition.exclusive
                    && !self.vhosts[vhost].queues.contains_key(definition.name.as_bytes())
            }
            Request::DeclareExchange { definition, passive: false } => {
                definition.durable
                    && !self.vhosts[vhost].exchanges.contains_key(definition.name.as_bytes())
            }
            Request::Bind(definition) => self.is_new_stored_binding(key, definition),
            _ => false,
        }
    }

    /// For what clients declare.
    pub(super) fn store_definition(
        &mut self,
        id: Id,
        vhost: impl Into<Option<usize>>,
        definition: Definition,
    ) {
        self.write_definition(id, vhost, definition);
        self.definitions_point = self.holdings.store.sync_point();
    }

    pub(super) fn write_definition(
        &mut self,
        id: Id,
        vhost: impl Into<Option<usize>>,
        definition: Definition,
    ) {
        let vhost = vhost.into().map(|vhost| self.vhosts[vhost].name.clone());
        let document = Document { vhost, definition };
        let json = serde_json::to_vec(&document).expect("a decoded table can be encoded again");
        self.holdings.store.define(id, &json);
    }

    /// So that the next start can tell a wrong clock from time that has passed.
    pub(super) fn store_clock_mark(&mut self, mark: ClockMark) {
        let id = *self.clock_id.get_or_insert_with(|| self.holdings.store.new_id());
        self.write_definition(id, None, Definition::Clock(mark));
    }

    pub(super) fn forget_definition(&mut self, id: Id) {
        self.holdings.store.forget(id);
        self.definitions_point = self.holdings.store.sync_point();
    }

    /// Ids grow with time, so a binding comes after both of its ends.
    pub(super) fn restore(&mut self) -> Result<(), StoreError> {
        let stored: Vec<_> =
            self.holdings.store.definitions().map(|(id, json)| (id, json.clone())).collect();
        let (mut transactions, mut configured) = (BTreeMap::<Id, Documents>::new(), None);
        for (id, json) in stored {
            // The document is not quoted, as it may hold a token or a password's hash.
            let unusable = |problem| {
                io::Error::other(format!("stored definition {id} is unusable: {problem}"))
            };
            match serde_json::from_slice(&json).map_err(|error| unusable(error.to_string()))? {
                Document { definition: Definition::RecentIds {}, .. } => {
                    self.restore_recent_ids(id)?
                }
                Document { definition: Definition::Clock(mark), .. } => {
                    self.timers.resume_clock(mark);
                    self.clock_id = Some(id);
                }
                Document { definition: Definition::User(user), .. } => self.add_user(id, user),
                Document { definition: Definition::Configured(last), .. } => {
                    configured = Some((id, last))
                }
                Document { vhost, definition } => {
                    let vhost = self.find_or_add_vhost(&vhost.unwrap_or_default());
                    self.restore_in_vhost(id, vhost, definition, &mut transactions)
                        .map_err(unusable)?
                }
            }
        }
        for lane in self.holdings.store.lanes().collect::<Vec<_>>() {
            if let Some(&key) = self.queues_by_id.get(&lane.owner())
                && self.queues[key].id == lane.owner()
                && lane != self.queues[key].waitlist.lane()
            {
                self.queues[key].backlog.reopen(lane, &self.holdings.store);
            }
        }
        (0..self.vhosts.len()).for_each(|vhost| self.apply_policies(vhost));
        for queue in self.queues.values_mut().filter(|queue| queue.counts_bodies()) {
            self.holdings.store.wait_for(|store| queue.backlog.measure(store))?;
        }
        self.restore_transactions(transactions)?;
        self.follow_settings(configured)?;
        Ok(())
    }

    fn restore_in_vhost(
        &mut self,
        id: Id,
        vhost: usize,
        definition: Definition,
        transactions: &mut BTreeMap<Id, Documents>,
    ) -> Result<(), String> {
        let mut added = Ok(());
        match definition {
            Definition::Queue(definition) => {
                added = self.add_queue(id, vhost, definition, None, Role::Plain).map(drop)
            }
            Definition::Exchange(definition) => added = self.add_exchange(id, vhost, definition),
            Definition::Binding(definition) => added = self.add_binding(id, vhost, &definition),
            Definition::Transaction(definition) => {
                transactions.entry(id).or_default().definition = Some((vhost, definition))
            }
            Definition::TransactionState(state) => {
                let of = state.of;
                transactions.entry(of).or_default().state = Some((id, state));
            }
            Definition::Pull(record) => {
                transactions.entry(record.of).or_default().pulls.push((id, record))
            }
            Definition::Bucket(bucket) => match self.queues_by_id.get(&bucket.owner) {
                Some(&queue) => self.add_bucket(id, queue, bucket),
                None => log::warn!("delayed messages are out of reach, as their queue is lost"),
            },
            Definition::VhostDetails(details) => self.add_vhost_details(id, vhost, details),
            Definition::Permission(permission) => self.add_permission(id, vhost, permission),
            Definition::Policy(definition) => self.add_policy(id, vhost, Policy::new(definition)?),
            Definition::RecentIds {}
            | Definition::Clock(_)
            | Definition::User(_)
            | Definition::Configured(_) => {}
        }
        added.map_err(|error| error.text)
    }
}
