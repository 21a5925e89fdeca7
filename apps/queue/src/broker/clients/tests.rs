use slotmap::SlotMap;

use super::*;
use crate::broker::accounts::Actor;
use crate::broker::env::Env;
use crate::broker::port::{Account, Client, ConsumerDefinition, Inbound, Outlet, Receipt};
use crate::broker::testing::{vhost, with_env};
use crate::model::{Item, Rules};

struct Deaf;

impl Outlet for Deaf {
    fn notify(&mut self, _: u16, _: Notice<'_>) {}
    fn flush(&mut self, _: Option<Receipt>) {}
}

/// One channel with the consumers `a` and `b` of one queue.
fn two_consumers(rules: &Rules, env: &mut Env) -> (Clients, ChannelKey, QueueKey) {
    let (mut clients, queue) = (Clients::default(), SlotMap::<QueueKey, ()>::default().insert(()));
    let actor = Actor::importing_into(&vhost());
    let staged = Account::new(&Inbound::new(0)).charge(0);
    let connection = clients.add_connection(actor, Client::default(), Box::new(Deaf), staged, 0);
    let channel = clients.channel(connection, 1).unwrap();
    for tag in ["a", "b"] {
        let wanted = ConsumerDefinition { tag: tag.into(), ..Default::default() };
        clients.add_consumer(channel, (queue, rules), wanted, None, &mut env.agenda);
    }
    (clients, channel, queue)
}

/// Gives out up to five messages, with the tags 1, 2 and so on, and names who got them.
fn deal(clients: &mut Clients, queue: QueueKey, env: &mut Env) -> String {
    let mut served = String::new();
    while let Some(consumer) = clients.in_rotation(queue, 0).filter(|_| served.len() < 5) {
        if clients.is_ready(consumer, queue, 0) {
            let lane = crate::store::LaneId::durable(Default::default(), 0);
            let item = Item::Streamed(env.batch.append_one(lane, 0, b""));
            let to = clients.recipient(consumer);
            let tag = clients.channels[to.channel].state.unacked.next_tag();
            clients.hold(to, (item, tag), None, &mut env.timers);
            clients.rotate(queue);
            served += &clients[consumer].tag;
        }
    }
    clients.check_invariants(|key| key == queue);
    served
}

#[test]
fn consumers_take_turns_up_to_their_prefetch() {
    with_env(|env, _| {
        let (mut clients, channel, queue) = two_consumers(&Rules::default(), env);
        clients.set_prefetch(channel, 2, false, &mut env.agenda);
        assert_eq!(deal(&mut clients, queue, env), "abab");
        let settled = clients.take_delivery(channel, 2).unwrap();
        clients.release(channel, settled.consumer, env);
        assert_eq!(deal(&mut clients, queue, env), "b");
    });
}

#[test]
fn under_a_shared_prefetch_an_ack_wakes_one_consumer() {
    with_env(|env, _| {
        let (mut clients, channel, queue) = two_consumers(&Rules::default(), env);
        clients.set_prefetch(channel, 1, true, &mut env.agenda);
        for (tag, expected) in (1..).zip(["a", "b", "a", "b"]) {
            assert_eq!(deal(&mut clients, queue, env), expected);
            let settled = clients.take_delivery(channel, tag).unwrap();
            clients.release(channel, settled.consumer, env);
            assert_eq!(clients.groups[queue].rotation.len(), 1);
        }
    });
}

#[test]
fn the_next_single_active_consumer_takes_over() {
    with_env(|env, _| {
        let rules = Rules { has_single_active_consumer: true, ..Rules::default() };
        let (mut clients, channel, queue) = two_consumers(&rules, env);
        assert_eq!(deal(&mut clients, queue, env), "aaaaa");
        clients.remove_consumer(clients[channel].state.consumers["a"], &mut env.agenda);
        assert_eq!(deal(&mut clients, queue, env), "bbbbb");
    });
}

#[test]
fn consumers_that_come_and_go_neither_bloat_a_list_nor_keep_it_sweeping() {
    for staying in [1, 1023, 1024] {
        let (mut list, mut looks) = (std::collections::VecDeque::new(), 0);
        for entry in 0..100_000 {
            consumers::push_sweeping(&mut list, entry, |&old| {
                looks += 1;
                old < staying || old + 1 == entry
            });
        }
        assert!(list.iter().copied().take(staying).eq(0..staying));
        assert!(list.capacity() <= 8 * staying && looks < 300_000);
    }
}
