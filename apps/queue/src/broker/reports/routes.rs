//! Where a queue's dead letters would go, and which bindings a message matches.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::topology::definition_of;
use crate::broker::flows::lookup;
use crate::broker::owners::Owners;
use crate::broker::topology::{Binding, Destination, Route, Topology, check_exchange};
use crate::model::{BindingDefinition, ExchangeKey, Message, QueueKey, VhostKey};
use crate::store::Id;

#[derive(Default)]
pub(super) struct Targets {
    /// Sorted.
    pub queues: Vec<QueueKey>,
    pub exchanges: BTreeSet<ExchangeKey>,
    /// Each dead letter goes to all of `queues` and no others, whatever its key and its headers.
    pub are_certain: bool,
    /// Somebody reads one of the queues, or it passes its messages on in turn.
    pub lead_on: bool,
}

/// Remembers what it has found, as many queues share one dead-letter exchange. It is good for one turn.
#[derive(Default)]
pub(super) struct DeadLetterRoutes(BTreeMap<(VhostKey, String, Option<String>), Arc<Targets>>);

impl DeadLetterRoutes {
    /// `None` if the queue has no dead-letter exchange.
    pub fn of(&mut self, owners: &mut Owners, key: QueueKey) -> Option<Arc<Targets>> {
        let queue = &owners.queues[key];
        let rule = queue.rules.dead_lettering.as_ref()?;
        let known = self.0.entry((queue.vhost.key, rule.exchange.clone(), rule.key.clone()));
        let targets = known.or_insert_with_key(|(_, exchange, routing_key)| {
            let mut targets = find_targets(owners, key, exchange, routing_key.as_deref());
            targets.lead_on = targets.queues.iter().map(|&to| &owners.queues[to]).any(|to| {
                to.definition.was_read || to.rules.dead_lettering.is_some() || to.rules.is_stream()
            });
            targets.into()
        });
        Some(targets.clone())
    }
}

fn find_targets(owners: &mut Owners, from: QueueKey, exchange: &str, key: Option<&str>) -> Targets {
    let Owners { topology, queues, .. } = owners;
    let (vhost, exchange) = (&queues[from].vhost, exchange.as_bytes());
    let first = topology.exchange(vhost, exchange).ok();
    let Some(routing_key) = key.map(str::as_bytes) else {
        let nowhere = Targets { are_certain: !exchange.is_empty(), ..Targets::default() };
        return first.map_or(nowhere, |first| reach(topology, first));
    };
    let message = Message { exchange, routing_key, properties: &[0, 0], ..Message::default() };
    let mut route = Route::traced();
    // An exchange that is missing routes nowhere.
    let _ = lookup::route(topology, queues, vhost, &message, &mut route);
    let passed = route.hops.into_iter().flatten().filter_map(|(_, to)| match to {
        Destination::Exchange(key) => Some(key),
        Destination::Queue(_) => None,
    });
    let exchanges: BTreeSet<_> = passed.chain(first).collect();
    let goes_by_key = |&key: &ExchangeKey| {
        matches!(topology[key].definition.kind.as_str(), "direct" | "fanout" | "topic")
    };
    match first {
        Some(first) if !exchanges.iter().all(goes_by_key) => reach(topology, first),
        _ => Targets { queues: route.queues, exchanges, are_certain: true, lead_on: false },
    }
}

/// All that some message could reach.
fn reach(topology: &Topology, first: ExchangeKey) -> Targets {
    let (mut queues, mut exchanges, mut to_visit) = (Vec::new(), BTreeSet::new(), vec![first]);
    while let Some(key) = to_visit.pop() {
        if !exchanges.insert(key) {
            continue;
        }
        let alternate = topology[key].alternate.iter();
        to_visit.extend(alternate.flat_map(|name| topology.exchange(&topology[key].vhost, name)));
        for binding in topology.bindings_from(key) {
            match binding.destination {
                Destination::Queue(queue) => queues.push(queue),
                Destination::Exchange(next) => to_visit.push(next),
            }
        }
    }
    queues.sort_unstable();
    Targets { are_certain: queues.is_empty(), queues, exchanges, lead_on: false }
}

/// The bindings by which `message` has taken these hops.
pub(super) fn matching_bindings(
    owners: &Owners,
    hops: &BTreeSet<(ExchangeKey, Destination)>,
    message: &Message<'_>,
) -> Vec<BindingDefinition> {
    let matches = |Binding { source, destination, key, arguments, .. }: &Binding| {
        let mut has_matched = false;
        if hops.contains(&(*source, *destination))
            && let Ok(mut router) = check_exchange(&owners.topology[*source].definition)
            && router.add(Id::default(), *destination, key, arguments).is_ok()
        {
            router.find(message, |_| has_matched = true);
        }
        has_matched
    };
    let sources: BTreeSet<_> = hops.iter().map(|&(source, _)| source).collect();
    let bindings = sources.into_iter().flat_map(|source| owners.topology.bindings_from(source));
    bindings.filter(|it| matches(it)).map(|it| definition_of(owners, it)).collect()
}
