//! Replication: three or five nodes that keep one log. `docs/cluster.md` describes it.
//!
//! Only the leader runs a broker. This module knows neither that nor the clients' protocols; it gives a
//! [`Host`] a store for each reign, and tells it the way to the leader.
//!
//! | Part | Job |
//! |---|---|
//! | `member` | A node's life, which runs the next five |
//! | `forming`, `catch_up` | Founding, joining, and copying files |
//! | `reign` | Leading, and handing over |
//! | `membership`, `upkeep` | Changes of members; purging, free space and checks |
//! | `routes`, `status` | Where clients go, and what operators see |
//! | `gossip`, `peers` | What each node says of itself |
//! | `raft` | openraft, over [`store::replica`](crate::store::replica) |
//! | `port`, `wire`, `secret` | Connections between nodes |

mod catch_up;
mod forming;
mod gossip;
mod member;
mod membership;
mod peers;
mod port;
mod raft;
mod reign;
mod routes;
pub mod secret;
mod settings;
mod status;
mod upkeep;
mod wire;

use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;
use plainsail::server::{Connection, Endpoint, Limits, Server};
use plainsail::sync::{self, Receiver, RecvError, Sender};
use plainsail::time;
use plainsail::tls::Acceptor;

pub use membership::Refusal;
pub use routes::{Expiry, Way, until_closed};
pub use settings::Settings;
pub use status::{Role, Status};
pub use wire::Wire;

use self::peers::{Peers, Progress, Report, Stage, Standing};
use self::raft::Consensus;
use self::routes::{Route, Routes};
use self::settings::Timing;
use self::wire::Dialer;
use crate::store::Store;
use crate::store::replica::{NodeFolder, Replica, Term};

/// What serves clients on a node. Both calls park.
pub trait Host: Send + Sync {
    /// Runs a broker until the store fails, or stops it cleanly once `resignation` closes. It calls
    /// `admit` when it is ready for clients.
    fn reign(&self, store: Store, admit: &dyn Fn(), resignation: &Receiver<()>) -> Result<()>;

    /// Serves a client of another node.
    fn serve_relayed(&self, connection: &mut Connection, expiry: &Expiry) -> io::Result<()>;
}

/// Hears what a node does, so that a simulation can judge it. Its calls must not park.
pub trait Witness: Send + Sync {
    /// The node is about to serve clients as the leader of `term`.
    fn reigns(&self, term: Term);

    /// It has applied the entry at `index`.
    fn applied(&self, index: u64, replica: &Replica);
}

#[derive(Clone)]
enum Life {
    Opening,
    Free { has_data: bool },
    Member(Arc<Consensus>),
}

#[derive(Clone)]
struct State {
    life: Life,
    reign: Option<Term>,
    copying: Option<Progress>,
    /// When this process founded the cluster.
    founded: Option<Instant>,
    /// It closes when peers should hear of a change without delay.
    news: (Sender<()>, Receiver<()>),
}

/// One node of a cluster. Calls park only where they say so.
pub struct Node {
    settings: Settings,
    folder: NodeFolder,
    dialer: Dialer,
    acceptor: Option<Acceptor>,
    started: Instant,
    state: Mutex<State>,
    peers: Peers,
    routes: Routes,
    /// Held by whoever changes the members.
    membership_turn: sync::Mutex<()>,
    /// Asks the reign to end.
    resignations: (Sender<()>, Receiver<()>),
    /// Dropped when [`run`](Node::run) ends, which closes `stopped`.
    running: Mutex<Option<Sender<()>>>,
    stopped: Receiver<()>,
}

impl Node {
    /// Reads the secret, and refuses a folder that is another node's. Parks.
    pub fn open(settings: Settings, folder: NodeFolder) -> Result<Arc<Node>> {
        let (acceptor, connector) =
            settings.secret.as_deref().map(secret::load).transpose()?.unzip();
        let (reign, copying, founded) = Default::default();
        let (running, stopped) = sync::channel(1);
        let node = Node {
            dialer: Dialer::new(&settings.address, connector, settings.timing),
            peers: Peers::new(settings.timing),
            settings,
            folder,
            acceptor,
            started: time::now(),
            state: State { life: Life::Opening, reign, copying, founded, news: sync::channel(1) }
                .into(),
            routes: Routes::new(),
            membership_turn: sync::Mutex::new(()),
            resignations: sync::channel(1),
            running: Some(running).into(),
            stopped,
        };
        member::check_folder(&node).map(|()| Arc::new(node))
    }

