//! What is stored, on every back end alike. `docs/objects.md` describes it; a change here needs a new
//! [`VERSION`].

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::backend::{Key, Keys};
use crate::clock::rfc3339;
use crate::digest::Digest;
use crate::id::Id;

pub const VERSION: u32 = 2;
pub const CHUNK_BYTES: usize = 252 << 10;
/// How many chunks one call to a back end carries, which bounds the memory of a transfer.
pub const BATCH_CHUNKS: usize = 4;
pub const SEAL_BYTES: usize = 4;

pub const CONTROL: &str = "control";
pub const SPOOL: &str = "spool";
pub const DAY_PREFIX: &str = "day-";
pub const LOCKED_PREFIX: &str = "locked-";

const PAYLOAD_BITS: u32 = 120;
const INDEX_BITS: u32 = 24;
const ATTEMPT_BITS: u32 = 32;

pub fn day_partition(group: u16, seconds: u64) -> String {
    format!("{DAY_PREFIX}{}-group-{group}", &rfc3339(seconds)[..10])
}

pub fn home_partition(id: Id) -> String {
    day_partition(id.group(), id.seconds())
}

pub fn locked_partition(id: Id) -> String {
    format!("{LOCKED_PREFIX}{}-group-{}", &rfc3339(id.seconds())[..4], id.group())
}

/// The group whose objects a partition holds. `None` for any other name.
pub fn group_of(partition: &str) -> Option<u16> {
    let dated = partition.strip_prefix(DAY_PREFIX).or(partition.strip_prefix(LOCKED_PREFIX))?;
    dated.split_once("-group-")?.1.parse().ok()
}

/// A key's first byte.
#[derive(Clone, Copy)]
pub enum Kind {
    Object = 1,
    Claim = 2,
    Version = 3,
    Node = 4,
    Horizon = 5,
    Intent = 6,
    Server = 7,
    Identity = 8,
    Member = 9,
    Origin = 10,
}

impl Kind {
    pub fn key(self, payload: u128) -> Key {
        (self as Key) << PAYLOAD_BITS | payload & ((1 << PAYLOAD_BITS) - 1)
    }

    pub fn key_for_text(self, text: &str) -> Key {
        let digest = Sha256::digest(text);
        self.key(u128::from_be_bytes(digest[..16].try_into().expect("a digest has 32 bytes")))
    }

    pub fn keys(self) -> Keys {
        self.key(0)..=self.key(u128::MAX)
    }
}

/// Never 0, which puts a record just before its chunks and lets one scan fetch both.
pub fn new_attempt() -> u32 {
    (plainsail::random::u64() as u32).max(1)
}

/// Each try at writing an object has chunks of its own, so tries never disturb one another.
pub fn chunk_key(id: Id, attempt: u32, index: u64) -> Key {
    let stem = Key::from(id.0) << ATTEMPT_BITS | Key::from(attempt);
    Kind::Object.key(stem << INDEX_BITS | Key::from(index))
}

pub fn record_key(id: Id) -> Key {
    chunk_key(id, 0, 0)
}

pub fn attempt_keys(id: Id, attempt: u32) -> Keys {
    chunk_key(id, attempt, 0)..=chunk_key(id, attempt, (1 << INDEX_BITS) - 1)
}

/// Those of all attempts.
pub fn chunk_keys(id: Id) -> Keys {
    chunk_key(id, 1, 0)..=*object_keys(id).end()
}

pub fn object_keys(id: Id) -> Keys {
    record_key(id)..=*attempt_keys(id, u32::MAX).end()
}

pub fn id_of(key: Key) -> Id {
    Id((key >> (ATTEMPT_BITS + INDEX_BITS)) as u64)
}

/// An object exists from the moment its record does, which is written after its chunks.
///
/// A record of format 1 lacks the last fields, and has to encode to the bytes that it came from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub id: Id,
    /// The group's name and setting at the time, for when the group is no longer configured.
    pub group: String,
    pub lockable: bool,
    /// In seconds since 1970.
    pub created: u64,
    pub expires: Option<u64>,
    /// JSON, as it was sent.
    pub description: Option<String>,
    /// The key of its idempotency key's claim.
    pub claim: Option<Key>,
    pub content: Tally,
    pub attempt: u32,
    /// In a spool, whether the replay is to lock it. Only format 1 says false, for an unlock. In a
    /// shared back end, true means that a lock may still be on its way from a spool.
    pub wants_lock: Option<bool>,
    /// In a spool only: it has been emptied, and the replay is to delete it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub wants_delete: bool,
    /// In a spool only: no write that names its id has been sent to the back end, so no other server
    /// can have locked, unlocked or deleted it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_only_here: bool,
    /// Known unless the put had neither an idempotency key nor a digest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_encoding: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<u64>,
}

/// In a record's place, it says that there is no copy here.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Tombstone {
    pub gone: Absence,
    revision: u64,
}

