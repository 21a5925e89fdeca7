//! A limit on each caller's requests.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::http::{Error, IntoResponse, Request, Response, Router, StatusCode, header};
use crate::rate::{Allowance, Rate};
use crate::time;

const CALLERS_MAX: usize = 100_000;
/// Forgetting callers reads the whole table, so it is done no more often than this.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Callers {
    /// By a keyed hash, so that a long key costs no more than a short one.
    known: HashMap<u64, Allowance>,
    /// Shared by those who find the table full. Forgetting others instead would lift their limits.
    crowd: Allowance,
    swept: Option<Instant>,
}

impl Callers {
    fn spend(&mut self, caller: u64, rate: Rate) -> Result<(), Duration> {
        let now = time::now();
        let must_grow = self.known.len() >= self.known.capacity().min(CALLERS_MAX);
        if must_grow && self.swept.is_none_or(|swept| now >= swept + SWEEP_INTERVAL) {
            self.known.retain(|_, allowance| !allowance.is_full(now));
            self.swept = Some(now);
        }
        if self.known.len() >= CALLERS_MAX && !self.known.contains_key(&caller) {
            return self.crowd.spend(rate, now);
        }
        self.known.entry(caller).or_default().spend(rate, now)
    }
}

/// One IPv6 customer has a whole /64.
fn network_of(request: &Request<'_>) -> Option<IpAddr> {
    request.peer().map(|peer| match peer.ip().to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    })
}

fn too_many(wait: Duration) -> Response {
    let seconds = wait.as_nanos().div_ceil(1_000_000_000) as u64;
    let message = format!("too many requests; try again in {seconds} s");
    let error = Error::new(StatusCode::TOO_MANY_REQUESTS, "rate_limited", message);
    error.into_response().with_header(header::RETRY_AFTER, seconds)
}

impl Router {
    /// Allows each client address `count` requests at once, and `count` in each `period` after that.
    /// More get 429 with `Retry-After`. Behind a proxy all clients have its address, so use
    /// [`rate_limit_by`](Self::rate_limit_by) there.
    ///
    /// # Panics
    /// If `count` is 0.
    pub fn rate_limit(self, count: u32, period: Duration) -> Router {
        self.rate_limit_by(count, period, network_of)
    }

    /// Like [`rate_limit`](Self::rate_limit), for each value of `caller`. It takes its place among your
    /// own middleware, so `caller` can see what a login before it has inserted. Past 100,000 callers
    /// with recent requests, further ones share one limit.
    pub fn rate_limit_by<K: Hash>(
        self,
        count: u32,
        period: Duration,
        caller: impl Fn(&Request<'_>) -> K + Send + Sync + 'static,
    ) -> Router {
        let (rate, hasher) = (Rate::new(count, period), RandomState::new());
        let callers = Mutex::new(Callers::default());
        self.wrap(move |request, next| {
            let caller = hasher.hash_one(caller(request));
            let spent = callers.lock().spend(caller, rate);
            spent.map_or_else(too_many, |()| next.run(request))
        })
    }
}
