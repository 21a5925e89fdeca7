//! Where clients are served just now.

use std::io;
use std::time::Duration;

use parking_lot::Mutex;
use plainsail::net::Stream;
use plainsail::source::Notifier;
use plainsail::sync::{self, Receiver, Sender};
use plainsail::{WaitError, select, time};

use super::wire::Purpose;
use super::{Node, gossip};
use crate::store::replica::Term;

/// How long a client waits for a leader.
pub const CLIENT_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq)]
pub enum Route {
    Nowhere,
    Here(Term),
    There { cluster: u64, term: Term, address: String },
}

/// It closes when the route that it came with is over.
pub type Expiry = Receiver<()>;

/// A way to the leader.
pub enum Way {
    Here,
    /// To the leader's [`Host::serve_relayed`](super::Host::serve_relayed).
    Relay(Stream),
}

pub struct Routes {
    current: Mutex<(Route, Sender<()>, Expiry)>,
    doubts: Notifier,
}

impl Routes {
    pub fn new() -> Routes {
        let (keeper, expiry) = sync::channel(1);
        Routes { current: (Route::Nowhere, keeper, expiry).into(), doubts: Notifier::new() }
    }

    pub fn current(&self) -> (Route, Expiry) {
        let current = self.current.lock();
        (current.0.clone(), current.2.clone())
    }

    pub fn doubts(&self) -> Notifier {
        self.doubts.clone()
    }

    pub fn reconsider(&self) {
        self.doubts.notify();
    }

    pub fn set(&self, route: Route) {
        let mut current = self.current.lock();
        if current.0 != route {
            if let Route::There { address, .. } = &route {
                log::info!("the leader is {address}");
            }
            let (keeper, expiry) = sync::channel(1);
            *current = (route, keeper, expiry);
        }
    }
}

/// It ends only when it is cancelled.
pub fn keep_up_to_date(node: &Node) -> Result<(), WaitError> {
    loop {
        update(node);
        let _ = time::timeout(node.timing().tick(), || node.routes.doubts.wait());
        plainsail::yield_now()?;
    }
}

pub fn update(node: &Node) {
    node.routes.set(choose(node));
}

/// A frozen leader never closes its relays, so a route ends as soon as the vote changes.
fn choose(node: &Node) -> Route {
    if let Some(term) = node.reign() {
        return Route::Here(term);
    }
    let own = node.consensus().map(|it| (it.identity().cluster, it.replica().vote()));
    let route = |report: super::peers::Report| {
        let standing = report.standing()?;
        let (cluster, vote) = own.unwrap_or((standing.cluster, standing.vote));
        let is_elected = own.is_some() && vote.is_won && vote.term.node == standing.node;
        let is_reigning = standing.reign.is_some() && standing.vote >= vote;
        let is_known = own.is_some() || node.settings.listed.contains(&report.address);
        let term = if is_reigning { standing.vote.term } else { vote.term };
        (cluster == standing.cluster && is_known && (is_elected || is_reigning))
            .then(|| (term, Route::There { cluster, term, address: report.address.clone() }))
    };
    let routes = node.peers.reachable().into_iter().filter_map(route);
    routes.max_by_key(|(term, _)| *term).map_or(Route::Nowhere, |(_, route)| route)
}

impl Node {
    /// Whether this node knows of a leader.
    pub fn has_leader(&self) -> bool {
        self.routes.current().0 != Route::Nowhere
    }

    /// Whether this node runs the broker.
    pub fn is_leading(&self) -> bool {
        self.leadership().0
    }

    /// Likewise, and for how long that holds.
    pub fn leadership(&self) -> (bool, Expiry) {
        let (route, expiry) = self.routes.current();
        (matches!(route, Route::Here(_)), expiry)
    }

    /// Parks until a leader takes a client, or fails after [`CLIENT_PATIENCE`]. Unless `may_be_here`,
    /// this node too is reached by a relay.
    pub fn find_leader(&self, may_be_here: bool) -> io::Result<(Way, Expiry)> {
        time::timeout(CLIENT_PATIENCE, || {
            loop {
                let (route, expiry) = self.routes.current();
                let target = match route {
                    Route::Nowhere => None,
                    Route::Here(_) if may_be_here => return Ok((Way::Here, expiry)),
                    Route::Here(_) => {
                        let cluster = self.consensus().map(|it| it.identity().cluster);
                        cluster.map(|cluster| (cluster, self.settings.address.clone()))
                    }
                    Route::There { cluster, address, .. } => Some((cluster, address)),
                };
                let mut pause = Duration::MAX;
                if let Some((cluster, address)) = target {
                    let dial = || self.dialer.dial(&address, Purpose::Relay(cluster));
                    if let Some(Ok(stream)) = until_closed(&expiry, Duration::ZERO, dial)? {
                        return Ok((Way::Relay(stream), expiry));
                    }
                    pause = gossip::short_pause(self);
                }
                select! {
                    recv(expiry) -> _ => {},
                    after(pause) => {},
                    // The client is better off with another node.
                    recv(self.stopped) -> _ => return Err(io::ErrorKind::ConnectionAborted.into()),
                }?;
            }
        })
    }

    /// Parks briefly, as a follower may know of a leader before that is ready. Returns when the reign
    /// here is over, if there is one.
    pub(super) fn await_reign(&self) -> Option<Expiry> {
        time::timeout(self.timing().lease(), || {
            loop {
                match self.routes.current() {
                    (Route::Here(_), expiry) => return Some(expiry),
                    (Route::There { .. }, _) => return None,
                    (Route::Nowhere, expiry) => select! { recv(expiry) -> _ => {} }.ok()?,
                }
            }
        })
    }
}

/// Runs `work` in a child, and cancels it `grace` after `signal` gets a value or closes. Returns its
/// result unless it was cancelled. Parks.
pub fn until_closed<T>(
    signal: &Receiver<()>,
    grace: Duration,
    work: impl FnOnce() -> T,
) -> io::Result<Option<T>> {
    let (working, ended) = sync::channel::<()>(1);
    plainsail::scope(|scope| {
        let child = scope.spawn_local(move || (work(), working).0)?;
        let is_done = select! {
            recv(ended) -> _ => true,
            recv(signal) -> _ => select! { recv(ended) -> _ => true, after(grace) => false } == Ok(true),
        };
        if is_done != Ok(true) {
            child.cancel();
        }
        Ok(if is_done? { Some(child.join()?) } else { None })
    })
}
