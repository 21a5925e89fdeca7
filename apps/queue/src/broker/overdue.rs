//! The consumer timeout: a session that holds a delivery for too long is closed, which requeues it.

use std::time::{Duration, Instant};

use super::timers::Alarm;
use super::{Broker, Command, Error, SessionKey};

/// So that a session whose acks all come just in time is not searched for each of them.
const CHECK_INTERVAL_MIN: Duration = Duration::from_millis(50);

impl Broker {
    #[inline]
    pub(super) fn expect_verdict_by(&mut self, key: SessionKey, deadline: Option<Instant>) {
        if let Some(deadline) = deadline {
            self.timers.ring_by(Alarm::Session(key), &mut self.sessions[key].timer, deadline);
        }
    }

    pub(super) fn check_for_overdue(&mut self, key: SessionKey) {
        let session = &mut self.sessions[key];
        session.timer = None;
        let Some(first) = session.state.unacked.first_deadline() else { return };
        // The ack may be among what the broker itself has put off reading.
        let is_held_up = session.pause.is_some() || self.links[session.link].is_blocked();
        if is_held_up || first > self.timers.now {
            let next = first.max(self.timers.now + CHECK_INTERVAL_MIN);
            return self.expect_verdict_by(key, Some(next));
        }
        if !session.grace.has_run_out(first, self.timers.now) {
            let next = session.grace.after(first);
            return self.expect_verdict_by(key, Some(next));
        }
        let text = format!(
            "delivery acknowledgement on channel {} timed out. Acknowledge sooner, or raise \
             x-consumer-timeout on the queue or consumer_timeout_ms in the settings",
            session.number
        );
        log::warn!("{}: {text}", self.links[session.link].client.name);
        self.submit(key, Command::fail(Error::precondition(text)));
    }
}
