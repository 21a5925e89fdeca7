//! When a leader keeps its place, and when it gives it up.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, ensure};
use plainsail::{sim, time};

use super::nodes::Nodes;
use crate::cluster::{Service, millis};

/// With its `cluster_timeout_ms`.
fn settled_cluster(count: usize) -> Result<(Rc<Nodes>, Duration)> {
    let nodes = Nodes::new(count);
    nodes.start()?;
    nodes.connect()?;
    nodes.await_whole()?;
    let timeout = millis(nodes.config.cluster_timeout_ms);
    time::sleep(timeout)?;
    Ok((nodes, timeout))
}

#[test]
fn a_leader_that_is_held_up_a_little_past_its_lease_keeps_its_place() {
    crate::log_if_asked();
    sim::check(0..5, || {
        let (nodes, timeout) = settled_cluster(3)?;
        let (host, life) = (nodes.all[nodes.leader()].host, nodes.life());
        host.pause();
        time::sleep(timeout * 6 / 5)?;
        host.resume();
        time::sleep(timeout * 6)?;
        ensure!(nodes.life() == life, "another reign has begun");
        Ok(())
    });
}

#[test]
fn a_leader_that_comes_back_from_a_crash_leaves_its_successor_alone() {
    crate::log_if_asked();
    sim::check(0..10, || {
        let (nodes, timeout) = settled_cluster(3)?;
        let old = &nodes.all[nodes.leader()];
        old.is_held_down.set(true);
        old.host.crash();
        time::sleep(timeout * 10)?;
        nodes.connect()?;
        let life = nodes.life();
        old.is_held_down.set(false);
        time::sleep(timeout * 10)?;
        ensure!(nodes.life() == life, "another reign has begun");
        nodes.await_whole()
    });
}

#[test]
fn a_leader_that_only_a_minority_hears_lets_the_others_elect_one() {
    crate::log_if_asked();
    sim::check(0..5, || {
        let (nodes, timeout) = settled_cluster(5)?;
        let old = nodes.leader();
        let [leader, _in_touch, down, far, farther] =
            [0, 1, 2, 3, 4].map(|step| &nodes.all[(old + step) % 5]);
        down.host.pause();
        sim::partition(leader.host, far.host);
        sim::partition(leader.host, farther.host);
        time::sleep(timeout * 20)?;
        ensure!(nodes.leader() != old, "the three that could have elected one have not");
        Ok(())
    });
}
