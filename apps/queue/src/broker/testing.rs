//! What the owners' unit tests share.

use plainsail::sim::Sim;
use slotmap::SlotMap;

use super::env::{Batch, Env, StoreKey};
use crate::model::Vhost;
use crate::store::{Settings, Store};

pub fn vhost() -> Vhost {
    Vhost { key: SlotMap::with_key().insert(()), name: "/".into() }
}

/// Runs `test` with an empty store on a simulated disk.
pub fn with_env(test: fn(&mut Env, &StoreKey)) {
    let main = move || {
        let settings =
            Settings { segment_bytes: 1 << 16, cache_bytes: 1 << 16, unsynced_bytes_max: 1 << 16 };
        let store = Store::open("/data".as_ref(), settings)?;
        let (batch, key) = Batch::new(store);
        test(&mut Env::new(batch), &key);
        anyhow::Ok(())
    };
    Sim::new(1).run(main).unwrap_or_else(|failure| panic!("{failure}"));
}
