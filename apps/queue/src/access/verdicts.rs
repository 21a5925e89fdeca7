//! What has been learnt about one password since the start, so that a slow hash is computed once.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Instant;

use subtle::ConstantTimeEq;

/// At either bound the set starts afresh, which costs only time.
const WRONG_MAX: usize = 16;
const SOURCES_MAX: usize = 1024;

pub(super) type Fingerprint = [u8; 32];

#[derive(Default)]
pub(super) struct Verdicts {
    right: Option<Fingerprint>,
    /// A fleet with an outdated password repeats it.
    wrong: BTreeSet<Fingerprint>,
    /// Where the right one has come from.
    sources: BTreeSet<IpAddr>,
    /// Those that have just guessed wrong, and until when that counts.
    guessers: BTreeMap<IpAddr, Instant>,
}

impl Verdicts {
    /// Whether it is the password, if that is known. Once the right one is, all others are wrong.
    pub fn recall(&self, password: &Fingerprint) -> Option<bool> {
        match &self.right {
            Some(right) => Some(right.ct_eq(password).into()),
            None => self.wrong.contains(password).then_some(false),
        }
    }

    /// The verdict on a login that repeats an earlier one, and so is no new guess.
    pub fn recall_repeat(&self, password: &Fingerprint, source: IpAddr) -> Option<bool> {
        self.recall(password).filter(|&is_right| match is_right {
            // Behind a proxy on this host, a guesser shares its address with every user.
            true => source.is_loopback() || self.sources.contains(&source),
            false => self.wrong.contains(password),
        })
    }

    pub fn record(&mut self, password: Fingerprint, is_right: bool) {
        match is_right {
            true => self.right = Some(password),
            false => insert_within(&mut self.wrong, password, WRONG_MAX),
        }
    }

    pub fn suspect(&mut self, source: IpAddr, until: Instant) {
        if self.guessers.len() >= SOURCES_MAX {
            self.guessers.clear();
        }
        self.guessers.insert(source, until);
    }

    pub fn suspects(&self, source: IpAddr) -> bool {
        self.guessers.get(&source).is_some_and(|&until| plainsail::time::now() < until)
    }

    pub fn trust(&mut self, source: IpAddr) {
        insert_within(&mut self.sources, source, SOURCES_MAX);
    }
}

pub(super) fn insert_within<T: Ord>(set: &mut BTreeSet<T>, item: T, most: usize) {
    if set.len() >= most {
        set.clear();
    }
    set.insert(item);
}
