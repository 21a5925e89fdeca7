//! Checking logins, so that guessing is slow and costs the server little, and nobody is locked out.
//!
//! A login that repeats an earlier one is decided at once. Any other waits in the line of its source
//! and user, which a wrong guess holds up briefly. So a guesser delays only the first login of that
//! user from its own address, and guesses no faster by hanging up before the refusal comes. A client
//! that found the line too long tries the same password again, which a guesser has no use for, and so
//! it gets a line of its own.
//!
//! A guesser who shares an address with the user could tell the right password by its quick answer. So
//! while guesses come from there, that answer takes as long as a guess.

mod lines;

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use plainsail::sync::Semaphore;
use plainsail::{WaitError, time};

use self::lines::Lines;
use super::verdicts::{Fingerprint, insert_within};
use super::{GUEST, NAME_BYTES_MAX, PasswordHash, Tokens, User, Users};

/// Longer than a hash takes, so that a refusal's timing does not tell whether the user exists.
const REFUSAL_DELAY: Duration = Duration::from_millis(500);
/// Further refusals are sent at once, so that a flood of them cannot use up the server's requests.
const DELAYED_REFUSALS_MAX: usize = 1000;
const GUESS_INTERVAL: Duration = Duration::from_millis(20);
const WAIT_MAX: Duration = Duration::from_secs(8);
const TURNED_AWAY_MAX: usize = 1 << 16;

pub(crate) struct Attempt<'a> {
    pub name: &'a [u8],
    pub password: &'a [u8],
    pub peer: Option<IpAddr>,
    /// The client is known to be on this machine.
    pub is_local: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Denial {
    #[error("there is no such user")]
    NoSuchUser,
    #[error("the password is wrong")]
    WrongPassword,
    #[error("guest may log in only from this machine, and through no proxy")]
    NotLocal,
    #[error("it has shown no certificate")]
    NoCertificate,
    /// The only one that the client is told, as it may try again.
    #[error("too many logins are waiting to be checked")]
    Busy,
}

pub(crate) struct Logins {
    pub tokens: Tokens,
    users: Users,
    cost: u8,
    /// By source, user, and whether the login has been turned away before.
    guesses: Lines<(IpAddr, String, bool)>,
    turned_away: Mutex<BTreeSet<Fingerprint>>,
    /// A source waits for one hash at a time, however many users it tries.
    sources: Lines<IpAddr>,
    hashes: Semaphore,
    delayed_refusals: Semaphore,
    /// Those that have succeeded, and those that have failed.
    counts: [AtomicU64; 2],
}

impl Attempt<'_> {
    /// One IPv6 host usually has a whole /64.
    fn source(&self) -> IpAddr {
        match self.peer.map(|peer| peer.to_canonical()) {
            Some(IpAddr::V6(peer)) if !peer.is_loopback() => {
                Ipv6Addr::from_bits(peer.to_bits() >> 64 << 64).into()
            }
            other => other.unwrap_or(Ipv4Addr::UNSPECIFIED.into()),
        }
    }

    fn report(&self, denial: Denial) {
        let name = String::from_utf8_lossy(&self.name[..self.name.len().min(NAME_BYTES_MAX)]);
        let peer = self.peer.map(|peer| peer.to_canonical().to_string());
        let peer = peer.as_deref().unwrap_or("an unknown address");
        plainsail::log_limited!(
            log::Level::Warn,
            "login failed from {peer} for user {name:?}: {denial}"
        );
    }
}

impl Logins {
    /// At most a quarter of the cores, or one, compute hashes.
    pub fn new(users: Users, cost: u8) -> Logins {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Logins {
            tokens: Tokens::new(users.clone()),
            users,
            cost,
            guesses: Lines::new(),
            turned_away: Mutex::default(),
            counts: Default::default(),
            sources: Lines::new(),
            hashes: Semaphore::new((cores / 4).clamp(1, 8)),
            delayed_refusals: Semaphore::new(DELAYED_REFUSALS_MAX),
        }
    }

    /// For a new password. Parks.
    pub fn hash(&self, password: &str) -> Result<PasswordHash, WaitError> {
        let _permit = self.hashes.acquire()?;
        PasswordHash::slow(password, self.cost)
    }

    /// Parks, unless this login has succeeded before. A denial is logged, and delayed.
    pub fn log_in(&self, attempt: &Attempt<'_>) -> Result<Arc<User>, Denial> {
        self.conclude(attempt, time::now(), self.check(attempt))
    }

