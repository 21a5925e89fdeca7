//! A full disk: the broker stays up, confirms nothing that it cannot keep, lets consumers drain, and
//! resumes by itself.

use anyhow::{Result, ensure};
use plainsail::http::Method;
use plainsail::{sim, time};
use plainsail_amqp::{Binding, Channel, Connection, Message};
use plainsail_queue::client::Client;
use serde_json::json;

use crate::cluster::{Cluster, millis, random};
use crate::json::{Api, pause};

const SEGMENT_BYTES: u32 = 32 << 10;

fn body(number: u64) -> Vec<u8> {
    number.to_le_bytes().repeat(60)
}

/// Publishes one at a time until the broker says that it is blocked. One message is then pending.
fn fill(connection: &Connection, channel: &Channel) -> Result<()> {
    fill_through("", connection, channel)
}

fn fill_through(exchange: &str, connection: &Connection, channel: &Channel) -> Result<()> {
    for number in 1..10_000 {
        channel.publish(Message::new(exchange, "orders", &body(number)))?;
        while time::timeout(millis(100), || channel.wait_for_confirms()).is_err() {
            if let Some(reason) = connection.blocked() {
                ensure!(reason == "low on disk", "blocked for {reason:?}");
                return Ok(());
            }
        }
    }
    anyhow::bail!("the disk never filled")
}

fn drain(cluster: &Cluster, count: u64) -> Result<()> {
    let (connection, _) = cluster.connect()?;
    let channel = connection.channel()?;
    channel.declare_queue("orders")?;
    channel.set_prefetch(20)?;
    let consumer = channel.consume("orders")?;
    for number in 1..=count {
        let delivery = time::timeout(millis(5000), || consumer.recv())?.expect("not cancelled");
        ensure!(delivery.body() == body(number), "message {number} was lost");
        channel.ack(delivery.tag())?;
    }
    // The close is answered only once the acks are on disk.
    Ok(time::timeout(millis(5000), || connection.close())?)
}

fn start(capacity: u64) -> Result<(std::rc::Rc<Cluster>, Connection, Channel)> {
    let cluster = Cluster::new(SEGMENT_BYTES, 1 << 20);
    cluster.host.set_disk_capacity(capacity);
    cluster.start();
    let (connection, _) = cluster.connect()?;
    let channel = connection.channel()?;
    channel.declare_queue("orders")?;
    channel.enable_confirms(10)?;
    Ok((cluster, connection, channel))
}

#[test]
fn publishers_resume_once_consumers_have_made_room() {
    crate::log_if_asked();
    sim::check(0..20, || {
        let (cluster, connection, channel) =
            start(u64::from(SEGMENT_BYTES) * random().u64(40..120) / 10)?;
        fill(&connection, &channel)?;
        ensure!(channel.confirmed_through() > 0, "nothing fitted");
        drain(&cluster, channel.confirmed_through())?;
        time::timeout(millis(5000), || channel.wait_for_confirms())?;
        ensure!(
            connection.blocked().is_none() && cluster.life() == 1,
            "it has to resume without a restart"
        );
        Ok(())
    });
}

#[test]
fn a_wide_fanout_leaves_room_for_its_index() {
    crate::log_if_asked();
    sim::check(0..6, || {
        let (cluster, connection, channel) = start(u64::MAX / 2)?;
        let others: Vec<_> = (0..600).map(|number| number.to_string()).collect();
        others.iter().try_for_each(|queue| channel.declare_queue(queue).map(drop))?;
        for queue in others.iter().map(String::as_str).chain(["orders"]) {
            channel.bind(Binding::new("amq.fanout", "", queue))?;
        }
        time::sleep(millis(1000))?;
        let room = u64::from(SEGMENT_BYTES) * random().u64(4..30);
        cluster.host.set_disk_capacity(cluster.host.disk_used() + room);
        fill_through("amq.fanout", &connection, &channel)?;
        // These wait too, and would take any room that was counted twice.
        let eager = cluster.connect()?.0.channel()?;
        (0..60).try_for_each(|_| eager.publish(Message::new("amq.fanout", "", b"")).map(drop))?;
        drain(&cluster, channel.confirmed_through())?;
        let purging = cluster.connect()?.0.channel()?;
        time::timeout(millis(60_000), || {
            others.iter().try_for_each(|queue| purging.purge_queue(queue).map(drop))?;
            anyhow::Ok(channel.wait_for_confirms()?)
        })
    });
}

