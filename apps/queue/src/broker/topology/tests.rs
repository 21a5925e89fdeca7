use slotmap::SlotMap;

use super::*;
use crate::broker::testing::with_env;
use crate::model::{BindingDefinition, DestinationName, ExchangeDefinition, Message, QueueKey};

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
        // Only its key and arguments matter here.
        let unnamed = BindingDefinition {
            source: String::new(),
            destination: DestinationName::Queue(String::new()),
            key: String::new(),
            arguments: Default::default(),
        };
        let ids = [
            (outer, Destination::Exchange(inner)),
            (inner, Destination::Queue(queue)),
            (inner, Destination::Exchange(outer)),
        ]
        .map(|ends| {
            let id = batch.new_id();
            topology.add_binding(id, ends, &unnamed, false).unwrap();
            id
        });
        let mut route = Route::default();
        topology.route(outer, &Message::default(), &mut route);
        assert_eq!(route.queues, [queue]);

        topology.remove_bindings(vec![ids[2]], batch);
        topology.remove_bindings_to(Destination::Queue(queue), batch);
        assert!(
            ["outer", "inner"].iter().all(|it| topology.exchange(&vhost, it.as_bytes()).is_err())
        );
        topology.check_invariants(|_| false);
    });
}