    /// As the user that a trusted certificate names. Parks for a denial.
    pub fn log_in_by_certificate(
        &self,
        name: Option<&str>,
        peer: Option<IpAddr>,
        is_local: bool,
    ) -> Result<Arc<User>, Denial> {
        let found = match name.and_then(|name| self.users.get(name)) {
            Some(user) if user.name == GUEST && !is_local => Err(Denial::NotLocal),
            None if name.is_none() => Err(Denial::NoCertificate),
            found => found.ok_or(Denial::NoSuchUser),
        };
        let name = name.unwrap_or_default().as_bytes();
        self.conclude(&Attempt { name, password: &[], peer, is_local }, time::now(), found)
    }

    /// How many logins have succeeded since the start, and how many have failed.
    pub fn counts(&self) -> [u64; 2] {
        self.counts.each_ref().map(|count| count.load(Ordering::Relaxed))
    }

    fn conclude(
        &self,
        attempt: &Attempt<'_>,
        arrival: Instant,
        outcome: Result<Arc<User>, Denial>,
    ) -> Result<Arc<User>, Denial> {
        self.counts[usize::from(outcome.is_err())].fetch_add(1, Ordering::Relaxed);
        outcome.inspect_err(|&denial| {
            attempt.report(denial);
            if let Some(_permit) = self.delayed_refusals.try_acquire() {
                sleep_through(arrival + REFUSAL_DELAY);
            }
        })
    }

    fn check(&self, attempt: &Attempt<'_>) -> Result<Arc<User>, Denial> {
        let name = str::from_utf8(attempt.name).map_err(|_| Denial::NoSuchUser)?;
        let mut has_waited = false;
        loop {
            let user = self.users.get(name).ok_or(Denial::NoSuchUser)?;
            if name == GUEST && !attempt.is_local {
                return Err(Denial::NotLocal);
            }
            let fingerprint = user.password.fingerprint(attempt.password);
            let (repeated, is_suspect) = {
                let (verdicts, source) = (user.password.verdicts(), attempt.source());
                (verdicts.recall_repeat(&fingerprint, source), verdicts.suspects(source))
            };
            let is_right = match repeated {
                Some(true) if is_suspect && !has_waited => {
                    sleep_through(time::now() + GUESS_INTERVAL);
                    true
                }
                Some(true) => return Ok(user),
                Some(false) => false,
                None => self.check_in_line(&user, attempt).ok_or(Denial::Busy)?,
            };
            if !is_right {
                return Err(Denial::WrongPassword);
            }
            // The user may have changed during the wait. If not, this login is now a repeat.
            user.password.verdicts().trust(attempt.source());
            has_waited = true;
        }
    }

    /// `None` if its turn does not come in time.
    fn check_in_line(&self, user: &User, attempt: &Attempt<'_>) -> Option<bool> {
        let (hash, source) = (&user.password, attempt.source());
        let fingerprint = hash.fingerprint(attempt.password);
        let recall = || hash.verdicts().recall(&fingerprint);
        let compute = || hash.matches(attempt.password).ok();
        let compute_slowly = || {
            let _permit = self.hashes.acquire().ok()?;
            // Another source may have brought the same password meanwhile.
            recall().or_else(compute)
        };
        let check = || {
            let next_guess = time::now() + GUESS_INTERVAL;
            let is_right = match recall() {
                Some(is_right) => is_right,
                None if hash.is_slow() => self.sources.when_first(source, compute_slowly)?,
                None => compute()?,
            };
            if !is_right {
                hash.verdicts().record(fingerprint, false);
                hash.verdicts().suspect(source, time::now() + REFUSAL_DELAY);
                sleep_through(next_guess);
            }
            Some(is_right)
        };
        let line = (source, user.name.clone(), self.turned_away.lock().contains(&fingerprint));
        let verdict = time::timeout(WAIT_MAX, || self.guesses.when_first(line, check));
        if verdict.is_none() {
            insert_within(&mut self.turned_away.lock(), fingerprint, TURNED_AWAY_MAX);
        }
        verdict
    }
}

/// A client chooses its request's deadline, so that must not end the sleep.
fn sleep_through(until: Instant) {
    let _ = plainsail::shield(|| time::sleep_until(until));
}

#[cfg(test)]
mod tests;
