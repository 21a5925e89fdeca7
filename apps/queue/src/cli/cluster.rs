//! The commands for a cluster.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use plainsail::http::Method;
use plainsail::time;
use plainsail_queue::client::{Client, Error};
use plainsail_queue::config::{Config, DATA_DEFAULT};
use plainsail_queue::store::replica::{Contents, NodeFolder};
use serde_json::Value;

use super::remote::{Nothing, With};
use super::{listing, output, trial};

/// For a leader to hand over before it is removed.
const REMOVAL_PATIENCE: Duration = Duration::from_secs(20);

#[derive(clap::Subcommand)]
pub enum Cluster {
    /// Print a new secret for the nodes to share
    Secret,
    /// Run a cluster on this machine, to try it out
    Trial(trial::Trial),
    /// Show the nodes as one of them sees them; this needs no leader
    Status(With<Nothing>),
    /// Take a node out of the cluster for good
    Remove(With<Remove>),
    /// Set a stopped node's data aside, so that it joins anew at its next start
    Rejoin(Folder),
    /// After the loss of a majority, free a stopped survivor's data to found a new cluster
    Recover(Folder),
}

#[derive(clap::Args)]
pub struct Remove {
    /// Its address, as in its --node
    node: String,
}

#[derive(clap::Args)]
pub struct Folder {
    /// The node's data folder
    #[arg(long, value_name = "DIR", env = "PLAINSAIL_QUEUE_DATA", default_value = DATA_DEFAULT)]
    data: PathBuf,
}

impl Cluster {
    /// Parks until the command is done.
    pub fn run(self) -> Result<()> {
        match self {
            Cluster::Secret => Ok(output::listing(&[plainsail_queue::generate_cluster_secret()])?),
            Cluster::Trial(trial) => trial.run(),
            Cluster::Status(with) => with.run(|_, client, json| status(client, json)),
            Cluster::Remove(with) => with.run(|Remove { node }, client, _| remove(client, &node)),
            Cluster::Rejoin(Folder { data }) => rejoin(&data),
            Cluster::Recover(Folder { data }) => recover(&data),
        }
    }
}

fn status(client: &Client, json: bool) -> Result<()> {
    let status = match client.manage(Method::GET, "cluster", b"") {
        Err(error) if error.code() == Some("Object Not Found") => {
            bail!("that is a single server, and in no cluster")
        }
        status => status?,
    };
    if json {
        return Ok(output::listing(&[output::json(&status)])?);
    }
    let text = |value: &Value| match value {
        Value::Null => "-".into(),
        Value::Bool(flag) => if *flag { "yes" } else { "no" }.into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let list = |name: &str| status[name].as_array().into_iter().flatten();
    let fields = ["node", "role", "reachable", "lag", "version"];
    let rows = list("nodes").map(|node| fields.map(|field| text(&node[field])));
    let mut lines = listing::table(["NODE", "ROLE", "REACHABLE", "LAG", "VERSION"], rows);
    lines.extend(list("alarms").map(|alarm| format!("alarm: {}", output::escaped(text(alarm)))));
    Ok(output::listing(&lines)?)
}

fn remove(client: &Client, node: &str) -> Result<()> {
    let path = format!("cluster/nodes/{}", utf8_percent_encode(node, NON_ALPHANUMERIC));
    let (give_up_at, mut may_be_done) = (time::now() + REMOVAL_PATIENCE, false);
    loop {
        match client.manage(Method::DELETE, &path, b"") {
            Ok(_) => break,
            Err(error) if may_be_done && error.code() == Some("Object Not Found") => break,
            // It is also what a 503 comes as.
            Err(Error::Io(error))
                if (may_be_done || error.kind() != io::ErrorKind::ConnectionRefused)
                    && time::now() < give_up_at =>
            {
                may_be_done = true;
                time::sleep(Duration::from_millis(300))?;
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(output::listing(&[format!("{} has been removed", output::escaped(node))])?)
}

fn lock(data: &Path) -> Result<NodeFolder> {
    ensure!(plainsail::fs::exists(data.join("lock"))?, "{data:?} is not a data folder");
    Ok(NodeFolder::lock(data, Config::default().store_settings())?)
}

fn rejoin(data: &Path) -> Result<()> {
    let folder = lock(data)?;
    // A folder that is too damaged to tell is a node's, as only that has a file to fail on.
    ensure!(
        !matches!(folder.contents(), Ok(Contents::Unreplicated)),
        "{data:?} is the folder of a single server, and no other node has its data"
    );
    let aside = folder.set_aside().context("cannot set the data aside")?;
    Ok(output::listing(&[
        format!(
            "the data is now in {aside:?}; delete that once you have seen the cluster to have it"
        ),
        "start the node as before, and it copies everything from the others".into(),
    ])?)
}

fn recover(data: &Path) -> Result<()> {
    let folder = lock(data)?;
    ensure!(matches!(folder.contents()?, Contents::Node(_)), "{data:?} belongs to no cluster");
    folder.leave_cluster()?;
    output::note("messages that were confirmed while this node was behind or down are missing");
    Ok(output::listing(&[
        format!("{data:?} is now the folder of a single server"),
        "to make a new cluster of it, start it as before, and the other nodes with empty folders"
            .into(),
        "no other node of the old cluster may run again with its old folder".into(),
    ])?)
}
