//! Password hashes, each stored as `base64(salt + hash)`.
//!
//! Passwords that are set here get bcrypt. RabbitMQ's fast hashes, `hash(salt + password)`, are for
//! imported users.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parking_lot::Mutex;
use plainsail::WaitError;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::verdicts::Verdicts;

/// Each step doubles bcrypt's work. A higher cost would let one login hold up the others for seconds.
pub(crate) const COSTS: std::ops::RangeInclusive<u8> = 4..=14;
const BCRYPT_BYTES: usize = 24;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Algorithm {
    #[default]
    #[serde(rename = "rabbit_password_hashing_sha256")]
    Sha256,
    #[serde(rename = "rabbit_password_hashing_sha512")]
    Sha512,
    /// Of users that were made before RabbitMQ 3.6.
    #[serde(rename = "rabbit_password_hashing_md5")]
    Md5,
    /// The first byte of the salt is the cost.
    #[serde(rename = "plainsail_password_hashing_bcrypt_sha256")]
    Bcrypt,
}

impl Algorithm {
    fn salt_bytes(self) -> usize {
        if self == Algorithm::Bcrypt { 1 + 16 } else { 4 }
    }

    fn stored_bytes(self) -> usize {
        self.salt_bytes()
            + match self {
                Algorithm::Sha256 => Sha256::output_size(),
                Algorithm::Sha512 => sha2::Sha512::output_size(),
                Algorithm::Md5 => md5::Md5::output_size(),
                Algorithm::Bcrypt => BCRYPT_BYTES,
            }
    }

    /// The salt and the hash. Parks for bcrypt, which runs on the blocking pool.
    fn salted(self, salt: &[u8], password: &[u8]) -> Result<Vec<u8>, WaitError> {
        let input = || [salt, password].concat();
        Ok(match self {
            Algorithm::Sha256 => [salt, &Sha256::digest(input())].concat(),
            Algorithm::Sha512 => [salt, &sha2::Sha512::digest(input())].concat(),
            Algorithm::Md5 => [salt, &md5::Md5::digest(input())].concat(),
            Algorithm::Bcrypt => {
                // bcrypt reads only 72 bytes, so it gets a digest of the whole password.
                let digest = format!("{:x}", Sha256::digest(password));
                let random = salt[1..].try_into().expect("the length has been checked");
                let hash = || bcrypt::bcrypt(salt[0].into(), random, digest.as_bytes());
                [salt, &plainsail::blocking(hash)?].concat()
            }
        })
    }
}

/// The default is empty, and matches no password.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct PasswordHash {
    password_hash: String,
    hashing_algorithm: Algorithm,
    /// Shared by clones, so it lasts exactly as long as the password.
    #[serde(skip)]
    verdicts: Arc<Mutex<Verdicts>>,
}

impl PartialEq for PasswordHash {
    fn eq(&self, other: &PasswordHash) -> bool {
        self.password_hash == other.password_hash
    }
}

impl PasswordHash {
    /// Parks.
    pub fn slow(password: &str, cost: u8) -> Result<PasswordHash, WaitError> {
        PasswordHash::new(password, Algorithm::Bcrypt, vec![cost])
    }

    /// Only for a password that is no secret, or that will not be stored.
    pub fn fast(password: &str) -> Result<PasswordHash, WaitError> {
        PasswordHash::new(password, Algorithm::Sha256, Vec::new())
    }

    /// `salt` is filled up with random bytes.
    fn new(
        password: &str,
        hashing_algorithm: Algorithm,
        mut salt: Vec<u8>,
    ) -> Result<PasswordHash, WaitError> {
        if password.is_empty() {
            return Ok(PasswordHash::default());
        }
        let fixed_bytes = salt.len();
        salt.resize(hashing_algorithm.salt_bytes(), 0);
        plainsail::random::fill(&mut salt[fixed_bytes..]);
        let password_hash = STANDARD.encode(hashing_algorithm.salted(&salt, password.as_bytes())?);
        let hash = PasswordHash { password_hash, hashing_algorithm, verdicts: Arc::default() };
        hash.verdicts().record(hash.fingerprint(password.as_bytes()), true);
        Ok(hash)
    }

    /// Files from before RabbitMQ 3.6 name no algorithm, and use MD5.
    pub fn parse(password_hash: String, named: Option<Algorithm>) -> Result<PasswordHash, String> {
        let bytes = STANDARD.decode(&password_hash).ok();
        let has_length_of = |algorithm: Algorithm| {
            bytes.as_ref().is_some_and(|bytes| bytes.len() == algorithm.stored_bytes())
        };
        let hashing_algorithm =
            named.or(has_length_of(Algorithm::Md5).then_some(Algorithm::Md5)).unwrap_or_default();
        if password_hash.is_empty() {
            return Ok(PasswordHash::default());
        }
        if !has_length_of(hashing_algorithm) {
            let length = hashing_algorithm.stored_bytes();
            return Err(format!(
                "password_hash has to be {length} bytes in base64, for its hashing_algorithm"
            ));
        }
        let hash = PasswordHash { password_hash, hashing_algorithm, verdicts: Arc::default() };
        match bytes.is_some_and(|bytes| hash.is_slow() && !COSTS.contains(&bytes[0])) {
            true => Err(format!("the cost in password_hash has to be in {COSTS:?}")),
            false => Ok(hash),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.password_hash.is_empty()
    }

    /// RabbitMQ cannot check such a hash.
    pub fn is_slow(&self) -> bool {
        self.hashing_algorithm == Algorithm::Bcrypt
    }

    /// Computes the hash, and remembers the verdict. Parks if the hash is slow.
    pub fn matches(&self, password: &[u8]) -> Result<bool, WaitError> {
        let stored = STANDARD.decode(&self.password_hash).unwrap_or_default();
        let is_right = match stored.get(..self.hashing_algorithm.salt_bytes()) {
            Some(salt) => self.hashing_algorithm.salted(salt, password)?.ct_eq(&stored).into(),
            None => false,
        };
        self.verdicts().record(self.fingerprint(password), is_right);
        Ok(is_right)
    }

    /// Stands for `password` in the verdicts, so that no password stays in memory.
    pub(super) fn fingerprint(&self, password: &[u8]) -> [u8; 32] {
        Sha256::new_with_prefix(&self.password_hash).chain_update(password).finalize().into()
    }

    pub(super) fn verdicts(&self) -> parking_lot::MutexGuard<'_, Verdicts> {
        self.verdicts.lock()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_of_a_long_password_counts() {
        let [right, wrong] = ["a", "b"].map(|end| "\0".repeat(100) + end);
        let hash = PasswordHash::slow(&right, 4).unwrap();
        let stored = PasswordHash::parse(hash.password_hash, Some(Algorithm::Bcrypt)).unwrap();
        assert_eq!([right, wrong].map(|it| stored.matches(it.as_bytes()).unwrap()), [true, false]);
    }

    #[test]
    fn a_hash_that_would_take_hours_to_check_is_refused() {
        let parse =
            |cost| PasswordHash::parse(STANDARD.encode([cost; 41]), Some(Algorithm::Bcrypt));
        assert_eq!([3, 4, 14, 31].map(|cost| parse(cost).is_ok()), [false, true, true, false]);
    }
}
