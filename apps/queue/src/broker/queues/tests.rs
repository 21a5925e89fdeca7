use plainsail_amqp::wire::Value;

use super::*;
use crate::broker::port::Outgoing;
use crate::broker::testing::{vhost, with_env};
use crate::model::{Message, Policy, QueueDefinition, Tier, flags};

/// A transient queue that has been given a message for each of `bodies`.
fn filled(arguments: &[(&str, i32)], bodies: &[u8], env: &mut Env) -> (Queues, QueueKey) {
    let mut definition = QueueDefinition { name: "q".into(), ..Default::default() };
    for &(name, number) in arguments {
        definition.arguments.insert(name.into(), Value::LongInt(number));
    }
    let (mut queues, id) = (Queues::new(1 << 24), env.batch.new_id());
    let key = queues.add(Queue::new(id, &vhost(), definition, None, Role::Plain, env).unwrap());
    queues.apply_policies(key, AppliedPolicies::default(), env);
    for body in bodies.chunks(1) {
        let message = Message { body, properties: &[0, 0], ..Message::default() }.encode();
        queues.enqueue(&message.clone().into(), false, &[key], env);
    }
    (queues, key)
}

fn next(queues: &mut Queues, key: QueueKey, env: &mut Env) -> Option<(Item, (u8, bool))> {
    let read = |it: Outgoing<'_>| (Message::view(&it.message).body[0], it.redelivered);
    queues.hand_out(key, env, read).unwrap_or_else(|_| panic!("it is in memory"))
}

#[test]
fn requeued_messages_go_back_to_their_places() {
    with_env(|env, _| {
        let (mut queues, key) = filled(&[], b"abc", env);
        let held = [(); 2].map(|()| next(&mut queues, key, env).unwrap().0);
        queues.check_invariants(held.iter().map(|item| (key, item)), &[]);
        held.into_iter().rev().for_each(|item| queues.release(key, item, Fate::Requeued, env));
        for expected in [(b'a', true), (b'b', true), (b'c', false)] {
            let (item, found) = next(&mut queues, key, env).unwrap();
            assert_eq!(found, expected);
            queues.release(key, item, Fate::Acknowledged, env);
        }
        assert_eq!(queues.memory.used_bytes(), 0);
    });
}

#[test]
fn a_limit_drops_the_oldest_and_a_held_message_outlives_its_queue() {
    with_env(|env, _| {
        let (mut queues, key) = filled(&[("x-max-length", 2)], b"abcd", env);
        assert!(queues.enforce_limits(key, u64::MAX, env).is_ok());
        assert_eq!((queues[key].backlog.len(), queues[key].traffic.discarded), (2, 2));
        let (item, found) = next(&mut queues, key, env).unwrap();
        assert_eq!(found.0, b'c');
        queues.remove(key, env);
        queues.check_invariants([(key, &item)].into_iter(), &[]);
        queues.release(key, item, Fate::Requeued, env);
        assert_eq!(queues.memory.used_bytes(), 0);
    });
}

#[test]
fn drops_come_in_steps_and_meanwhile_nobody_gets_what_should_have_gone() {
    with_env(|env, _| {
        let bodies = [vec![b'a'; 9000], vec![b'z']].concat();
        let (mut queues, key) = filled(&[("x-max-length", 1)], &bodies, env);
        env.effort.end_step();
        assert!(queues.enforce_limits(key, u64::MAX, env).is_err());
        let left = queues[key].backlog.len();
        assert_eq!((9001 - left, queues[key].depth()), (env.effort.end_step(), 1));
        queues.condemn_excess(key);
        queues.note_arrears(key, 9001, true, env);
        for _ in 0..(9001 - left) / 2 {
            assert!(queues.check_pace(&[key]).is_ok());
            queues.keep_pace(&[key]);
        }
        assert!(queues.check_pace(&[key]).is_err());

        assert!(queues.hand_out(key, env, |_| ()).is_err());
        env.effort.end_step();
        assert_eq!(next(&mut queues, key, env).unwrap().1.0, b'z');
        queues.note_arrears(key, left, false, env);
        assert!(queues.check_pace(&[key]).is_ok());
    });
}

