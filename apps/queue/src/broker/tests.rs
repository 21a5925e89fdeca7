//! Turns are bounded in work. Each test sends one long job, and looks at the broker between its turns.

use std::sync::Arc;

use plainsail::sim::Sim;
use plainsail_amqp::wire::FieldTable;
use serde_json::{Value, json};

use super::flows::import::{Definitions, ImportMode, import};
use super::port::*;
use super::*;
use crate::config::Config;
use crate::model::{BindingDefinition, DestinationName, InVhost, Message, QueueDefinition};

struct Deaf;

impl Outlet for Deaf {
    fn notify(&mut self, _: u16, _: Notice<'_>) {}
    fn flush(&mut self, _: Option<Receipt>) {}
}

struct Bench {
    broker: BrokerHandle,
    connection: ConnectionHandle,
    user: Arc<crate::access::User>,
}

fn with_broker(test: fn(&Bench)) {
    let main = move || {
        let config = Config { segment_bytes: 1 << 20, password_cost: 4, ..Config::default() };
        let store = Store::open("/data".as_ref(), config.store_settings())?;
        let (running, broker) = Broker::new(store, config.broker_settings())?;
        let user = running.users().get("guest").expect("a new folder has it");
        let running = plainsail::spawn_local(move || running.run())?;
        let client = Client { user: "guest".into(), ..Client::default() };
        let connection = broker.attach("/", client, Box::new(Deaf))?.unwrap();
        test(&Bench { broker: broker.clone(), connection, user });
        broker.stop();
        anyhow::Ok(running.join()??)
    };
    Sim::new(1).run(main).unwrap_or_else(|failure| panic!("{failure}"));
}

impl Bench {
    fn send(&self, actions: impl IntoIterator<Item = Action>) {
        self.send_on(actions.into_iter().map(|action| (1, action)));
    }

    fn send_on(&self, actions: impl Iterator<Item = (u16, Action)>) {
        let command = |(channel, action)| Command { channel, origin: Origin::default(), action };
        self.connection.send(actions.map(command).collect()).unwrap();
    }

    /// Replaces the one policy, and returns how many queues have a limit at the end of that step.
    fn put_policy(&self, pattern: &str, definition: Value) -> usize {
        let policy = json!({"name": "p", "pattern": pattern, "definition": definition});
        let policy = serde_json::from_value(policy).unwrap();
        let put = move |owners: &mut Owners, user: &_| {
            flows::vhosts::put_policy(owners, user, "/", crate::model::Tier::Plain, &policy)?;
            Ok(owners.queues.iter().filter(|(_, queue)| queue.has_limit()).count())
        };
        self.broker.call(self.user.clone(), put).unwrap().unwrap()
    }

    /// Runs `work` in the next turn, and does not wait for the disk.
    fn look<T: Send + 'static>(
        &self,
        mut work: impl FnMut(&mut Owners) -> T + Send + 'static,
    ) -> T {
        let look = move |owners: &mut Owners, _: &_| {
            reports::answer_at_once(owners);
            Ok(work(owners))
        };
        self.broker.call(self.user.clone(), look).unwrap().unwrap()
    }

    /// What `figure` is in each turn, from the next one until it is `last`.
    fn watch(&self, last: u64, figure: fn(&queues::Queue) -> u64) -> Vec<u64> {
        self.watch_after(|_| {}, last, figure)
    }

    /// Likewise from the end of the step that runs `first`.
    fn watch_after(
        &self,
        first: fn(&mut Owners),
        last: u64,
        figure: fn(&queues::Queue) -> u64,
    ) -> Vec<u64> {
        let mut seen = Vec::new();
        let look = move |owners: &mut Owners, _: &_| {
            if seen.is_empty() {
                first(owners);
            }
            seen.push(owners.queues.iter().map(|(_, queue)| figure(queue)).sum());
            let is_over = seen.last() == Some(&last) || seen.len() == 1000;
            if is_over { Ok(seen.clone()) } else { Err(Wait::Turn.into()) }
        };
        let seen = self.broker.call(self.user.clone(), look).unwrap().unwrap();
        assert_eq!(seen.last(), Some(&last));
        seen
    }
}

#[track_caller]
fn assert_in_steps(from: u64, seen: &[u64]) {
    let steps = std::iter::once(&from).chain(seen).zip(seen).map(|(one, next)| one.abs_diff(*next));
    assert!(steps.max().unwrap() <= 3 * Effort::STEP && seen.len() > 1, "{seen:?}");
}

fn request(request: Request) -> Action {
    Action::Request { request: request.into(), wants_reply: false }
}

