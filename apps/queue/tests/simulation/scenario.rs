//! One run: set up, work under faults, calm down, then take everything out and compare.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, ensure};
use plainsail::sim::{DiskFaults, Host};
use plainsail::{Builder, time};
use plainsail_amqp::wire::{Value, encode_properties};
use plainsail_amqp::{AckMode, Binding, QueueOptions};

use crate::clients::{BOTH, Client, Habits, QUEUES, RESULTS, WORK};
use crate::cluster::{Cluster, Service, millis, random};
use crate::detours;
use crate::model::{Model, Order, QueueName, Vantage};
use crate::nemesis::Nemesis;
use crate::topology::Expected;

/// What a stored message takes besides its body and properties, at most.
const MESSAGE_OVERHEAD_BYTES: u64 = 80;

#[derive(Clone, Copy, PartialEq)]
pub enum Twist {
    None,
    /// One bit decays before the last start.
    FlipBit,
    /// The disk lies from early on.
    DropSyncs,
    /// It lies only just before the power fails, and nothing else goes wrong. That can leave a folder
    /// that looks sound.
    DropLastSyncs,
}

pub fn run(twist: Twist) -> Result<()> {
    let mut random = random();
    let (segment_bytes, memory_bytes) = (16 << random.u32(10..13), 16 << random.u32(10..16));
    // A roll on a lying disk leaves a folder that the broker refuses, which would hide the loss.
    let lies_last = twist == Twist::DropLastSyncs;
    let cluster = Cluster::new(if lies_last { 4 << 20 } else { segment_bytes }, memory_bytes);
    let (model, side) = (Rc::new(RefCell::new(Model::default())), Rc::new(Expected::new()));
    cluster.start();
    declare(&*cluster)?;

    let habits = Habits {
        size_max: [10, 300, 300, 2000][random.usize(..4)],
        transient_share: [0.0, 0.1, 0.6][random.usize(..3)],
        pause_max_ms: random.u64(20..120),
        gives_ttls: random.bool(),
    };
    let clients = hire_clients(cluster.clone(), &model, &side, habits);

    time::sleep(millis(200))?;
    let calm_disk =
        DiskFaults { ignores_syncs: twist == Twist::DropSyncs, ..DiskFaults::default() };
    cluster.host.set_disk_faults(calm_disk.clone());
    let (nemesis, rounds) =
        (Nemesis { cluster: &cluster, clients, calm_disk }, random.usize(3..14));
    if lies_last {
        model.borrow_mut().seeks_only_losses = true;
        cluster.host.set_disk_faults(DiskFaults { ignores_syncs: true, ..DiskFaults::default() });
    } else if habits.gives_ttls {
        nemesis.rage_with_a_steady_clock(rounds)?;
    } else {
        nemesis.rage(rounds)?;
        // Later than any jump, so that whatever waits for the clock comes due.
        cluster.host.set_wall_clock(UNIX_EPOCH + Duration::from_secs(4_100_000_000));
        // A running broker would take minutes to believe it, and one that boots into it a minute.
        for _ in 0..2 {
            cluster.host.lose_power();
            cluster.connect()?;
            time::sleep(millis(100))?;
        }
    }
    await_progress(&*cluster, &model)?;
    clients.crash();
    if matches!(twist, Twist::DropSyncs | Twist::DropLastSyncs) || random.bool() {
        cluster.host.lose_power();
    }

    // It would report the lie before the model could.
    if !lies_last {
        side.check(&cluster.connect()?)?;
    }
    let flipped = (twist == Twist::FlipBit).then(|| flip_a_bit(&cluster)).transpose()?;
    match (
        drain_and_compare(&cluster, &model, flipped.is_some()),
        &flipped,
        &*cluster.refusal.borrow(),
    ) {
        (Err(_), Some(file), Some(refusal)) => {
            ensure!(
                refusal.contains(file),
                "the damage is in {file}, but the broker says: {refusal}"
            );
            Ok(())
        }
        (compared, ..) => compared,
    }
}

/// Returns their host.
pub fn hire_clients(
    cluster: Rc<dyn Service>,
    model: &Rc<RefCell<Model>>,
    side: &Rc<Expected>,
    habits: Habits,
) -> Host {
    let mut random = random();
    let clients = Host::new("clients");
    let hire = |name: &'static str,
                count: usize,
                work: fn(&Client<'_>, &Expected) -> Result<()>| {
        for _ in 0..count {
            let (cluster, model, side) = (cluster.clone(), model.clone(), side.clone());
            let keep_working = move || {
                while time::sleep(millis(5)).is_ok() {
                    let ended = work(&Client { cluster: &*cluster, model: &model, habits }, &side);
                    log::debug!("{name}: {ended:?}");
                }
            };
            clients.spawn(move || Builder::new().name(name).spawn_local(keep_working)).unwrap();
        }
    };
    hire("publisher", random.usize(1..4), |client, _| client.publish());
    hire("consumer", random.usize(..4), |client, _| client.consume(&WORK));
    hire("reader of results", random.usize(..2), |client, _| client.consume(&RESULTS));
    hire("transactor", random.usize(..3), |client, _| client.transact());
    hire("publisher by detours", random.usize(..2), |client, _| client.publish_by_detours());
    hire("refuser", random.usize(..2), |client, _| client.refuse_everything());
    hire("lout", random.usize(..2), |client, _| client.misbehave());
    hire("deaf consumer", random.usize(..3) / 2, |client, _| client.consume_without_reading());
    hire("declarer", 1, |client, side| side.exercise(client.cluster));
    clients
}

