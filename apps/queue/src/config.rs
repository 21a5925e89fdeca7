//! The server's settings, and the JSON file that they come from.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use plainsail::config::Loader;
use plainsail::server::{AddressRange, Limits};
use serde::{Deserialize, Deserializer, de};

use crate::access::{COSTS, Grant, Tag, check_name};
use crate::model::documents::Role;

/// The data folder, unless another is given.
pub const DATA_DEFAULT: &str = "./plainsail-data";
const MESSAGE_BYTES_CEILING: usize = 512 << 20;

/// Every key is optional. `docs/queue.md` describes them.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The data folder.
    pub data: PathBuf,
    /// Where AMQP listens.
    pub amqp: String,
    /// Where the JSON API listens for HTTP.
    pub http: String,
    /// Where it listens for framed TCP.
    pub tcp: String,
    /// Where metrics are served under RabbitMQ's names, with no login and no TLS.
    pub prometheus: Option<String>,
    /// The proxies that name their clients by the PROXY protocol.
    pub proxies: Proxies,
    /// A definitions file to import at every start.
    pub definitions: Option<PathBuf>,
    /// With this, all three speak TLS.
    pub tls: Option<Tls>,
    /// Virtual hosts to create. A new data folder gets `/` unless this is given.
    pub vhosts: Option<Vec<String>>,
    /// Users of those. A new data folder gets `guest` unless this is given.
    #[serde(deserialize_with = "users")]
    pub users: Option<Vec<User>>,
    /// bcrypt's cost for new passwords. Each step doubles the work.
    pub password_cost: u8,
    /// How long a delivery may go unacknowledged before its channel is closed; 0 is for ever.
    pub consumer_timeout_ms: u64,
    /// The largest body.
    pub max_message_bytes: usize,
    /// The heartbeat interval that the server proposes; 0 proposes none.
    pub heartbeat_seconds: u16,
    /// The limits of all three listeners together.
    pub limits: Limits,
    /// The size of the log's files.
    pub segment_bytes: u32,
    /// Memory for messages, split among the cache, transient messages and unsynced writes.
    pub memory_bytes: usize,
    /// This node's address for its peers. With it, the server is part of a cluster.
    pub node: Option<String>,
    /// The addresses of all nodes, separated by commas.
    pub cluster: Option<String>,
    /// The file with the secret that the nodes share.
    pub cluster_secret: Option<PathBuf>,
    /// Where the port for peers is bound, if not at `node`.
    pub cluster_listen: Option<String>,
    /// How long a silent leader keeps its place. All other timing in a cluster follows from it.
    pub cluster_timeout_ms: u64,
    /// The rate at which a node that is far behind copies files.
    pub cluster_copy_bytes_per_second: u64,
    /// No key sets it.
    #[serde(skip)]
    pub witness: Option<std::sync::Arc<dyn crate::Witness>>,
}

/// A login.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct User {
    /// `guest` works from loopback only.
    pub name: String,
    /// In plain text, so keep the file private.
    #[serde(default)]
    pub password: Secret,
    /// A file whose one line is the password instead.
    password_file: Option<PathBuf>,
    tags: Option<Vec<String>>,
    /// By vhost.
    permissions: Option<BTreeMap<String, Grant>>,
}

impl User {
    /// Parks.
    fn read_password(&mut self) -> anyhow::Result<()> {
        let Some(path) = &self.password_file else { return Ok(()) };
        ensure!(self.password.0.is_empty(), "give either password or password_file");
        let text = plainsail::fs::read_to_string(path)
            .with_context(|| format!("cannot read the password in {path:?}"))?;
        let line = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
        ensure!(!line.contains(['\r', '\n', '\0']), "{path:?} has to hold one line of UTF-8");
        self.password = Secret(line.into());
        Ok(())
    }

