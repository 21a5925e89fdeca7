//! How things are named and found.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

slotmap::new_key_type! {
    pub struct VhostKey;
    pub struct ExchangeKey;
    pub struct QueueKey;
    pub struct ConnectionKey;
    pub struct ChannelKey;
    pub struct ConsumerKey;
    pub struct TransactionKey;
    pub struct CallKey;
}

/// Keyed by names that clients choose, so seeded at random. Sort whatever is gathered from one.
pub type NameMap<V> = HashMap<Vec<u8>, V, foldhash::fast::RandomState>;

/// A virtual host. Its name goes into stored documents and errors.
#[derive(Clone)]
pub struct Vhost {
    pub key: VhostKey,
    pub name: Arc<str>,
}

impl Vhost {
    /// Names something in it, in RabbitMQ's words.
    pub fn describe(&self, kind: &str, name: &str) -> String {
        format!("{kind} '{name}' in vhost '{}'", self.name)
    }
}

pub fn generate_name(prefix: &str) -> String {
    let mut random = [0; 16];
    plainsail::random::fill(&mut random);
    format!("{prefix}{}", URL_SAFE_NO_PAD.encode(random))
}

/// Stands for one id of a pushed message in one queue.
pub type Fingerprint = [u8; 16];