/// Why a slot holds no copy.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Absence {
    /// A write of it was given up.
    Unwritten,
    Unlocked,
    /// There will never be one again.
    Deleted,
}

impl Tombstone {
    pub fn new(gone: Absence) -> Tombstone {
        Tombstone { gone, revision: plainsail::random::u64() }
    }
}

impl Record {
    pub fn has_expired(&self, now_seconds: u64) -> bool {
        self.expires.is_some_and(|expires| expires <= now_seconds)
    }

    /// Whether the records alone show two different objects. Only digests can show the opposite.
    pub fn contradicts(&self, other: &Record) -> bool {
        (self.content, &self.description) != (other.content, &other.description)
            || self.digest.zip(other.digest).is_some_and(|(own, others)| own != others)
    }

    /// Whether both look like copies of what one request stored. It is for when damage leaves no
    /// digest to go by.
    pub fn is_same_put(&self, other: &Record) -> bool {
        !self.contradicts(other) && (self.created, self.claim) == (other.created, other.claim)
    }

    /// What a retry has to repeat: the content and the description.
    pub fn fingerprint(&self) -> Option<Digest> {
        let hasher = Sha256::new_with_prefix(self.digest?.0);
        Some(hasher.chain_update(self.description.as_deref().unwrap_or_default()).into())
    }

    #[cfg(test)]
    pub fn sample(id: Id) -> Record {
        Record {
            id,
            group: "replays".into(),
            lockable: true,
            created: 0,
            expires: None,
            description: None,
            claim: None,
            content: Tally::default(),
            attempt: 0,
            wants_lock: None,
            wants_delete: false,
            is_only_here: false,
            digest: None,
            content_type: None,
            content_encoding: None,
            revision: None,
        }
    }
}

/// Of a store that began as a copy.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Origin {
    /// That of the source. A store of format 1 has none.
    pub identity: Option<u64>,
    /// Whether a run of the copying has come to its end.
    pub is_finished: bool,
}

/// The size of some chunks, and the CRC-32 of their CRC-32s.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub size: u64,
    pub checksum: u32,
}

impl Tally {
    pub fn add(&mut self, chunk: &Chunk) {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.checksum);
        hasher.update(&chunk.crc.to_be_bytes());
        *self = Tally { size: self.size + chunk.bytes.len() as u64, checksum: hasher.finalize() };
    }
}

/// [`CHUNK_BYTES`] of content. A shorter one is the last, and is not stored if it is empty.
pub struct Chunk {
    pub bytes: Vec<u8>,
    /// On the last chunk, that of the whole content, if its source has computed one.
    pub digest: Option<Digest>,
    crc: u32,
}

impl Clone for Chunk {
    /// Keeps the room for a seal.
    fn clone(&self) -> Chunk {
        let mut bytes = Vec::with_capacity(self.bytes.len() + SEAL_BYTES);
        bytes.extend_from_slice(&self.bytes);
        Chunk { bytes, ..*self }
    }
}

impl Chunk {
    pub fn new(bytes: Vec<u8>) -> Chunk {
        Chunk { crc: crc32fast::hash(&bytes), digest: None, bytes }
    }

    pub fn is_last(&self) -> bool {
        self.bytes.len() < CHUNK_BYTES
    }

    /// Adds it to the digest of its content, which it carries if it is the last.
    pub fn digested(mut self, hasher: &mut Sha256) -> Chunk {
        hasher.update(&self.bytes);
        self.digest = self.is_last().then(|| hasher.clone().into());
        self
    }

    /// The value to store. Its checksum covers the key, so a misplaced value counts as damaged.
    pub fn seal(mut self, key: Key) -> Vec<u8> {
        let seal = self.seal_for(key);
        self.bytes.extend_from_slice(&seal);
        self.bytes
    }

    pub fn unseal(key: Key, mut value: Vec<u8>) -> Option<Chunk> {
        let seal = *value.last_chunk::<SEAL_BYTES>()?;
        value.truncate(value.len() - SEAL_BYTES);
        Some(Chunk::new(value)).filter(|chunk| chunk.seal_for(key) == seal)
    }

    fn seal_for(&self, key: Key) -> [u8; SEAL_BYTES] {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.crc);
        hasher.update(&key.to_be_bytes());
        hasher.finalize().to_be_bytes()
    }
}

/// Whatever is not content is sealed JSON. Equal values give equal bytes, which `swap` relies on.
pub fn encode(key: Key, value: &impl Serialize) -> Vec<u8> {
    Chunk::new(serde_json::to_vec(value).expect("stored types are plain data")).seal(key)
}

pub fn decode<T: DeserializeOwned>(key: Key, value: Vec<u8>) -> Option<T> {
    serde_json::from_slice(&Chunk::unseal(key, value)?.bytes).ok()
}