    fn check(&self, vhosts: &[String]) -> anyhow::Result<()> {
        check_name("name", &self.name).map_err(anyhow::Error::msg)?;
        ensure!(
            !self.password.0.is_empty(),
            "its password is empty; give a password or a password_file"
        );
        if let Some(problem) = self.tags.as_deref().and_then(Tag::find_unknown) {
            anyhow::bail!(problem);
        }
        for vhost in self.permissions.iter().flat_map(BTreeMap::keys) {
            ensure!(
                vhosts.contains(vhost),
                "it has permissions in {vhost:?}, which vhosts does not list"
            );
        }
        Ok(())
    }
}

/// For each listener, the addresses from which a connection has to start with a PROXY header.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(missing_docs)]
pub struct Proxies {
    pub amqp: Vec<AddressRange>,
    pub http: Vec<AddressRange>,
    pub tcp: Vec<AddressRange>,
}

/// Kubernetes gives a pod these for each Service, such as one named `plainsail-queue`.
fn is_service_link(name: &OsString, value: &OsString) -> bool {
    let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
    let words: Vec<_> = name.split('_').collect();
    words.windows(2).any(|pair| matches!(pair, ["SERVICE", "HOST" | "PORT"]))
        || words.windows(3).any(|three| matches!(three, ["PORT", _, "TCP" | "UDP" | "SCTP"]))
        || (name.ends_with("_PORT") && value.contains("://"))
}

/// Serde would quote a string such as `"name:password"` in its error.
fn users<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Vec<User>>, D::Error> {
    let value = serde_json::Value::deserialize(input)?;
    let is_list_of_objects = |list: &Vec<serde_json::Value>| list.iter().all(|it| it.is_object());
    if !value.is_null() && !value.as_array().is_some_and(is_list_of_objects) {
        return Err(de::Error::custom(r#"expected a list of {"name": ..., "password": ...}"#));
    }
    serde_path_to_error::deserialize(value).map_err(de::Error::custom)
}

/// A string that no error message repeats.
#[derive(Clone, Default)]
pub struct Secret(pub String);

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Secret, D::Error> {
        match serde_json::Value::deserialize(input)? {
            serde_json::Value::String(text) => Ok(Secret(text)),
            _ => Err(de::Error::custom("expected a string, in quotes")),
        }
    }
}

/// The server's identity. Renewed files are used within a second.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// The certificate chain, in PEM.
    pub certificate: PathBuf,
    /// Its private key, in PEM.
    pub key: PathBuf,
    /// With this, AMQP asks its clients for certificates.
    pub amqp_clients: Option<ClientCertificates>,
    /// Further addresses, for clients that do without TLS.
    #[serde(default)]
    pub plain: Addresses,
}

/// Which certificates of clients are trusted. One that names a user logs in as that user.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClientCertificates {
    /// The certificates that may have signed it, in PEM.
    pub authorities: PathBuf,
    /// Whether a client without one is turned away.
    #[serde(default)]
    pub required: bool,
    /// Which part of it names the user.
    #[serde(default)]
    pub name: CertificateName,
}

/// A name in a client's certificate.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CertificateName {
    /// All of it, such as `CN=billing,O=Acme`.
    #[default]
    Subject,
    /// The subject's `CN`.
    CommonName,
}

/// At most one address for each protocol.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(missing_docs)]
pub struct Addresses {
    pub amqp: Option<String>,
    pub http: Option<String>,
    pub tcp: Option<String>,
}

impl Default for Config {
    fn default() -> Self {
        Config {
            data: DATA_DEFAULT.into(),
            amqp: "127.0.0.1:5672".into(),
            http: "127.0.0.1:15672".into(),
            tcp: "127.0.0.1:15673".into(),
            prometheus: None,
            proxies: Proxies::default(),
            definitions: None,
            tls: None,
            vhosts: None,
            users: None,
            password_cost: 10,
            consumer_timeout_ms: 30 * 60 * 1000,
            max_message_bytes: 128 << 20,
            heartbeat_seconds: 60,
            limits: Limits::default(),
            segment_bytes: 32 << 20,
            memory_bytes: 80 << 20,
            node: None,
            cluster: None,
            cluster_secret: None,
            cluster_listen: None,
            cluster_timeout_ms: 600,
            cluster_copy_bytes_per_second: 100 << 20,
            witness: None,
        }
    }
}

