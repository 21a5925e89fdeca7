//! Messages that are damaged on disk after they have left the cache.

use std::rc::Rc;

use anyhow::Result;
use plainsail::sim::{self, Sim};
use plainsail::{fs, time};
use plainsail_amqp::AckMode;
use serde_json::{Value, json};

use crate::cluster::{Cluster, millis};
use crate::dead_letters::declare;
use crate::json::{Api, bodies};

const CACHE_BYTES: usize = 64 << 10;

fn with_small_cache(test: impl Fn(&Rc<Cluster>, &Api) -> Result<()> + Send + Sync + 'static) {
    crate::log_if_asked();
    let main = move || {
        let cluster = Cluster::new(1 << 20, CACHE_BYTES);
        cluster.start();
        test(&cluster, &Api::new())
    };
    Sim::new(1).run(main).unwrap_or_else(|failure| panic!("{failure}"));
}

fn damage(cluster: &Cluster, api: &Api, bodies: &[&str]) -> Result<()> {
    api.call("createqueue", json!({"queue": "filler"}));
    api.push("filler", json!(["x".repeat(CACHE_BYTES)]));
    for (path, _) in cluster.host.files() {
        let read = path.clone();
        let contents = cluster.host.spawn(move || fs::read(read))?.join()??;
        for at in bodies.iter().filter_map(|body| memchr::memmem::find(&contents, body.as_bytes()))
        {
            cluster.host.flip_bit(&path, at as u64 * 8)?;
        }
    }
    Ok(())
}

#[test]
fn a_pull_stops_before_one_and_the_refusal_leaves_the_token() {
    for kind in ["work", "stream"] {
        with_small_cache(move |cluster, api| {
            api.call("createqueue", json!({"queue": "q", "kind": kind}));
            api.call("createtransaction", json!({"transaction": "t", "pull": ["q"]}));
            api.push("q", json!(["sound", "the damaged one", "behind"]));
            damage(cluster, api, &["the damaged one"])?;
            let with = |step: &Value| json!({"transaction": "t", "token": step["token"]});
            let mut pull = with(&api.call("rollback", json!({"transaction": "t"})));
            pull["count"] = 3.into();
            let pulled = api.outcome("pull", pull);
            assert_eq!(bodies(&pulled), ["sound"]);
            assert_eq!(api.outcome("pull", with(&pulled)), "unreadable");
            api.call("commit", with(&pulled));
            Ok(())
        });
    }
}

#[test]
fn one_that_cannot_be_dead_lettered_holds_up_neither_a_get_nor_a_purge() {
    with_small_cache(|cluster, api| {
        let connection = cluster.connect()?.0;
        let channel = connection.channel()?;
        declare(&channel, &[])?;
        api.push("q", json!(["the first", "sound", "the second"]));
        let first = channel.get("q", AckMode::Manual)?.expect("it was pushed");
        damage(cluster, api, &["the first", "the second"])?;
        channel.reject(first.tag(), false)?;
        assert_eq!(channel.get("q", AckMode::Automatic)?.expect("it was pushed").body(), b"sound");
        let failed = time::timeout(millis(3000), || channel.get("q", AckMode::Automatic));
        assert_eq!(failed.err().and_then(|error| Some(error.reply()?.code)), Some(541));
        let connection = cluster.connect()?.0;
        let channel = connection.channel()?;
        // With the dead letter that it drops.
        assert_eq!(time::timeout(millis(3000), || channel.purge_queue("q"))?, 2);
        Ok(())
    });
}

/// The queue reads the same rows to add up its bytes.
#[test]
fn a_get_hears_of_a_damaged_index() {
    let main = || {
        let (cluster, api) = (Cluster::new(16 << 10, CACHE_BYTES), Api::new());
        cluster.start();
        api.call("createqueue", json!({"queue": "q"}));
        for _ in 0..20 {
            api.push("q", vec!["x".repeat(500); 10].into());
        }
        cluster.connect()?.0.channel()?.get("q", AckMode::Automatic)?;
        time::sleep(millis(15_000))?;
        cluster.stop(true);
        for (path, size) in cluster.host.files() {
            if path.extension().is_some_and(|kind| kind == "index") {
                (40..size / 2).try_for_each(|byte| cluster.host.flip_bit(&path, byte * 8))?;
            }
        }
        cluster.start();
        let connection = cluster.connect()?.0;
        let channel = connection.channel()?;
        let failed = time::timeout(millis(3000), || channel.get("q", AckMode::Automatic));
        assert_eq!(failed.err().and_then(|error| Some(error.reply()?.code)), Some(541));
        anyhow::Ok(())
    };
    sim::check(0..8, main);
}
