//! What a server allows its clients.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use ipnet::{IpNet, Ipv4Net};
use serde::{Deserialize, Deserializer};

/// The limits of a [`Server`](super::Server). The defaults suit a service that faces the internet.
///
/// It can be part of a config file, where each duration's key ends in `_ms`.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Further clients wait to be accepted. 100,000, or what the descriptor limit leaves room for.
    pub max_connections: usize,
    /// Requests being handled at once. HTTP and framed calls past it get 503. 10,000.
    pub max_requests: usize,
    /// Requests at once on one HTTP/2 connection. Its client is told, and holds further ones back. 200.
    pub max_streams: u32,
    /// How long a connection may wait between requests. Zero allows one request per connection. 60 s.
    #[serde(rename = "idle_timeout_ms", deserialize_with = "milliseconds")]
    pub idle_timeout: Duration,
    /// How long a client may take over a TLS handshake or a request's head, and how far it may fall
    /// behind `min_bytes_per_second` in a body. 10 s.
    #[serde(rename = "read_timeout_ms", deserialize_with = "milliseconds")]
    pub read_timeout: Duration,
    /// The slowest that a body may arrive. 1,000.
    pub min_bytes_per_second: u32,
    /// How long a client may take none of its reply. 30 s.
    #[serde(rename = "write_timeout_ms", deserialize_with = "milliseconds")]
    pub write_timeout: Duration,
    /// How long requests in progress get to finish at shutdown. 10 s.
    #[serde(rename = "drain_timeout_ms", deserialize_with = "milliseconds")]
    pub drain_timeout: Duration,
    /// A request line and its headers; more gets 431. 32 KiB.
    pub max_head_bytes: usize,
    /// A request's body; more gets 413. 4 MiB.
    pub max_body_bytes: u64,
    /// Unless this is empty, only these addresses may connect.
    pub allow: Vec<AddressRange>,
    /// These may not connect, even if they are allowed.
    pub deny: Vec<AddressRange>,
}

impl Default for Limits {
    fn default() -> Self {
        Limits {
            max_connections: 100_000,
            max_requests: 10_000,
            max_streams: 200,
            idle_timeout: Duration::from_secs(60),
            read_timeout: Duration::from_secs(10),
            min_bytes_per_second: 1000,
            write_timeout: Duration::from_secs(30),
            drain_timeout: Duration::from_secs(10),
            max_head_bytes: 32 << 10,
            max_body_bytes: 4 << 20,
            allow: Vec::new(),
            deny: Vec::new(),
        }
    }
}

impl Limits {
    /// Whether `allow` and `deny` let `address` connect. Never parks.
    pub fn admits(&self, address: IpAddr) -> bool {
        let lists = |ranges: &[AddressRange]| ranges.iter().any(|range| range.contains(address));
        (self.allow.is_empty() || lists(&self.allow)) && !lists(&self.deny)
    }
}

fn milliseconds<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    u64::deserialize(deserializer).map(Duration::from_millis)
}

/// An address, or a range such as `10.0.0.0/8`. An IPv4 address and its IPv4-mapped IPv6 form count
/// as the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct AddressRange(IpNet);

impl AddressRange {
    /// Whether `address` is in the range. Never parks.
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.contains(&address.to_canonical())
    }
}

impl FromStr for AddressRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        let range = range
            .map_err(|_| format!("{text:?} is neither an address nor a range like 10.0.0.0/8"))?;
        Ok(AddressRange(match (range.addr().to_canonical(), range) {
            (IpAddr::V4(mapped), IpNet::V6(range)) if range.prefix_len() >= 96 => {
                Ipv4Net::new_assert(mapped, range.prefix_len() - 96).into()
            }
            _ => range,
        }))
    }
}

impl TryFrom<String> for AddressRange {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for AddressRange {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
