//! Starting the brokers: `plainsail-queue`, which is built first, and RabbitMQ.

use std::ffi::OsString;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::Args;
use tempfile::TempDir;

use crate::process::Server;

const WORKSPACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// It installs and runs RabbitMQ.
pub const RABBITMQ_SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/rabbitmq.sh");

/// Which binary to measure, and on which disk.
#[derive(Args, Clone, Debug)]
pub struct Setup {
    /// A folder on the disk to measure, for temporary data [default: target]
    #[arg(long, global = true)]
    data: Option<PathBuf>,
    /// A plainsail-queue binary to use instead of building one
    #[arg(long, global = true)]
    broker: Option<PathBuf>,
}

impl Setup {
    /// The binary, built first unless one was given.
    pub fn binary(&self) -> Result<PathBuf> {
        self.broker.clone().map_or_else(build, Ok)
    }

    /// The flags that give another program this setup.
    pub fn arguments(&self) -> Vec<OsString> {
        let flags = [("--data", &self.data), ("--broker", &self.broker)].into_iter();
        flags
            .filter_map(|(flag, path)| Some([flag.into(), path.clone()?.into()]))
            .flatten()
            .collect()
    }

    /// Not in the system's temporary folder: that is often in memory, where a sync is free.
    pub fn scratch_folder(&self) -> Result<TempDir> {
        let parent = self.data.clone().unwrap_or_else(|| Path::new(WORKSPACE).join("target"));
        fs::create_dir_all(&parent)?;
        Ok(tempfile::tempdir_in(parent.canonicalize()?)?)
    }
}

fn build() -> Result<PathBuf> {
    let built = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
        .args(["build", "--release", "-p", "plainsail-queue", "--bin", "plainsail-queue"])
        .arg("--message-format=json-render-diagnostics")
        .current_dir(WORKSPACE)
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(built.status.success(), "plainsail-queue did not build");
    serde_json::Deserializer::from_slice(&built.stdout)
        .into_iter::<serde_json::Value>()
        .find_map(|message| message.ok()?["executable"].as_str().map(PathBuf::from))
        .context("cargo named no executable")
}

/// Starts the broker with its default settings on free ports, and returns its AMQP address.
pub fn start(binary: &Path, data: &Path) -> Result<(Server, SocketAddr)> {
    start_with(binary, data, None)
}

/// A certificate and its key, in PEM files.
#[derive(Clone, Debug)]
pub struct Identity {
    /// For `localhost`, and signed by itself.
    pub certificate: PathBuf,
    key: PathBuf,
}

impl Identity {
    /// Writes a new one into `folder`.
    pub fn create(folder: &Path) -> Result<Identity> {
        let made = rcgen::generate_simple_self_signed(["localhost".into()])?;
        let [certificate, key] = ["certificate.pem", "key.pem"].map(|name| folder.join(name));
        fs::write(&certificate, made.cert.pem())?;
        fs::write(&key, made.signing_key.serialize_pem())?;
        Ok(Identity { certificate, key })
    }
}

/// Like [`start`]. With an identity, it speaks TLS.
pub fn start_with(
    binary: &Path,
    data: &Path,
    tls: Option<&Identity>,
) -> Result<(Server, SocketAddr)> {
    let mut command = Command::new(binary);
    command.arg("serve").arg("--data").arg(data).env_remove("RUST_LOG");
    for listener in ["--amqp", "--http", "--tcp"] {
        command.args([listener, "127.0.0.1:0"]);
    }
    if let Some(Identity { certificate, key }) = tls {
        command.arg("--tls-certificate").arg(certificate).arg("--tls-key").arg(key);
    }
    let mut server = Server::start(&mut command)?;
    let address = server.wait_for_address("AMQP listening on ")?;
    Ok((server, address))
}

/// Starts a throwaway RabbitMQ, installing it if need be, and returns its AMQP address.
pub fn start_rabbitmq(data: &Path) -> Result<(Server, SocketAddr)> {
    start_rabbitmq_with(data, None)
}

/// Like [`start_rabbitmq`]. With an identity, the address speaks TLS.
pub fn start_rabbitmq_with(data: &Path, tls: Option<&Identity>) -> Result<(Server, SocketAddr)> {
    let installed = Command::new(RABBITMQ_SCRIPT).arg("install").status()?;
    ensure!(installed.success(), "RabbitMQ could not be installed");
    // All are held at once, so that they differ.
    let bind = || TcpListener::bind("127.0.0.1:0");
    let addresses = [bind()?, bind()?, bind()?, bind()?].map(|listener| listener.local_addr());
    let addresses = addresses.into_iter().collect::<Result<Vec<_>, _>>()?;
    let ports = addresses[..3].iter().map(|address| address.port().to_string());
    let (mut command, mut address) = (Command::new(RABBITMQ_SCRIPT), addresses[0]);
    command.arg("serve").arg(data).args(ports);
    if let Some(Identity { certificate, key }) = tls {
        address = addresses[3];
        let settings = format!(
            "listeners.ssl.default = {address}\nssl_options.certfile = {}\nssl_options.keyfile = {}\n",
            certificate.display(),
            key.display()
        );
        let folder = data.join("conf.d");
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("tls.conf"), settings)?;
        command.env("RABBITMQ_CONFIG_FILES", folder);
    }
    let mut server = Server::start(&mut command)?;
    server.wait_for_port(address)?;
    Ok((server, address))
}
