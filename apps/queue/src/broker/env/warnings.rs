//! Keeps warnings that clients can set off from flooding the log.

use std::hash::{BuildHasher, Hash};
use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_secs(60);
const SUBJECTS_PER_PERIOD: usize = 32;

/// Allows one warning a minute about each subject, and only so many subjects.
#[derive(Default)]
pub(super) struct Warnings {
    period_end: Option<Instant>,
    subjects: Vec<u64>,
}

impl Warnings {
    pub fn allows(&mut self, subject: impl Hash, now: Instant) -> bool {
        if self.period_end.is_none_or(|end| end <= now) {
            self.period_end = Some(now + PERIOD);
            self.subjects.clear();
        }
        let subject = foldhash::fast::FixedState::default().hash_one(subject);
        let is_allowed =
            self.subjects.len() < SUBJECTS_PER_PERIOD && !self.subjects.contains(&subject);
        self.subjects.extend(is_allowed.then_some(subject));
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_one_subject_nor_many_flood_the_log() {
        let (mut warnings, start) = (Warnings::default(), Instant::now());
        assert_eq!((0..1000).filter(|_| warnings.allows("one", start)).count(), 1);
        let others = (0..1000).filter(|subject| warnings.allows(subject, start)).count();
        assert_eq!(others, SUBJECTS_PER_PERIOD - 1);
        assert!(warnings.allows("one", start + PERIOD));
    }
}
