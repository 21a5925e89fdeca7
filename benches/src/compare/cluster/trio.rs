//! Three nodes of either broker on this machine. A node that ends is started again.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use plainsail::http::Method;
use plainsail::time;
use plainsail_benches::amqp::{QueueType, as_client, connect};
use plainsail_benches::process::Server;
use plainsail_queue_client::Client;
use rustix::process::Pid;

use crate::brokers::Target;

const RABBITMQ_SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/rabbitmq-cluster.sh");
const PLAINSAIL_PORT: u16 = 5860;
const RABBITMQ_PORT: u16 = 5760;
const HTTP_OFFSET: u16 = 10_000;
const PATIENCE: Duration = Duration::from_secs(120);
/// Its leader is the one that is measured.
pub const QUEUE: &str = "failover";

pub struct Trio {
    pub name: &'static str,
    /// Each node's AMQP port, and the number that is in its name.
    ports: [(u16, u16); 3],
    supervisor: Server,
}

pub struct Leader {
    pub pid: Pid,
    pub itself: Target,
    pub follower: Target,
}

impl Trio {
    pub fn plainsail(binary: &Path, data: &Path) -> Result<Trio> {
        let mut command = Command::new(binary);
        command.args(["cluster", "trial", "--port", &PLAINSAIL_PORT.to_string(), "--data"]);
        let supervisor = Server::start(command.arg(data).env_remove("RUST_LOG"))?;
        let ports = [0, 10, 20].map(|step| (PLAINSAIL_PORT + step, PLAINSAIL_PORT + step + 8));
        Ok(Trio { name: "Plainsail", ports, supervisor })
    }

    pub fn rabbitmq(data: &Path) -> Result<Trio> {
        let mut command = Command::new(RABBITMQ_SCRIPT);
        command.arg(RABBITMQ_PORT.to_string()).env("STATE", data).env("RESTART_AFTER", "3");
        let ports = [0, 1, 2].map(|step| (RABBITMQ_PORT + step, RABBITMQ_PORT + step));
        Ok(Trio { name: "RabbitMQ quorum", ports, supervisor: Server::start(&mut command)? })
    }

    /// Waits until all three nodes have the queue.
    pub fn leader(&self) -> Result<Leader> {
        let (ports, give_up_at) = (self.ports, std::time::Instant::now() + PATIENCE);
        let found = as_client(move || {
            loop {
                match find_leader(ports) {
                    Err(_) if time::now() < give_up_at => time::sleep(Duration::from_millis(250))?,
                    found => return found,
                }
            }
        });
        let (index, pid) = found.with_context(|| self.supervisor.output())?;
        let target = |index: usize| {
            let address = address(self.ports[index % 3].0);
            Target::plain(self.name, self.supervisor.pid(), address, QueueType::Quorum)
        };
        Ok(Leader { pid, itself: target(index), follower: target(index + 1) })
    }

    /// Plainsail's, which grows with each election.
    pub fn term(&self) -> Result<u64> {
        let port = self.ports[0].0;
        as_client(move || get(port, "cluster")?["term"].as_u64().context("there is no term"))
    }
}

fn address(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

fn get(amqp_port: u16, path: &str) -> Result<serde_json::Value> {
    let client = Client::new(&format!("http://{}", address(amqp_port + HTTP_OFFSET)))?;
    Ok(time::timeout(Duration::from_secs(5), || client.manage(Method::GET, path, b""))?)
}

fn find_leader(ports: [(u16, u16); 3]) -> Result<(usize, Pid)> {
    for (port, _) in ports {
        let nodes = get(port, "nodes")?;
        let running = nodes.as_array().into_iter().flatten().filter(|it| it["running"] == true);
        ensure!(running.count() == 3, "a node is missing: {nodes}");
    }
    let (_connection, channel) = connect(address(ports[0].0))?;
    channel.declare_queue_with(QUEUE, QueueType::Quorum.options())?;
    let queue = get(ports[0].0, &format!("queues/%2F/{QUEUE}"))?;
    ensure!(queue["online"].as_array().is_some_and(|it| it.len() == 3), "a member is missing");
    let name = queue["leader"].as_str().context("the queue has no leader")?;
    let index = ports.iter().position(|(_, number)| name.contains(&number.to_string()));
    let node = get(ports[0].0, &format!("nodes/{name}"))?;
    let pid = node["os_pid"].as_str().and_then(|pid| Pid::from_raw(pid.parse().ok()?));
    index.zip(pid).context("the leader is unknown")
}
