//! The model's clients and the JSON pipeline, on clusters of three and five nodes.

mod disk_errors;
mod elections;
mod nodes;
mod record;
mod recovering;
mod relays;
mod storm;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Result, bail, ensure};
use plainsail::http::Method;
use plainsail::sim::{self, DiskFaults, Sim};
use plainsail::time;
use plainsail_amqp::AckMode;
use plainsail_queue::client::Client;
use serde_json::json;

use self::nodes::Nodes;
use self::storm::{Fault, SKEW_MAX_MS, Storm, black_out};
use crate::clients::{Habits, QUEUES};
use crate::cluster::{Service, any_host, millis, random};
use crate::model::{Model, Order, Vantage};
use crate::topology::Expected;
use crate::{detours, pipeline, scenario};

#[derive(Clone, Copy, PartialEq)]
enum Twist {
    None,
    /// In the last moments, followers acknowledge what they have not synced.
    AcknowledgeEarly,
}

#[test]
fn a_cluster_keeps_the_promises_under_every_fault() {
    crate::log_if_asked();
    sim::check(0..200, || run(Twist::None));
}

/// These seeds cut a follower off while its entries are being read from the disk.
#[test]
fn a_leader_outlives_a_read_for_a_follower_that_has_gone() {
    for seed in [3287, 3610] {
        replay(seed);
    }
}

/// In this seed it has stood for election just before it went down.
#[test]
fn a_node_that_was_removed_while_down_learns_of_it_whatever_its_vote() {
    replay(26420);
}

/// In this seed messages come in faster than the limit on copying, and two rounds find no checkpoint.
#[test]
fn a_wiped_node_catches_up_with_a_growing_backlog_through_failed_tries() {
    replay(32049);
}

#[test]
fn a_cluster_gives_every_message_its_effect_exactly_once() {
    crate::log_if_asked();
    sim::check(0..40, || {
        let nodes = three_or_five();
        nodes.start()?;
        let rage = |clients| Storm { nodes: &nodes, clients }.rage(random().usize(3..9)).map(drop);
        pipeline::run_under(30, rage, || black_out(&nodes))?;
        nodes.await_whole()
    });
}

#[test]
fn a_seed_gives_one_run_of_a_cluster() {
    let run = || Sim::new(1).run(|| run(Twist::None)).unwrap();
    assert_eq!(run(), run());
}

#[test]
fn the_checker_fails_when_followers_acknowledge_before_their_sync() {
    let failure = |seed| Sim::new(seed).run(|| run(Twist::AcknowledgeEarly)).err();
    let is_a_loss = |report: String| report.contains("was lost");
    assert!((0..40).filter_map(failure).map(|it| it.report).any(is_a_loss), "nothing was missed");
}

fn replay(seed: u64) {
    Sim::new(seed).run(|| run(Twist::None)).unwrap_or_else(|failure| panic!("{failure}"));
}

fn three_or_five() -> Rc<Nodes> {
    Nodes::new(if random().u8(..4) == 0 { 5 } else { 3 })
}

fn run(twist: Twist) -> Result<()> {
    let (mut random, nodes) = (random(), three_or_five());
    let (model, side) = (Rc::new(RefCell::new(Model::default())), Rc::new(Expected::new()));
    let single_server = nodes.all.get(random.usize(..4 * nodes.all.len()));
    single_server.inspect(|node| node.is_alone.set(true));
    nodes.start()?;
    scenario::declare(&*nodes)?;

    let habits = Habits {
        size_max: [300, 2000, 4000][random.usize(..3)],
        transient_share: [0.0, 0.1, 0.6][random.usize(..3)],
        pause_max_ms: random.u64(100..300),
        gives_ttls: random.bool(),
    };
    let clients = scenario::hire_clients(nodes.clone(), &model, &side, habits);
    time::sleep(millis(150))?;
    if let Some(node) = single_server {
        node.is_alone.set(false);
        node.host.crash();
    }
    let rounds = if twist == Twist::None { random.usize(3..10) } else { 0 };
    let faults = Storm { nodes: &nodes, clients }.rage(rounds)?;
    scenario::await_progress(&*nodes, &model)?;
    nodes.await_whole()?;

    if twist == Twist::AcknowledgeEarly || random.bool() {
        lose_the_leaders_disk(&nodes, twist)?;
    }
    clients.crash();
    await_no_connections()?;
    // For the delays that are still running.
    time::sleep(millis(700 + if faults.contains(&Fault::Skew) { 2 * SKEW_MAX_MS } else { 0 }))?;
    let mut failures = Vec::new();
    while let Err(error) = drain_and_compare(&nodes, &model, &side) {
        // A leader may find damage only now, and hand over.
        failures.push(error);
        ensure!(failures.len() < 10, "cannot drain the queues: {failures:?}");
        time::sleep(millis(200))?;
    }
    nodes.await_whole()?;
    ensure!(nodes.record().agreements > 0, "no two nodes were compared");
    Ok(())
}

/// One that was reset on the way keeps its deliveries until its heartbeats are missed.
fn await_no_connections() -> Result<()> {
    for _ in 0..100 {
        let client = Client::new(&format!("http://test:secret@{}:15672", any_host()))?;
        let listed = time::timeout(millis(1000), || client.manage(Method::GET, "connections", b""));
        if listed.is_ok_and(|all| all == json!([])) {
            return Ok(());
        }
        time::sleep(millis(300))?;
    }
    bail!("the connections of clients that are gone stay open")
}

/// What has been confirmed is then only where the followers have synced it.
fn lose_the_leaders_disk(nodes: &Nodes, twist: Twist) -> Result<()> {
    if twist == Twist::AcknowledgeEarly {
        let lying = DiskFaults { ignores_syncs: true, ..DiskFaults::default() };
        nodes.all.iter().for_each(|node| node.host.set_disk_faults(lying.clone()));
        time::sleep(millis(60))?;
        nodes.all.iter().for_each(|node| node.host.set_disk_faults(DiskFaults::default()));
    }
    let leader = nodes.leader();
    black_out(nodes);
    if (0..nodes.all.len()).all(|index| nodes.is_sound(index)) {
        nodes.wipe(leader);
    }
    Ok(())
}

/// It acknowledges nothing, so it can be tried again.
fn drain_and_compare(nodes: &Nodes, model: &RefCell<Model>, side: &Expected) -> Result<()> {
    let connected = time::timeout(millis(30_000), || nodes.connect())?;
    let (channel, life) = (side.check(&connected)?, connected.1);
    detours::hurry(&channel)?;
    // A broker that has only just begun has yet to move what fell due without one.
    time::sleep(millis(300))?;
    let (vantage, mut left) = (Vantage { life, since: model.borrow_mut().tick() }, Vec::new());
    let mut consumers = Vec::new();
    for queue in QUEUES {
        let mut order = Order::default();
        let passive = plainsail_amqp::QueueOptions { passive: true, ..Default::default() };
        let count = channel.declare_queue_with(queue, passive)?.messages;
        let consumer = channel.consume(queue)?;
        for _ in 0..count {
            let Some(delivery) = time::timeout(millis(5000), || consumer.recv())? else {
                bail!("the consumer was cancelled");
            };
            let id = model.borrow_mut().delivered(queue, &delivery, vantage, Some(&mut order));
            left.push((queue, id));
        }
        ensure!(channel.get(queue, AckMode::Manual)?.is_none(), "{queue} is still growing");
        consumers.push(consumer);
    }
    left.into_iter().for_each(|(queue, id)| model.borrow_mut().left_at_the_end(queue, id));
    model.borrow().check_the_end(life, &BTreeMap::new());
    Ok(())
}
