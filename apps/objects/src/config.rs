//! The server's settings, and the JSON file that they come from.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use plainsail::config::{Live, Loader};
use plainsail::server::Limits;
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use crate::clock::HOUR_SECONDS;
use crate::id::GROUPS;

/// The data folder, unless another is given.
pub const DATA_DEFAULT: &str = "./plainsail-objects-data";
/// In an access key's `groups`, this stands for all of them.
pub(crate) const ALL_GROUPS: &str = "*";
const ALIVE_DAYS_MAX: u64 = 36_500;
const NAME_BYTES_MAX: usize = 64;
const KEY_BYTES_MIN: usize = 16;

/// Every key is optional. `groups`, `access_keys` and `grace_seconds` follow the file; the others are
/// read at the start.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The data folder.
    pub data: PathBuf,
    /// Where it listens.
    pub http: String,
    /// With this it speaks HTTPS.
    pub tls: Option<Tls>,
    /// Where objects are kept.
    pub backend: BackendChoice,
    /// The groups that take new objects.
    pub groups: Vec<Group>,
    /// Without any, it serves loopback only.
    #[serde(deserialize_with = "access_keys")]
    pub access_keys: Vec<AccessKey>,
    /// The largest object.
    pub max_object_bytes: u64,
    /// How many large uploads, large downloads and batches may be in progress.
    pub max_transfers: usize,
    /// The most that waits for an unreachable back end.
    pub spool_bytes: u64,
    /// How long the server has to see a partition expired before it drops it.
    pub grace_seconds: u64,
    /// The listener's limits. `max_object_bytes` takes the place of `max_body_bytes`.
    pub limits: Limits,
}

/// Objects that share a lifetime and access keys.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Group {
    /// What clients call it.
    pub name: String,
    /// What its objects' ids carry.
    pub id: u16,
    /// The lifetime of new objects; 0 is for ever.
    #[serde(default)]
    pub alive_days: u32,
    /// Whether its objects can be locked.
    #[serde(default)]
    pub lockable: bool,
}

/// A secret, and what its bearer may do.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AccessKey {
    /// In plain text, so keep the file private.
    pub key: String,
    /// Names of groups, or `*`. A group that has been removed can still be named.
    pub groups: Vec<String>,
    /// It cannot put, lock, unlock or delete.
    #[serde(default)]
    pub read_only: bool,
}

/// The server's identity. Renewed files are used within a second.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// The certificate chain, in PEM.
    pub certificate: PathBuf,
    /// Its private key, in PEM.
    pub key: PathBuf,
}

/// `embedded`, or a `mongodb://` URL.
#[derive(Clone, Deserialize)]
#[serde(try_from = "Value")]
pub enum BackendChoice {
    /// In the data folder.
    Embedded,
    /// The URL may hold a password.
    Mongo(String),
}

impl TryFrom<Value> for BackendChoice {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value.as_str() {
            Some("embedded") => Ok(BackendChoice::Embedded),
            Some(url) if url.starts_with("mongodb://") => Ok(BackendChoice::Mongo(url.into())),
            _ => Err("expected \"embedded\" or a URL that starts with mongodb://"),
        }
    }
}

/// Serde's own errors would quote a key that is in the wrong place.
fn access_keys<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<AccessKey>, D::Error> {
    let form = r#"{"key": "...", "groups": ["..."], "read_only": false}"#;
    let Value::Array(entries) = Value::deserialize(input)? else {
        return Err(de::Error::custom(format!("expected a list of {form}")));
    };
    let parse = |(index, entry)| {
        let malformed = |_| de::Error::custom(format!("entry {index} is not of the form {form}"));
        serde_json::from_value(entry).map_err(malformed)
    };
    entries.into_iter().enumerate().map(parse).collect()
}

impl Default for Config {
    fn default() -> Self {
        Config {
            data: DATA_DEFAULT.into(),
            http: "127.0.0.1:9400".into(),
            tls: None,
            backend: BackendChoice::Embedded,
            groups: vec![Group { name: "default".into(), id: 0, alive_days: 0, lockable: true }],
            access_keys: Vec::new(),
            max_object_bytes: 256 << 20,
            max_transfers: 512,
            spool_bytes: 1 << 30,
            grace_seconds: 6 * HOUR_SECONDS,
            limits: Limits::default(),
        }
    }
}

impl Config {
    /// Reads `file` and follows it, with `flags` on top. A version that fails the checks is refused.
    /// Parks.
    pub fn watch(
        file: Option<&Path>,
        flags: &[(&str, Option<String>)],
    ) -> io::Result<Live<Config>> {
        let given = flags.iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
        let loader = file.into_iter().fold(Loader::new(), Loader::file);
        given
            .fold(loader, |loader, (key, value)| loader.set(key, value))
            .watch_validated(Config::check)
    }

    pub(crate) fn group_named(&self, name: &str) -> Option<&Group> {
        self.groups.iter().find(|group| group.name == name)
    }

    pub(crate) fn group_numbered(&self, id: u16) -> Option<&Group> {
        self.groups.iter().find(|group| group.id == id)
    }

    fn check(&self) -> Result<(), String> {
        within("max_object_bytes", self.max_object_bytes, 1, 1 << 40)?;
        within("max_transfers", self.max_transfers as u64, 1, 1 << 20)?;
        within("spool_bytes", self.spool_bytes, 0, 1 << 40)?;
        within("grace_seconds", self.grace_seconds, 60, 1 << 32)?;
        if self.limits.max_body_bytes != Limits::default().max_body_bytes {
            return Err("limits.max_body_bytes has no effect; set max_object_bytes".into());
        }
        let (mut names, mut ids) = (BTreeSet::new(), BTreeSet::new());
        for Group { name, id, alive_days, .. } in &self.groups {
            if !is_name(name) {
                return Err(format!(
                    "a group is named {name:?}; use up to {NAME_BYTES_MAX} ASCII letters, digits, \
                     '-', '_' and '.', and do not start with '.'"
                ));
            }
            within(&format!("the id of group {name:?}"), (*id).into(), 0, u64::from(GROUPS) - 1)?;
            within(
                &format!("alive_days of group {name:?}"),
                (*alive_days).into(),
                0,
                ALIVE_DAYS_MAX,
            )?;
            if !names.insert(name) {
                return Err(format!("two groups are named {name:?}"));
            }
            if !ids.insert(id) {
                return Err(format!("two groups have the id {id}"));
            }
        }
        let mut keys = BTreeSet::new();
        for (index, AccessKey { key, groups, .. }) in self.access_keys.iter().enumerate() {
            let problem = if key.len() < KEY_BYTES_MIN
                || !key.bytes().all(|it| it.is_ascii_graphic())
            {
                format!("needs a key of {KEY_BYTES_MIN} or more ASCII characters, without spaces")
            } else if !keys.insert(key) {
                "repeats an earlier key".into()
            } else if groups.is_empty() || !groups.iter().all(|it| it == ALL_GROUPS || is_name(it))
            {
                format!("has to list the names of its groups, or {ALL_GROUPS:?}")
            } else {
                continue;
            };
            return Err(format!("entry {index} of access_keys {problem}"));
        }
        Ok(())
    }
}

fn is_name(text: &str) -> bool {
    (1..=NAME_BYTES_MAX).contains(&text.len())
        && !text.starts_with('.')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

fn within(what: &str, value: u64, least: u64, most: u64) -> Result<(), String> {
    match (least..=most).contains(&value) {
        true => Ok(()),
        false => Err(format!("{what} is {value}; it has to be from {least} to {most}")),
    }
}
