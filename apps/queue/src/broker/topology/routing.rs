//! Following a message through exchanges to its queues.

use std::collections::BTreeSet;

use super::{Destination, Topology};
use crate::model::{ExchangeKey, Message, QueueKey};

#[derive(Default)]
pub struct Route {
    /// Each at most once.
    pub queues: Vec<QueueKey>,
    /// Every step on the way, if that is wanted.
    pub hops: Option<BTreeSet<(ExchangeKey, Destination)>>,
    /// About how many bindings and words routing has looked at. It adds up until it is taken.
    pub steps: usize,
    /// It is where the message would go if it were due now.
    skips_delays: bool,
    exchanges_to_visit: Vec<ExchangeKey>,
}

impl Route {
    pub fn traced() -> Route {
        Route { hops: Some(BTreeSet::new()), ..Route::default() }
    }

    pub fn without_delays() -> Route {
        Route { skips_delays: true, ..Route::default() }
    }

    #[inline]
    pub fn drop_repeats(&mut self) {
        self.queues.sort_unstable();
        self.queues.dedup();
    }
}

impl Topology {
    /// Adds to `route` the queues that the message reaches from the exchange `first`.
    #[inline]
    pub fn route(&mut self, first: ExchangeKey, message: &Message<'_>, route: &mut Route) {
        // Bindings between exchanges may form a cycle, and so may alternates.
        let (mut visited, skips_delays) = (BTreeSet::new(), route.skips_delays);
        route.exchanges_to_visit.push(first);
        while let Some(key) = route.exchanges_to_visit.pop() {
            let (exchange, mut has_matched) = (&mut self.exchanges[key], false);
            let mut go_to = |destination| {
                route.steps += 1;
                route.hops.as_mut().map(|hops| hops.insert((key, destination)));
                match destination {
                    Destination::Queue(queue) => {
                        // Each of thousands of CC keys may match every binding.
                        if route.queues.len() == route.queues.capacity() {
                            route.drop_repeats();
                            route.queues.reserve(route.queues.len());
                        }
                        route.queues.push(queue);
                    }
                    Destination::Exchange(next) => {
                        if next != first && visited.insert(next) {
                            route.exchanges_to_visit.push(next);
                        }
                    }
                }
            };
            if let Some(queue) = exchange.delay_queue
                && !skips_delays
                && message.delay_ms().is_some()
            {
                go_to(Destination::Queue(queue));
                continue;
            }
            let mut dead = 0;
            let looks =
                exchange.router.find(message, |destination| match self.remains.has(destination) {
                    true => dead += 1,
                    false => {
                        has_matched = true;
                        go_to(destination);
                    }
                });
            if let Some(name) = exchange.alternate.as_ref().filter(|_| !has_matched)
                && let Some(&alternate) = self.vhosts[exchange.vhost.key].exchanges.get(name)
            {
                go_to(Destination::Exchange(alternate));
            }
            route.steps += looks + dead;
        }
        route.drop_repeats();
    }
}
