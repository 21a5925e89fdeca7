//! `shop`'s queue half, in the simulator, against the real broker.

#[path = "../../shop/shipping.rs"]
mod code;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use plainsail::http::Result;
use plainsail::server::Server;
use plainsail::sim::{self, Host};
use plainsail::{random, time};

use crate::broker;

/// A database that outlives every crash. A call may fail before or after its effect.
#[derive(Clone, Default)]
struct Books(Arc<Mutex<Tables>>);

#[derive(Default)]
struct Tables {
    outbox: BTreeSet<i64>,
    shipped: BTreeSet<i64>,
}

fn pause(millis_max: u64) -> Result<()> {
    Ok(time::sleep(Duration::from_millis(random::u64() % millis_max))?)
}

impl Books {
    fn call<T>(&self, statement: impl FnOnce(&mut Tables) -> T) -> Result<T> {
        let travel = || {
            pause(20)
                .and_then(|()| if random::u64().is_multiple_of(50) { Err("lost")? } else { Ok(()) })
        };
        travel()?;
        let answer = statement(&mut self.0.lock().unwrap());
        travel().map(|()| answer)
    }
}

impl code::Books for Books {
    fn unsent(&self) -> Result<Vec<i64>> {
        self.call(|tables| tables.outbox.iter().copied().collect())
    }

    fn mark_sent(&self, ids: &[i64]) -> Result<()> {
        self.call(|tables| tables.outbox.retain(|id| !ids.contains(id)))
    }

    fn ship(&self, id: i64) -> Result<()> {
        self.call(|tables| _ = tables.shipped.insert(id))
    }
}

#[test]
fn every_order_is_shipped_through_crashes_and_power_cuts() {
    const ORDERS: i64 = 60;
    sim::check(0..8, || -> Result<()> {
        let (queue, shop, books) = (Host::new("queue"), Host::new("shop"), Books::default());
        let start_queue = || {
            queue.spawn(|| {
                let (_never, stop) = plainsail::sync::channel(1);
                broker::open("/data".into(), "0.0.0.0:5672").run(&stop).unwrap();
            })
        };
        let start_shop = || {
            let books = books.clone();
            shop.spawn(move || -> Result<()> {
                let mut server = Server::default();
                code::start(&mut server, &broker::url("queue:5672"), books)?;
                Ok(server.serve()?)
            })
        };
        start_queue()?;
        start_shop()?;
        for id in 0..ORDERS {
            books.0.lock().unwrap().outbox.insert(id);
            pause(150)?;
            match random::u64() % 24 {
                0 => _ = (queue.crash(), start_queue()?),
                1 => _ = (queue.lose_power(), start_queue()?),
                2 => _ = (shop.crash(), start_shop()?),
                3 => _ = (shop.lose_power(), start_shop()?),
                _ => {}
            }
        }
        let is_done = || {
            let tables = books.0.lock().unwrap();
            tables.outbox.is_empty() && tables.shipped.iter().copied().eq(0..ORDERS)
        };
        time::timeout(Duration::from_secs(120), || {
            while !is_done() {
                pause(500)?;
            }
            Ok(())
        })
    });
}
