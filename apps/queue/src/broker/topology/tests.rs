use plainsail_amqp::wire::Value;
use slotmap::SlotMap;

use super::*;
use crate::broker::testing::with_env;
use crate::model::{BindingDefinition, DestinationName, ExchangeDefinition, Message, QueueKey};

fn bind(
    topology: &mut Topology,
    ends: (ExchangeKey, Destination),
    key: &str,
    batch: &mut Batch,
) -> Id {
    // Only its key and arguments matter here.
    let unnamed = BindingDefinition {
        source: String::new(),
        destination: DestinationName::Queue(String::new()),
        key: key.into(),
        arguments: Default::default(),
    };
    let id = batch.declare(None, Definition::Binding(unnamed.clone()));
    topology.add_binding(id, ends, &unnamed, true).unwrap();
    id
}

fn reached(topology: &mut Topology, from: ExchangeKey, key: &str) -> Vec<QueueKey> {
    let mut route = Route::default();
    topology.route(
        from,
        &Message { routing_key: key.as_bytes(), ..Message::default() },
        &mut route,
    );
    route.queues
}

#[test]
fn a_cycle_routes_once_and_auto_delete_exchanges_go_with_their_last_binding() {
    with_env(|env, _| {
        let (mut topology, batch) = (Topology::default(), &mut env.batch);
        let vhost = topology.find_or_add_vhost("/");
        let [outer, inner] = ["outer", "inner"].map(|name| {
            let fanout = standard_exchanges().find(|it| it.kind == "fanout").unwrap();
            let definition = ExchangeDefinition { name: name.into(), auto_delete: true, ..fanout };
            topology.add_exchange(None, &vhost, definition).unwrap()
        });
        let queue = SlotMap::<QueueKey, ()>::default().insert(());
        let ids = [
            (outer, Destination::Exchange(inner)),
            (inner, Destination::Queue(queue)),
            (inner, Destination::Exchange(outer)),
        ]
        .map(|ends| bind(&mut topology, ends, "", batch));
        assert_eq!(reached(&mut topology, outer, ""), [queue]);

        topology.remove_binding(ids[2], batch);
        topology.remove_bindings_to(queue, batch);
        assert!(
            ["outer", "inner"].iter().all(|it| topology.exchange(&vhost, it.as_bytes()).is_err())
        );
        topology.check_invariants(|_| false);
    });
}

#[test]
fn bindings_that_wait_for_the_sweep_are_not_stored_listed_or_routed_by() {
    with_env(|env, _| {
        let (mut topology, batch) = (Topology::default(), &mut env.batch);
        let vhost = topology.find_or_add_vhost("/");
        let [direct, hashed, spare, relay] = ["direct", "x-consistent-hash", "fanout", "topic"]
            .map(|kind| {
                let mut definition = ExchangeDefinition {
                    name: kind.into(),
                    kind: kind.into(),
                    ..Default::default()
                };
                definition
                    .arguments
                    .insert("alternate-exchange".into(), Value::LongString("fanout".into()));
                topology.add_exchange(None, &vhost, definition).unwrap()
            });
        let mut queues = SlotMap::<QueueKey, ()>::default();
        let [gone, stays, last_resort] = [(); 3].map(|()| queues.insert(()));
        let mut bind = |source, to, key| bind(&mut topology, (source, to), key, batch);
        let live = [
            bind(hashed, Destination::Queue(stays), "1"),
            bind(spare, Destination::Queue(last_resort), ""),
        ];
        let dead = [
            bind(hashed, Destination::Queue(gone), "1000000"),
            bind(direct, Destination::Queue(gone), "near"),
            bind(direct, Destination::Exchange(relay), "far"),
            bind(relay, Destination::Queue(stays), "#"),
            bind(relay, Destination::Queue(gone), "#"),
        ];
        topology.remove_bindings_to(gone, batch);
        topology.remove_exchange(relay, batch);

        for is_swept in [false, true] {
            assert_eq!(topology.has_remains(), !is_swept);
            assert!(batch.definitions().map(|(id, _)| id).eq(live));
            assert!(dead.iter().all(|&id| topology.binding(id).is_none()));
            assert!(topology.binding_ids_to(Destination::Queue(stays)).eq([live[0]]));
            assert!(
                !topology[direct].has_bindings() && topology.bindings_from(direct).count() == 0
            );
            assert!(!topology.has_exchange(relay));
            assert_eq!(reached(&mut topology, hashed, "any"), [stays]);
            assert_eq!(reached(&mut topology, direct, "near"), [last_resort]);
            assert_eq!(reached(&mut topology, direct, "far"), [last_resort]);
            topology.check_invariants(|queue| queue != gone);
            topology.sweep(&mut env.effort);
        }
        assert_eq!(topology.bindings.len(), live.len());
    });
}