fn binding(queue: &str, key: String) -> BindingDefinition {
    let destination = DestinationName::Queue(queue.into());
    BindingDefinition {
        source: "amq.fanout".into(),
        destination,
        key,
        arguments: FieldTable::default(),
    }
}

fn declare(name: String) -> [Action; 2] {
    let binding = binding(&name, String::new());
    let definition = QueueDefinition { name, ..Default::default() };
    [Request::DeclareQueue { definition, passive: false }, Request::Bind(binding)].map(request)
}

fn publishes(count: usize) -> impl Iterator<Item = Action> {
    let message = Message { exchange: b"amq.fanout", properties: &[0, 0], ..Message::default() };
    let message = bytes::Bytes::from(message.encode());
    std::iter::repeat_n(message, count).map(|message| {
        Action::Publish(Publication { message, is_persistent: false, is_mandatory: false })
    })
}

#[test]
fn a_burst_into_a_wide_fanout_takes_several_turns() {
    with_broker(|bench| {
        bench.send((0..100).flat_map(|name| declare(name.to_string())));
        bench.watch(100, |_| 1);
        bench.send(publishes(500));
        assert_in_steps(0, &bench.watch(50_000, |queue| queue.backlog.len()));
    });
}

#[test]
fn others_have_turns_between_two_messages_of_a_very_wide_fanout() {
    with_broker(|bench| {
        bench.send((0..17_000).flat_map(|name| declare(name.to_string())));
        time::sleep(Duration::from_secs(1)).unwrap();
        bench.send(publishes(3));
        let depth = || bench.look(|owners| owners.queues.iter().next().unwrap().1.backlog.len());
        assert_eq!([depth(), depth(), depth(), depth()], [1; 4]);
        time::sleep(Duration::from_secs(1)).unwrap();
        assert_eq!(depth(), 3);
    });
}

#[test]
fn the_many_bindings_of_a_deleted_queue_are_freed_over_several_turns() {
    with_broker(|bench| {
        let bind = |key: u32| request(Request::Bind(binding("q", key.to_string())));
        bench.send(declare("q".into()).into_iter().chain((0..5000).map(bind)));
        time::sleep(Duration::from_secs(1)).unwrap();
        let has_remains = || bench.look(|owners| owners.topology.has_remains());
        let (name, awaited) = ("q".into(), Default::default());
        bench.send([request(Request::DeleteQueue {
            name,
            if_unused: false,
            if_empty: false,
            awaited,
        })]);
        assert_eq!([has_remains(), has_remains(), has_remains()], [true; 3]);
        time::sleep(Duration::from_millis(1)).unwrap();
        assert!(!has_remains());
    });
}

#[test]
fn readers_at_the_end_of_a_stream_are_not_looked_at_until_it_grows() {
    with_broker(|bench| {
        let mut arguments = FieldTable::default();
        arguments.insert(
            "x-queue-type".into(),
            plainsail_amqp::wire::Value::LongString("stream".into()),
        );
        let definition =
            QueueDefinition { name: "s".into(), durable: true, arguments, ..Default::default() };
        let consume =
            || Request::Consume(ConsumerDefinition { queue: "s".into(), ..Default::default() });
        let setup = [
            Request::DeclareQueue { definition, passive: false },
            Request::Bind(binding("s", String::new())),
            Request::Prefetch { count: 10, is_shared: false },
        ];
        bench.send(setup.into_iter().chain(std::iter::repeat_with(consume).take(20)).map(request));
        for delivered in [20, 40] {
            bench.send(publishes(1));
            time::sleep(Duration::from_secs(1)).unwrap();
            let state = bench.look(|owners| {
                let (key, stream) = owners.queues.iter().next().unwrap();
                (stream.unacked, owners.clients.in_rotation(key, 0))
            });
            assert_eq!(state, (delivered, None));
        }
    });
}

#[test]
fn an_urgent_message_that_fits_is_not_dropped_with_the_excess_before_it() {
    with_broker(|bench| {
        let mut definition = QueueDefinition { name: "q".into(), ..Default::default() };
        for (name, number) in [("x-max-priority", 4), ("x-max-length-bytes", 1000)] {
            definition.arguments.insert(name.into(), plainsail_amqp::wire::Value::LongInt(number));
        }
        let publish = |(bytes, priority)| {
            let (body, properties) = (&vec![0; bytes], &[8, 0, priority]);
            let message = Message { routing_key: b"q", properties, body, ..Message::default() }
                .encode()
                .into();
            Action::Publish(Publication { message, is_persistent: false, is_mandatory: false })
        };
        let declare = request(Request::DeclareQueue { definition, passive: false });
        bench.send([declare].into_iter().chain([(900, 0), (200, 0), (100, 4)].map(publish)));
        bench.watch(300, |queue| queue.ready_bytes());
    });
}

