//! The names of the nodes, as listings give them. A process is one node, and rows are written far from
//! any request, so this is a static.

use std::sync::{Arc, LazyLock};

use parking_lot::RwLock;

use crate::cluster::{Role, Status};

pub(super) const SINGLE_NODE: &str = "plainsail@localhost";

static PLACE: LazyLock<RwLock<Arc<Place>>> = LazyLock::new(|| {
    let (node, all) = (SINGLE_NODE.to_owned(), vec![SINGLE_NODE.to_owned()]);
    Arc::new(Place { node, members: all.clone(), online: all }).into()
});

pub(super) struct Place {
    /// Tools group things by node, and the one that answers has them all.
    pub node: String,
    pub members: Vec<String>,
    pub online: Vec<String>,
}

pub(super) fn current() -> Arc<Place> {
    PLACE.read().clone()
}

pub(in crate::front::http) fn node_name(address: &str) -> String {
    format!("plainsail@{address}")
}

pub(in crate::front::http) fn update(status: &Status) {
    // Simulated hosts would share it.
    if plainsail::sim::is_running() {
        return;
    }
    let voters = || status.nodes.iter().filter(|it| it.role != Role::Learner);
    *PLACE.write() = Arc::new(Place {
        node: node_name(&status.node),
        members: voters().map(|it| node_name(&it.node)).collect(),
        online: voters().filter(|it| it.reachable).map(|it| node_name(&it.node)).collect(),
    });
}
