use plainsail_amqp::wire::Value;

use super::*;
use crate::broker::port::Outgoing;
use crate::broker::testing::{vhost, with_env};
use crate::model::{Message, QueueDefinition};

/// A transient queue that has been given a message for each of `bodies`.
fn filled(arguments: &[(&str, i32)], bodies: &[u8], env: &mut Env) -> (Queues, QueueKey) {
    let mut definition = QueueDefinition { name: "q".into(), ..Default::default() };
    for &(name, number) in arguments {
        definition.arguments.insert(name.into(), Value::LongInt(number));
    }
    let (mut queues, id) = (Queues::new(1 << 20), env.batch.new_id());
    let key = queues.add(Queue::new(id, &vhost(), definition, None, Role::Plain, env).unwrap());
    queues.apply_policy(key, None, env);
    for body in bodies.chunks(1) {
        let message = Message { body, properties: &[0, 0], ..Message::default() }.encode();
        queues.enqueue(&message, false, &[key], env);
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