#[test]
fn a_turn_after_many_deliveries_takes_the_inputs_of_many_clients() {
    with_broker(|bench| {
        let client = || Client { user: "guest".into(), ..Client::default() };
        let attach = |_| bench.broker.attach("/", client(), Box::new(Deaf)).unwrap().unwrap();
        let others: Vec<_> = (0..200).map(attach).collect();
        bench.send(declare("q".into()).into_iter().chain(publishes(80_000)));
        bench.watch(80_000, |queue| queue.backlog.len());
        time::sleep(Duration::from_secs(1)).unwrap();

        let mut seen = Vec::new();
        let count_consumers = move |owners: &mut Owners, _: &_| {
            // Sent from within a turn, all are waiting when the next begins.
            for other in others.iter().filter(|_| seen.is_empty()) {
                let consumer =
                    ConsumerDefinition { queue: "q".into(), auto_ack: true, ..Default::default() };
                let action = request(Request::Consume(consumer));
                other
                    .send(vec![Command { channel: 1, origin: Origin::default(), action }])
                    .unwrap();
            }
            let queue = owners.queues.iter().next().unwrap().0;
            seen.push(owners.clients.consumers_of(queue).count());
            let is_over = seen.last() == Some(&200) || seen.len() == 100;
            if is_over { Ok(seen.clone()) } else { Err(Wait::Turn.into()) }
        };
        let seen = bench.broker.call(bench.user.clone(), count_consumers).unwrap().unwrap();
        assert_eq!(seen, [0, INPUTS_PER_TURN, 200]);
    });
}

#[test]
fn a_mass_requeue_takes_several_turns() {
    with_broker(|bench| {
        let get = || request(Request::Get { queue: "q".into(), auto_ack: false });
        bench.send(declare("q".into()).into_iter().chain(publishes(20_000)));
        bench.send(std::iter::repeat_with(get).take(20_000));
        bench.watch(20_000, |queue| queue.unacked);
        bench.send([Action::Settle { tag: 0, multiple: true, verdict: Verdict::Requeue }]);
        assert_in_steps(20_000, &bench.watch(0, |queue| queue.unacked));
    });
}

#[test]
fn a_connection_gets_no_more_of_a_turn_for_having_many_channels() {
    with_broker(|bench| {
        bench.send((0..100).flat_map(|name| declare(name.to_string())));
        bench.watch(100, |_| 1);
        bench.send_on((1..).zip(publishes(500)));
        assert_in_steps(0, &bench.watch(50_000, |queue| queue.backlog.len()));
    });
}

#[test]
fn a_connection_that_leaves_gives_back_what_its_many_channels_hold_over_several_turns() {
    with_broker(|bench| {
        let get = || request(Request::Get { queue: "q".into(), auto_ack: false });
        bench.send(declare("q".into()).into_iter().chain(publishes(24_000)));
        bench.watch(24_000, |queue| queue.backlog.len());
        bench.send_on((1..=30).cycle().zip(std::iter::repeat_with(get).take(24_000)));
        bench.watch(24_000, |queue| queue.unacked);
        bench.connection.finish().unwrap();
        assert_in_steps(24_000, &bench.watch(0, |queue| queue.unacked));
    });
}

#[test]
fn many_exclusive_queues_go_over_several_turns() {
    with_broker(|bench| {
        let exclusive = || QueueDefinition { exclusive: true, ..Default::default() };
        let declare = || request(Request::DeclareQueue { definition: exclusive(), passive: false });
        bench.send(std::iter::repeat_with(declare).take(1000));
        bench.watch(1000, |_| 1);
        bench.connection.finish().unwrap();
        assert!(bench.watch(0, |_| 1).len() > 3);
    });
}

#[test]
fn a_policy_reaches_many_queues_over_several_turns() {
    with_broker(|bench| {
        bench.send((0..1000).flat_map(|name| declare(name.to_string())));
        bench.watch(1000, |_| 1);
        assert!(bench.put_policy("5$|0", json!({"max-length": 1})) < 200);
        bench.watch(272, |queue| queue.has_limit().into());
    });
}

