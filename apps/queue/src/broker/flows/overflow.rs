//! Keeping a limit in bytes exact for a queue with priorities.
//!
//! A queue drops its excess when it is next attended to, which may be several messages later. Mostly that
//! comes to the same. But an urgent message that came meanwhile would be at the head, and would go along
//! with a large one whose going alone makes room for it.

use crate::broker::owners::Owners;
use crate::broker::port::{Halt, Wait};
use crate::broker::queues::Chore;
use crate::model::{Message, QueueKey};

/// For a message that is about to go to these queues. A caller that cannot wait may go on regardless.
#[inline]
pub(super) fn drop_earlier_excess(
    owners: &mut Owners,
    message: &[u8],
    keys: &[QueueKey],
) -> Result<(), Wait> {
    let Owners { queues, clients, transactions, env, .. } = owners;
    for &key in keys {
        let is_at_stake = queues.get(key).is_some_and(|queue| {
            queue.rules.max_priority > 0 && queue.rules.max_bytes.is_some() && queue.has_to_drop()
        });
        // What somebody has room for is delivered instead.
        if is_at_stake
            && Message::view(message).scan().priority.is_some_and(|priority| priority > 0)
            && clients.in_rotation(key, 0).is_none()
            && transactions.puller_count(key) == 0
            && !queues.is_paused(key, Chore::EnforceLimits, &mut env.timers)
            && let Err(Halt::Wait(wait @ (Wait::Read | Wait::Turn))) =
                queues.enforce_limits(key, u64::MAX, env)
        {
            return Err(wait);
        }
    }
    Ok(())
}