#[test]
fn when_others_fill_the_disk_consumers_drain_even_after_a_power_loss() {
    crate::log_if_asked();
    sim::check(0..20, || {
        let (cluster, connection, channel) = start(u64::MAX / 2)?;
        let host = cluster.host;
        plainsail::spawn_local(move || {
            time::sleep(millis(random().u64(200..800)))
                .map(|()| host.set_disk_capacity(host.disk_used()))
        })?;
        fill(&connection, &channel)?;
        ensure!(cluster.life() == 1, "the broker stopped");
        let confirmed = channel.confirmed_through();
        host.lose_power();
        drain(&cluster, confirmed)?;

        host.set_disk_capacity(u64::MAX / 2);
        let channel = cluster.connect()?.0.channel()?;
        channel.enable_confirms(1)?;
        time::timeout(millis(5000), || {
            channel.publish_confirmed(Message::to_queue("orders", b"again"))
        })?;
        ensure!(cluster.life() == 2, "it has to resume without a restart");
        Ok(())
    });
}

#[test]
fn idle_rounds_do_not_use_up_the_reserve() {
    crate::log_if_asked();
    sim::check(0..4, || {
        let (cluster, connection, channel) = start(u64::from(SEGMENT_BYTES) * 8)?;
        let api = Api::new();
        api.call("createqueue", json!({"queue": "idle"}));
        api.call("createtransaction", json!({"transaction": "t", "pull": ["idle"]}));
        fill(&connection, &channel)?;
        if random().bool() {
            cluster.host.set_disk_capacity(cluster.host.disk_used());
        }
        // Together they write more than the whole disk holds.
        let mut call = json!({"transaction": "t"});
        for name in ["rollback", "pull", "commit"].repeat(400) {
            let mut reply = time::timeout(millis(5000), || api.try_call(name, &call, 2000))?;
            call["token"] = reply["token"].take();
        }
        drain(&cluster, channel.confirmed_through())
    });
}

#[test]
fn a_consumer_declares_what_it_needs_on_a_full_disk_up_to_a_limit() {
    crate::log_if_asked();
    sim::check(0..6, || {
        let (cluster, connection, channel) = start(u64::from(SEGMENT_BYTES) * 8)?;
        fill(&connection, &channel)?;
        if random().bool() {
            cluster.host.set_disk_capacity(cluster.host.disk_used());
        }
        let (worker, api) = (cluster.connect()?.0, Api::new());
        let declaring = worker.channel()?;
        time::timeout(millis(5000), || {
            declaring.declare_exchange("results", "fanout")?;
            declaring.declare_queue("new")?;
            declaring.bind(Binding::new("results", "", "new"))?;
            api.call("createqueue", json!({"queue": "newer"}));
            api.call("createtransaction", json!({"transaction": "t", "pull": ["orders"]}));
            let refusal = (0..100).find_map(|at| declaring.declare_queue(&at.to_string()).err());
            ensure!(refusal.is_some_and(|error| error.to_string().contains("the disk is full")));
            Ok(())
        })?;
        drain(&cluster, channel.confirmed_through())
    });
}

#[test]
fn the_alarm_is_on_while_a_message_does_not_fit_though_a_smaller_one_would() {
    crate::log_if_asked();
    sim::check(0..2, || {
        let (cluster, connection, channel) = start(u64::from(SEGMENT_BYTES) * 8)?;
        let client = Client::new("http://test:secret@broker:15672")?;
        let is_healthy = || client.manage(Method::GET, "health/checks/alarms", b"").is_ok();
        ensure!(is_healthy());
        channel.publish(Message::to_queue("orders", &[0; 8 * SEGMENT_BYTES as usize]))?;
        for _ in 0..5 {
            pause(700);
            ensure!(connection.blocked().is_some() && !is_healthy());
        }
        cluster.host.set_disk_capacity(u64::MAX / 2);
        time::timeout(millis(5000), || channel.wait_for_confirms())?;
        ensure!(is_healthy());
        Ok(())
    });
}