#[test]
fn imported_policies_reach_many_queues_over_several_turns() {
    with_broker(|bench| {
        bench.send((0..1000).flat_map(|name| declare(name.to_string())));
        bench.watch(1000, |_| 1);
        let import = |owners: &mut Owners| {
            let policy = json!({"name": "p", "pattern": "5$|0", "definition": {"max-length": 1}});
            let policy =
                InVhost { vhost: "/".into(), thing: serde_json::from_value(policy).unwrap() };
            let bind =
                |queue, key: &str| InVhost { vhost: "/".into(), thing: binding(queue, key.into()) };
            let bindings = vec![bind("10", ""), bind("20", "new")];
            let mut wanted = Definitions { policies: vec![policy], bindings, ..Default::default() };
            assert!(
                import(owners, &mut wanted, &mut Default::default(), ImportMode::AllOrNothing)
                    .is_ok()
            );
        };
        let limited = bench.watch_after(import, 272, |queue| queue.has_limit().into());
        assert_eq!(limited[0], 1, "only the queue with a new binding has it at once");
        assert!(limited.len() > 3, "{limited:?}");
    });
}

#[test]
fn a_commit_writes_its_dead_letters_over_several_turns_and_by_the_latest_policy() {
    with_broker(|bench| {
        let to = |queue| json!({"dead-letter-exchange": "", "dead-letter-routing-key": queue});
        let get = || request(Request::Get { queue: "q".into(), auto_ack: false });
        bench.send(declare("q".into()).into_iter().chain(publishes(5000)));
        bench.send(["old", "new"].into_iter().flat_map(|name| declare(name.into())));
        bench.send(std::iter::repeat_with(get).take(5000));
        bench.watch(5000, |queue| queue.unacked);
        bench.put_policy("q", to("old"));

        let reject = Action::Settle { tag: 0, multiple: true, verdict: Verdict::Discard };
        bench.send([request(Request::SelectTransactions), reject, request(Request::Commit)]);
        let written = |owners: &mut Owners| {
            let channel = owners.clients.connections().next().unwrap().1.channels()[0];
            owners.clients[channel].staged().map_or(0, |staged| staged.rejections.letters.len())
        };
        let first = (0..100).map(|_| bench.look(written)).find(|&count| count > 0);
        assert!(first.is_some_and(|count| count < 1000), "{first:?}");
        bench.put_policy("q", to("new"));
        let in_new =
            bench.watch(5000, |it| if it.definition.name == "new" { it.backlog.len() } else { 0 });
        assert!(in_new.iter().all(|&count| count % 5000 == 0), "{in_new:?}");
    });
}

#[test]
fn dead_letters_meet_no_limit_that_their_policy_has_lifted() {
    with_broker(|bench| {
        bench.send(declare("0".into()).into_iter().chain(publishes(10)));
        let others = (1..1000).map(|name| name.to_string()).chain(["last".into()]);
        bench.send(others.flat_map(declare));
        bench.watch(1001, |_| 1);
        bench.put_policy("last", json!({"max-length": 1}));
        bench.watch(1, |queue| queue.has_limit().into());

        let rules =
            json!({"max-length": 1, "dead-letter-exchange": "", "dead-letter-routing-key": "last"});
        bench.put_policy("[0-9]", rules);
        bench.watch(1000, |queue| (queue.has_limit() && queue.definition.name != "last").into());
        bench.watch(10, |queue| queue.backlog.len());
    });
}

#[test]
fn a_backlog_with_many_ttls_is_handed_out_in_few_syncs() {
    with_broker(|bench| {
        let definition = QueueDefinition { name: "q".into(), durable: true, ..Default::default() };
        let publish = |step: i32| {
            let ttl_ms = format!("{:.0}", 1e6 * 1.05f64.powi(step));
            let properties = [&[0x11, 0, 2, ttl_ms.len() as u8], ttl_ms.as_bytes()].concat();
            let flags = crate::model::flags::HAS_TTL;
            let message =
                Message { routing_key: b"q", flags, properties: &properties, ..Message::default() };
            Action::Publish(Publication {
                message: message.encode().into(),
                is_persistent: true,
                is_mandatory: false,
            })
        };
        bench.send(
            [request(Request::DeclareQueue { definition, passive: false })]
                .into_iter()
                .chain((0..100).map(publish)),
        );
        let syncs = || {
            plainsail::time::sleep(Duration::from_secs(5)).unwrap();
            let synced = |owners: &mut Owners, _: &_| Ok(owners.env.batch.synced());
            bench.broker.call(bench.user.clone(), synced).unwrap().unwrap().batches()
        };
        let before = syncs();
        bench.send([request(Request::Consume(ConsumerDefinition {
            queue: "q".into(),
            ..Default::default()
        }))]);
        assert!(syncs() - before < 10);
        bench.watch(100, |queue| queue.unacked);
    });
}
