//! The embedded back end of a running server, read through its HTTP API for a backup.

use std::time::Duration;

use plainsail::http::types::Request;
use plainsail::http::{self, Client, ClientBody, header};

use super::{Backend, Batch, Entry, Key, Keys};
use crate::error::{Error, Result};

pub const PARTITIONS_PATH: &str = "/v1/backup/partitions";
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Served {
    client: Client,
    url: String,
    key: Option<String>,
}

/// Each entry is its key, its value's length in 4 bytes, and its value.
pub fn encode_entries(entries: Vec<Entry>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (key, value) in entries {
        bytes.extend(key.to_be_bytes());
        bytes.extend((value.len() as u32).to_be_bytes());
        bytes.extend(value);
    }
    bytes
}

fn decode_entries(mut bytes: &[u8]) -> Option<Vec<Entry>> {
    let mut entries = Vec::new();
    while !bytes.is_empty() {
        let (key, rest) = bytes.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (value, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        entries.push((Key::from_be_bytes(*key), value.to_vec()));
        bytes = rest;
    }
    Some(entries)
}

impl Served {
    /// `url` has a scheme and no path.
    pub fn new(url: String, key: Option<String>) -> Served {
        Served { client: Client::new().timeout(PATIENCE), url, key }
    }

    fn get(&self, suffix: &str) -> Result<Vec<u8>> {
        let mut request = Request::get(format!("{}{PARTITIONS_PATH}{suffix}", self.url));
        if let Some(key) = &self.key {
            request = request.header(header::AUTHORIZATION, format!("Bearer {}", key.trim()));
        }
        let request = request.body(ClientBody::Bytes(&[]));
        let request = request.map_err(|_| Error::Backend("--url or --key is malformed".into()))?;
        let unreachable = |error| Error::unreachable(format!("cannot call {}: {error}", self.url));
        let (head, mut body) = self.client.send(request).map_err(unreachable)?.into_parts();
        let body = body.bytes().map_err(unreachable)?;
        match head.status.is_success() {
            true => Ok(body),
            false => Err(Error::Backend(http::Error::from_reply(head.status, &body).to_string())),
        }
    }

    fn entries(
        &self,
        partition: &str,
        keys: Keys,
        limit: usize,
        values: bool,
    ) -> Result<Vec<Entry>> {
        let (first, last) = keys.into_inner();
        let query = format!("/{partition}?first={first}&last={last}&limit={limit}&values={values}");
        decode_entries(&self.get(&query)?).ok_or_else(|| self.malformed())
    }

    fn malformed(&self) -> Error {
        Error::Backend(format!("{} does not answer as an object store does", self.url))
    }
}

fn read_only<T>() -> Result<T> {
    Err(Error::Backend("a running server can only be copied from".into()))
}

impl Backend for Served {
    fn scan(&self, partition: &str, keys: Keys, limit: usize) -> Result<Vec<Entry>> {
        self.entries(partition, keys, limit, true)
    }

    fn keys(&self, partition: &str, keys: Keys, limit: usize) -> Result<Vec<Key>> {
        Ok(self.entries(partition, keys, limit, false)?.into_iter().map(|(key, _)| key).collect())
    }

    fn pick(&self, partition: &str, keys: &[Key]) -> Result<Vec<Entry>> {
        let entries = keys.iter().map(|&key| Ok(self.scan(partition, key..=key, 1)?.pop()));
        entries.filter_map(Result::transpose).collect()
    }

    fn partitions(&self) -> Result<Vec<String>> {
        let names: Vec<String> =
            serde_json::from_slice(&self.get("")?).map_err(|_| self.malformed())?;
        // They become names of folders, and parts of URLs.
        let is_plain =
            |name: &String| name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-');
        if names.iter().all(is_plain) { Ok(names) } else { Err(self.malformed()) }
    }

    fn insert(&self, _: &str, _: Batch) -> Result<bool> {
        read_only()
    }

    fn replace(&self, _: &str, _: Entry, _: Option<Vec<u8>>) -> Result<bool> {
        read_only()
    }

    fn remove(&self, _: &str, _: Keys) -> Result<()> {
        read_only()
    }

    fn drop_partition(&self, _: &str) -> Result<()> {
        read_only()
    }
}