    /// Binds the port for peers. Relayed clients are served there, under `limits`. Parks.
    pub fn listen(self: &Arc<Node>, host: Arc<dyn Host>, limits: Limits) -> Result<Server> {
        // Whoever has the secret is let in, and each node has judged and counted its own clients.
        let each = limits.max_connections.max(Limits::default().max_connections);
        let mut server = Server::new(Limits {
            allow: vec![],
            deny: vec![],
            max_connections: each.saturating_mul(self.settings.listed.len()),
            // For the broker's goodbye to reach relayed clients.
            drain_timeout: Duration::from_millis(20),
            ..limits
        });
        let address = &self.settings.listen;
        let endpoint =
            self.acceptor.clone().map_or(address.into(), |it| Endpoint::tls(address, it));
        let node = self.clone();
        let serve = move |connection: &mut _| port::serve(&node, &*host, connection);
        let bound = server.listen_as("cluster", endpoint.coroutines(4), serve);
        bound.context("choose another address with --node or --cluster-listen").map(|_| server)
    }

    /// Parks until `stop` closes and another node has taken over, or until this one cannot go on.
    pub fn run(self: &Arc<Node>, host: &dyn Host, stop: &Receiver<()>) -> Result<()> {
        let duties: [(_, &dyn Fn() -> Result<()>); 4] = [
            ("member", &|| member::live(self, host, stop)),
            ("gossip", &|| Ok(gossip::call_everyone(self)?)),
            ("routes", &|| Ok(routes::keep_up_to_date(self)?)),
            ("secret", &|| {
                upkeep::check_secret(self).and_then(|()| Ok(time::sleep(Duration::MAX)?))
            }),
        ];
        let (outcomes, first) = sync::channel(duties.len());
        let outcome = plainsail::scope(|scope| {
            for (name, duty) in duties {
                let outcomes = outcomes.clone();
                scope
                    .spawn_local_named(name, move || drop(outcomes.try_send(guard(name, duty))))?;
            }
            let outcome = first.recv();
            scope.cancel();
            outcome?
        });
        self.routes.set(Route::Nowhere);
        self.running.lock().take();
        outcome
    }

    /// Calls `visit` with each stored definition that this node knows of.
    pub fn each_definition(&self, visit: impl FnMut(&bytes::Bytes)) {
        if let Some(consensus) = self.consensus() {
            consensus.replica().read_definitions(|all| all.values().for_each(visit));
        }
    }

    fn timing(&self) -> Timing {
        self.settings.timing
    }

    fn consensus(&self) -> Option<Arc<Consensus>> {
        if let Life::Member(it) = &self.state.lock().life { Some(it.clone()) } else { None }
    }

    fn reign(&self) -> Option<Term> {
        self.state.lock().reign
    }

    fn founded(&self) -> Option<Instant> {
        self.state.lock().founded
    }

    fn note_founding(&self) {
        self.state.lock().founded = Some(time::now());
    }

    fn set_copying(&self, progress: Option<Progress>) {
        self.state.lock().copying = progress;
    }

    fn set_life(&self, life: Life) {
        self.announce(|state| {
            state.copying.take_if(|_| matches!(life, Life::Member(_)));
            state.life = life;
        });
    }

    fn set_reign(&self, reign: Option<Term>) {
        self.announce(|state| state.reign = reign);
        while self.resignations.1.try_recv().is_ok() {}
    }

    fn announce(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        state.news = sync::channel(1);
        drop(state);
        routes::update(self);
    }

    /// Parks until there is something that peers should hear of.
    fn await_news(&self) -> Result<(), RecvError> {
        let news = self.state.lock().news.1.clone();
        news.recv()
    }

    fn report(&self) -> Report {
        let State { life, reign, copying, .. } = self.state.lock().clone();
        let stage = match life {
            Life::Opening => Stage::Opening,
            Life::Free { has_data } => Stage::Free { has_data },
            Life::Member(consensus) => {
                let (replica, own) = (consensus.replica(), consensus.identity());
                let has_lease = consensus.lease().is_some_and(|until| time::now() < until);
                let term = consensus.own_term().filter(|_| has_lease);
                Stage::Member(Standing {
                    cluster: own.cluster,
                    node: own.node,
                    was_voter: replica.was_voter(),
                    vote: replica.vote(),
                    applied: replica.applied().id.index,
                    last: replica.last_id(),
                    free_bytes: replica.free_bytes(),
                    is_damaged: replica.is_damaged(),
                    has_majority: term.is_some(),
                    reign: (reign.is_some() && reign == term).then(|| consensus.members()),
                })
            }
        };
        Report {
            address: self.settings.address.clone(),
            listed: self.settings.listed.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            uptime: time::now() - self.started,
            wall_clock: time::wall_clock(),
            resident_bytes: plainsail::process::resident_bytes(),
            stage,
            copying,
        }
    }
}

/// A duty that panics ends the node, which must not go on without it.
fn guard<T>(name: &str, duty: &dyn Fn() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(duty))
        .unwrap_or_else(|_| Err(anyhow!("the {name} duty panicked")))
}
