//! `cluster recover`, cut short at each of its calls on the disk.

use anyhow::{Context, Result, ensure};
use plainsail::sim::Sim;
use plainsail::time;
use plainsail_amqp::{AckMode, Connection, Message};
use plainsail_queue::store::replica::{Contents, NodeFolder};

use super::nodes::{NAMES, Nodes};
use crate::cluster::{HOSTS, Service, millis};

#[test]
fn a_crash_in_a_recovery_leaves_a_sound_node_or_flags_every_message() {
    crate::log_if_asked();
    for calls in 0.. {
        let outcome = Sim::new(calls).run(move || recover_for(calls));
        if outcome.unwrap_or_else(|failure| panic!("{failure}")).value {
            return assert!(calls > 20, "it has too few calls to have done its work");
        }
    }
}

/// Returns whether the first try got to its end.
fn recover_for(disk_calls: u64) -> Result<bool> {
    let nodes = Nodes::new(3);
    nodes.start()?;
    nodes.connect()?.0.channel()?.declare_queue("q")?;
    let channel =
        Connection::open(&format!("amqp://test:secret@{}", NAMES[nodes.leader()]))?.channel()?;
    channel.enable_confirms(1)?;
    channel.publish_confirmed(Message::to_queue("q", b"teapot"))?;
    nodes.await_whole()?;

    let index = (nodes.leader() + 1) % 3;
    let survivor = &nodes.all[index];
    let recover = || {
        let config = nodes.config.clone();
        survivor.host.spawn(move || {
            let folder = NodeFolder::lock(&config.data, config.store_settings())?;
            let is_node = matches!(folder.contents()?, Contents::Node(_));
            if is_node { folder.leave_cluster() } else { Ok(()) }
        })
    };
    survivor.hold_down()?;
    let first_try = recover()?;
    survivor.host.await_disk_calls(disk_calls, millis(2000))?;
    if disk_calls.is_multiple_of(3) {
        survivor.host.lose_power();
    } else {
        survivor.host.crash();
    }
    let was_complete = first_try.join().is_ok();

    // The survivor does not hear of this delivery, unless it is still a node and is started again.
    channel.get("q", AckMode::Manual)?.context("the message is missing")?;
    let is_node = survivor.host.files().iter().any(|(path, _)| path.ends_with("raft"));
    if is_node && disk_calls.is_multiple_of(2) {
        survivor.is_held_down.set(false);
        for _ in 0..8 {
            channel.publish_confirmed(Message::to_queue("q", b"later"))?;
        }
        nodes.await_whole()?;
        survivor.hold_down()?;
    }
    recover()?.join()??;

    HOSTS.set(&NAMES[index..=index]);
    survivor.is_alone.set(true);
    survivor.is_held_down.set(false);
    let channel = time::timeout(millis(5000), || nodes.connect())?.0.channel()?;
    let delivery = channel.get("q", AckMode::Manual)?.context("the message was lost")?;
    ensure!(delivery.redelivered(), "it is not flagged");
    Ok(was_complete)
}