/// Persistent, in a queue that is stored.
fn stored_queue(env: &mut Env) -> (Queues, QueueKey) {
    let definition = QueueDefinition { name: "q".into(), durable: true, ..Default::default() };
    let (mut queues, id) = (Queues::new(1 << 20), env.batch.new_id());
    let key = queues.add(Queue::new(id, &vhost(), definition, None, Role::Plain, env).unwrap());
    (queues, key)
}

/// A stored message leaves only once its mark is synced.
fn next_stored(
    queues: &mut Queues,
    key: QueueKey,
    env: &mut Env,
    store_key: &crate::broker::env::StoreKey,
) -> (Item, (u8, bool)) {
    let read = |it: Outgoing<'_>| (Message::view(&it.message).body[0], it.redelivered);
    queues.hand_out(key, env, read).ok().flatten().unwrap_or_else(|| {
        env.batch.store(store_key).sync().unwrap();
        next(queues, key, env).unwrap()
    })
}

#[test]
fn neither_a_lowered_limit_nor_a_requeue_lets_the_excess_out() {
    with_env(|env, store_key| {
        let (mut queues, key) = stored_queue(env);
        let add = |queues: &mut Queues, bodies: &[u8], env: &mut Env| {
            for body in bodies.chunks(1) {
                let message = Message { body, properties: &[0, 0], ..Message::default() }.encode();
                queues.enqueue(&message.clone().into(), true, &[key], env);
            }
            env.batch.store(store_key).sync().unwrap();
        };
        add(&mut queues, b"abcd", env);
        let cap = serde_json::json!({"pattern": "", "definition": {"max-length": 2}});
        let cap = Policy::new(Tier::Plain, serde_json::from_value(cap).unwrap()).unwrap();
        let policies = AppliedPolicies { plain: Some(cap.into()), operator: None };
        queues.apply_policies(key, policies, env);
        let (held, found) = next_stored(&mut queues, key, env, store_key);
        assert_eq!(found.0, b'c');

        add(&mut queues, b"e", env);
        queues.release(key, held, Fate::Requeued, env);
        assert_eq!(next_stored(&mut queues, key, env, store_key).1, (b'd', false));
    });
}

#[test]
fn tracks_and_lanes_go_with_their_last_message_and_their_numbers_go_on() {
    with_env(|env, store_key| {
        let (mut queues, key) = stored_queue(env);
        for round in 0..2 {
            for ttl in ["10000", "20000", "40000"] {
                let properties = [&[1, 0, 5], ttl.as_bytes()].concat();
                let message = Message {
                    flags: flags::HAS_TTL,
                    body: b"x",
                    properties: &properties,
                    ..Message::default()
                };
                queues.enqueue(&message.encode().into(), true, &[key], env);
            }
            env.batch.store(store_key).sync().unwrap();
            let mut held =
                [(); 3].map(|()| next_stored(&mut queues, key, env, store_key).0).into_iter();
            queues.release(key, held.next().unwrap(), Fate::Acknowledged, env);
            queues.slots[key].backlog.tidy(&mut env.batch);
            assert_eq!(env.batch.lanes().count(), 2);
            for item in held {
                assert!(matches!(item, Item::Stored(stored) if stored.number == round));
                queues.release(key, item, Fate::Acknowledged, env);
            }
            assert_eq!(queues.slots[key].backlog.tidy(&mut env.batch), 3);
            assert_eq!(queues.slots[key].backlog.tidy(&mut env.batch), 1);
            assert_eq!(env.batch.lanes().count(), 0);
        }
    });
}