pub fn declare(cluster: &dyn Service) -> Result<()> {
    let (connection, _) = cluster.connect()?;
    let channel = connection.channel()?;
    for queue in QUEUES {
        let priorities = [("x-max-priority", Value::LongInt(2))];
        let arguments = detours::table(if queue == WORK[1] { &priorities } else { &[] });
        channel.declare_queue_with(queue, QueueOptions { arguments, ..QueueOptions::default() })?;
    }
    detours::declare(&channel)?;
    channel.declare_exchange(BOTH, "fanout")?;
    WORK.iter().try_for_each(|queue| channel.bind(Binding::new(BOTH, "", queue)))?;
    Ok(connection.close()?)
}

/// Once the faults are over, publishers have to get confirms again, with nobody's help.
pub fn await_progress(cluster: &dyn Service, model: &RefCell<Model>) -> Result<()> {
    let before = model.borrow().confirmed_count();
    for _ in 0..300 {
        time::sleep(millis(100))?;
        cluster.connect().map(drop)?;
        if model.borrow().confirmed_count() > before + 20 {
            return Ok(());
        }
    }
    anyhow::bail!("nothing was confirmed in the 30 s after the last fault")
}

/// Returns the file's name. The log is sealed by now, so no bit is beyond the promise.
fn flip_a_bit(cluster: &Rc<Cluster>) -> Result<String> {
    let mut random = random();
    time::sleep(millis(15_000))?;
    cluster.stop(random.bool());
    let mut files = cluster.host.files();
    files
        .retain(|(path, size)| *size > 0 && !path.ends_with("reserve") && !path.ends_with("spare"));
    let (path, size) = &files[random.usize(..files.len())];
    // Files that are mostly zeros have their data at the start.
    let reach = (size * 8) >> random.u32(..6);
    let bit = random.u64(..reach.max(1));
    log::info!("flipping bit {bit} of {path:?}");
    cluster.host.flip_bit(path, bit)?;
    cluster.start();
    Ok(path.file_name().expect("a file").display().to_string())
}

fn drain_and_compare(
    cluster: &Cluster,
    model: &RefCell<Model>,
    may_be_damaged: bool,
) -> Result<()> {
    let life = cluster.connect()?.1;
    time::sleep(millis(15_000))?;
    let files = cluster.host.files();
    let (mut unread, mut live_bytes) = (BTreeMap::new(), 0);
    for queue in QUEUES {
        let Err(error) = drain(cluster, model, queue, &mut live_bytes) else { continue };
        let code = error
            .downcast_ref::<plainsail_amqp::Error>()
            .and_then(|error| Some(error.reply()?.code));
        ensure!(may_be_damaged && code == Some(541), "cannot drain {queue}: {error}");
        let passive = QueueOptions { passive: true, ..QueueOptions::default() };
        let left = cluster.connect()?.0.channel()?.declare_queue_with(queue, passive)?.messages;
        unread.insert(queue, left as usize);
    }
    ensure!(life == cluster.life(), "the broker stopped on a sound disk");
    model.borrow().check_the_end(life, &unread);

    // Two segments of slack, the open one, the spare, the reserve, and what waits for a checkpoint.
    let fixed_bytes = 8 * u64::from(cluster.config.segment_bytes) + 200_000;
    let counted =
        files.iter().filter(|(path, _)| path.extension().is_none_or(|kind| kind != "torn"));
    let used: u64 = counted.map(|(_, size)| size.saturating_sub(256)).sum();
    ensure!(
        may_be_damaged || used <= 2 * live_bytes + fixed_bytes,
        "{used} bytes on disk for {live_bytes}: {files:?}"
    );
    Ok(())
}

fn drain(
    cluster: &Cluster,
    model: &RefCell<Model>,
    queue: QueueName,
    live_bytes: &mut u64,
) -> Result<()> {
    let (connection, life) = cluster.connect()?;
    let (channel, mut order) = (connection.channel()?, Order::default());
    let vantage = Vantage { life, since: model.borrow_mut().tick() };
    while let Some(delivery) = channel.get(queue, AckMode::Automatic)? {
        let id = model.borrow_mut().delivered(queue, &delivery, vantage, Some(&mut order));
        model.borrow_mut().left_at_the_end(queue, id);
        *live_bytes +=
            (delivery.body().len() + encode_properties(&delivery.properties()?)?.len()) as u64;
        *live_bytes += MESSAGE_OVERHEAD_BYTES;
    }
    Ok(connection.close()?)
}
