//! What a client is told by a node that does not lead, or no longer does.

use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use plainsail::http::Method;
use plainsail::process::Signal;
use plainsail::sim::{self, Host};
use plainsail::time;
use plainsail_amqp::{AckMode, Connection, Message, QueueOptions};
use plainsail_queue::client::Client;
use serde_json::json;

use super::nodes::{NAMES, Nodes};
use crate::cluster::{Service, millis};

#[test]
fn guest_gains_nothing_from_a_relay_and_loses_nothing() {
    crate::log_if_asked();
    sim::check(0..2, || -> Result<()> {
        let nodes = Nodes::new(3);
        nodes.start()?;
        let _connection = nodes.connect()?;
        nodes.await_whole()?;
        let follower = (nodes.leader() + 1) % 3;
        let operator = Client::new(&format!("http://test:secret@{}:15672", NAMES[follower]))?;
        let put = |path, body: serde_json::Value| {
            operator.manage(Method::PUT, path, body.to_string().as_bytes())
        };
        put("users/guest", json!({"password": "guest", "tags": "administrator"}))?;
        put("permissions/%2F/guest", json!({"configure": ".*", "write": ".*", "read": ".*"}))?;
        time::sleep(millis(200))?;

        let admissions = |host: &str| -> Result<[bool; 4]> {
            let http = Client::new(&format!("http://{host}:15672"))?;
            Ok([
                Connection::open(&format!("amqp://{host}")).is_ok(),
                Client::new(&format!("tcp://{host}:15673"))?.transactions(None).is_ok(),
                http.transactions(None).is_ok(),
                http.manage(Method::GET, "cluster", b"").is_ok(),
            ])
        };
        for (name, node) in NAMES.iter().zip(&nodes.all) {
            assert_eq!(admissions(name)?, [false; 4], "from afar, at {name}");
            assert_eq!(node.host.spawn(move || admissions("localhost"))?.join()??, [true; 4]);
        }

        let _relayed = Connection::open(&format!("amqp://test:secret@{}", NAMES[follower]))?;
        let listed = operator.manage(Method::GET, "connections", b"")?;
        let ours = listed.as_array().into_iter().flatten().filter(|it| it["user"] == "test");
        let peers: Vec<_> = ours.map(|it| it["peer_host"].clone()).collect();
        assert_eq!(peers, vec![json!(Host::current().address()); 2]);
        Ok(())
    });
}

#[test]
fn a_leader_that_is_cut_off_confirms_and_answers_nothing() {
    crate::log_if_asked();
    sim::check(0..10, || {
        let nodes = Nodes::new(3);
        nodes.start()?;
        nodes.connect()?.0.channel()?.declare_queue("q")?;
        nodes.await_whole()?;
        let old = nodes.leader();
        let open = || Connection::open(&format!("amqp://test:secret@{}", NAMES[old]))?.channel();
        let (publisher, reader) = (open()?, open()?);
        publisher.enable_confirms(1)?;
        nodes.all.iter().for_each(|node| sim::partition(nodes.all[old].host, node.host));

        let publishing = plainsail::Builder::new().spawn_local(move || {
            publisher.publish_confirmed(Message::to_queue("q", b"doubtful"))
        })?;
        while nodes.leader() == old {
            time::sleep(millis(1))?;
        }
        let passive = QueueOptions { passive: true, ..QueueOptions::default() };
        ensure!(reader.declare_queue_with("q", passive).is_err(), "it has answered");
        ensure!(publishing.join()?.is_err(), "it has confirmed");
        Ok(())
    });
}

#[test]
fn the_clients_of_a_frozen_follower_let_go_of_their_messages() {
    crate::log_if_asked();
    sim::check(0..3, || -> Result<()> {
        let mut nodes = Nodes::new(3);
        Rc::get_mut(&mut nodes).context("it is shared")?.config.heartbeat_seconds = 600;
        nodes.start()?;
        nodes.connect()?.0.channel()?.declare_queue("q")?;
        nodes.await_whole()?;
        let (leader, follower) = (nodes.leader(), (nodes.leader() + 1) % 3);
        let open = |node: usize| {
            Connection::open(&format!("amqp://test:secret@{}", NAMES[node]))?.channel()
        };
        let (direct, relayed) = (open(leader)?, open(follower)?);
        direct.enable_confirms(1)?;
        direct.publish_confirmed(Message::to_queue("q", b"held"))?;
        relayed.get("q", AckMode::Manual)?.context("it is missing")?;

        let timeout = millis(nodes.config.cluster_timeout_ms);
        nodes.all[follower].host.pause();
        time::sleep(timeout * 6)?;
        ensure!(direct.get("q", AckMode::Manual)?.is_none(), "a short pause has ended it");
        time::sleep(timeout * 3)?;
        direct.get("q", AckMode::Manual)?.context("it is still held").map(drop)
    });
}

#[test]
fn a_node_that_stops_keeps_no_client_waiting() {
    crate::log_if_asked();
    sim::check(0..3, || {
        let nodes = Nodes::new(3);
        nodes.all[1..].iter().for_each(|node| node.is_held_down.set(true));
        nodes.start()?;
        time::sleep(millis(200))?;
        let client = plainsail::spawn(|| Connection::open("amqp://test:secret@a").is_err())?;
        time::sleep(millis(100))?;
        nodes.all[0].host.signal(Signal::Terminate);
        ensure!(time::timeout(millis(100), || client.join())?, "it was served without a cluster");
        Ok(())
    });
}