#[test]
fn any_waiting_message_can_be_taken_and_requeued_ones_are_purged() {
    with_env(|env, store_key| {
        let (mut queues, key) = stored_queue(env);
        for body in b"abcdefg".chunks(1) {
            let message = Message { body, properties: &[0, 0], ..Message::default() }.encode();
            queues.enqueue(&message.clone().into(), body != b"f", &[key], env);
        }
        env.batch.store(store_key).sync().unwrap();
        let held = [(); 3].map(|()| next_stored(&mut queues, key, env, store_key).0);
        held.into_iter().for_each(|item| queues.release(key, item, Fate::Requeued, env));
        let mut walk = Walk::default();
        for index in 0..7 {
            let sight = queues[key]
                .backlog
                .look(&mut walk, &mut env.batch, &mut env.effort)
                .ok()
                .flatten()
                .unwrap();
            walk.pass(&sight);
            if [1, 4, 5].contains(&index) {
                let item = queues.hold_if_waiting(key, &sight, env).unwrap();
                queues.release(key, item, Fate::Taken, env);
                assert!(queues.hold_if_waiting(key, &sight, env).is_none());
            }
        }
        assert_eq!(queues[key].ready_bytes(), 4);
        let held = [(); 4].map(|()| next(&mut queues, key, env).unwrap());
        assert_eq!(
            held.each_ref().map(|it| it.1),
            [(b'a', true), (b'c', true), (b'd', false), (b'g', false)]
        );
        held.into_iter().for_each(|it| queues.release(key, it.0, Fate::Requeued, env));
        assert_eq!(queues.purge(key, env), 4);
        queues.check_invariants([].into_iter(), &[]);
        assert!(env.batch.retire(LaneId::durable(queues[key].id, 0)));
    });
}

#[test]
fn a_large_bucket_is_sorted_before_its_span_begins() {
    with_env(|env, store_key| {
        let (mut queues, key) = stored_queue(env);
        let message = Message { properties: &[0, 0], ..Message::default() }.encode();
        let to_span_ms = (2 << 16) - env.timers.wall_ms() % (1 << 16);
        (0..2048).for_each(|_| queues.delay(key, &message, to_span_ms + 50_000, env));
        env.batch.store(store_key).sync().unwrap();
        plainsail::time::sleep(std::time::Duration::from_millis(to_span_ms - 20)).unwrap();
        env.timers.read_clocks();
        let mut steps = 0;
        loop {
            match queues.turn_wheel(key, env) {
                Ok(WheelStep::Sorted) => steps += 1,
                Ok(WheelStep::NothingDue) => break,
                Ok(WheelStep::Due(_)) => panic!("a message is 50 s early"),
                Err(_) => {
                    let store = env.batch.store(store_key);
                    let event = store.events().recv().unwrap();
                    store.handle(event).unwrap();
                }
            }
        }
        assert_eq!((steps, queues[key].delays.count), (2049, 2048));
    });
}

#[test]
fn a_look_through_many_tracks_costs_the_same_for_each_message() {
    with_env(|env, _| {
        let (mut queues, key) = filled(&[("x-max-priority", 255)], b"", env);
        for priority in (0..=255).cycle().take(1024) {
            let message =
                Message { body: &[priority], properties: &[8, 0, priority], ..Message::default() };
            queues.enqueue(&message.encode().into(), false, &[key], env);
        }
        env.effort.end_step();
        let (mut walk, mut priorities, mut cost) = (Walk::default(), Vec::new(), 0);
        while let Some(sight) =
            queues[key].backlog.look(&mut walk, &mut env.batch, &mut env.effort).ok().unwrap()
        {
            priorities.push(Message::view(&env.batch.load(&sight.item).unwrap()).body[0]);
            walk.pass(&sight);
            cost += env.effort.end_step();
        }
        assert!(priorities.into_iter().eq((0..=255).rev().flat_map(|priority| [priority; 4])));
        assert!((1024..4 * 1024).contains(&cost), "{cost}");
    });
}