impl Config {
    /// Reads the settings from `file`, then `PLAINSAIL_QUEUE_` variables, then `flags`, and checks them.
    /// Parks.
    pub fn load(file: Option<&Path>, flags: &[(&str, Option<&str>)]) -> anyhow::Result<Config> {
        let variables = std::env::vars_os().filter(|(name, value)| !is_service_link(name, value));
        let mut loader = file
            .into_iter()
            .fold(Loader::new(), Loader::file)
            .variables("PLAINSAIL_QUEUE", variables);
        for (key, value) in flags {
            loader = value.iter().fold(loader, |loader, value| loader.set(key, value));
        }
        let mut config: Config = loader.load()?;
        let source = file.map_or("the settings".into(), |file| format!("the settings in {file:?}"));
        config.complete().with_context(|| format!("cannot use {source}")).map(|()| config)
    }

    /// Reads the secrets that are in files, and checks everything.
    fn complete(&mut self) -> anyhow::Result<()> {
        let within = |key, value: u64, least: u64, most: u64| {
            ensure!(
                (least..=most).contains(&value),
                "{key} is {value}; it has to be from {least} to {most}"
            );
            Ok(())
        };
        within(
            "max_message_bytes",
            self.max_message_bytes as u64,
            1,
            MESSAGE_BYTES_CEILING as u64,
        )?;
        within("segment_bytes", self.segment_bytes.into(), 16 << 10, 1 << 30)?;
        within("memory_bytes", self.memory_bytes as u64, 16 << 10, 1 << 40)?;
        within("cluster_timeout_ms", self.cluster_timeout_ms, 100, 60_000)?;
        within("cluster_copy_bytes_per_second", self.cluster_copy_bytes_per_second, 1024, 1 << 40)?;
        let (least, most) = COSTS.into_inner();
        within("password_cost", self.password_cost.into(), least.into(), most.into())?;
        let (mut names, vhosts) =
            (BTreeSet::new(), self.vhosts.clone().unwrap_or(vec!["/".into()]));
        for user in self.users.iter_mut().flatten() {
            ensure!(names.insert(user.name.clone()), "users lists {:?} twice", user.name);
            let checked = user.read_password().and_then(|()| user.check(&vhosts));
            checked.with_context(|| format!("user {:?}", user.name))?;
        }
        ensure!(self.vhosts != Some(vec![]), "vhosts is empty, so no client could connect");
        vhosts
            .iter()
            .try_for_each(|name| check_name("name of a vhost", name))
            .map_err(anyhow::Error::msg)
    }

    /// The sizes that follow for the store.
    pub fn store_settings(&self) -> crate::store::Settings {
        crate::store::Settings {
            segment_bytes: self.segment_bytes,
            cache_bytes: self.memory_bytes / 5 * 2,
            unsynced_bytes_max: self.memory_bytes / 5,
        }
    }

    pub(crate) fn broker_settings(&self) -> crate::broker::Settings {
        let listed = |user: &User| {
            let role = Role { tags: user.tags.clone(), permissions: user.permissions.clone() };
            (user.name.clone(), (user.password.0.clone(), role))
        };
        crate::broker::Settings {
            accounts: crate::broker::AccountSettings {
                vhosts: self.vhosts.clone(),
                users: self.users.as_ref().map(|users| users.iter().map(listed).collect()),
                definitions: None,
                password_cost: self.password_cost,
            },
            consumer_timeout: (self.consumer_timeout_ms > 0)
                .then(|| crate::model::arguments::timeout(self.consumer_timeout_ms)),
            id_bytes: self.memory_bytes,
            transient_bytes: self.memory_bytes / 5 * 2,
            inbound_bytes: self.memory_bytes * 2,
            reply_bytes: self.memory_bytes,
            gathered_bytes: self.memory_bytes / 2,
            staged_bytes_max: self.max_message_bytes + (128 << 20),
        }
    }
}
