//! Whether to look for a reply straight after sending its request.
//!
//! A server on the same busy cores often runs in place of the thread that wakes it, and has answered
//! by the time the write returns. Reading at once then saves a park. For any other server it would
//! waste a system call, so it is done only while it succeeds.

/// How many misses in a row end it.
const MISSES_MAX: u8 = 8;
/// After that, one request in this many tries again.
const RETRY_PERIOD: u8 = 32;

#[derive(Default)]
pub(crate) struct Eagerness {
    /// Since the last reply that was there at once.
    requests: u8,
    is_looking: bool,
}

impl Eagerness {
    /// Call it after each request. If it says yes, [`note_read`](Self::note_read) has to follow.
    pub fn should_look(&mut self) -> bool {
        self.requests += 1;
        if self.requests == MISSES_MAX + RETRY_PERIOD {
            self.requests = MISSES_MAX;
        }
        self.is_looking = self.requests <= MISSES_MAX;
        self.is_looking
    }

    pub fn note_read(&mut self, had_input: bool) {
        if std::mem::take(&mut self.is_looking) && had_input {
            self.requests = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_looks_seldom_while_replies_come_late_and_always_once_they_come_at_once() {
        let mut eagerness = Eagerness::default();
        let mut looks = |is_at_once: bool| {
            let request = |_: &u32| {
                let looks = eagerness.should_look();
                eagerness.note_read(is_at_once || !looks);
                looks
            };
            (0..1000).filter(request).count()
        };
        assert!(looks(false) < 50);
        assert!(looks(true) > 950);
    }
}
