//! A queue's waitlist: dead letters and delayed messages that came while it was full.
//!
//! They have no publisher to refuse, so they wait in a lane of the queue and enter it in order as it
//! gets room. Waiting here, and not where they came from, holds up no other queue and takes no memory.

use plainsail_amqp::wire::Value;

use super::Queues;
use crate::broker::env::{Env, Waiter};
use crate::broker::port::{Halt, Wait};
use crate::model::documents::Definition;
use crate::model::rules::{OVERFLOW, QUEUE_TYPE};
use crate::model::{Message, QueueDefinition, QueueKey};
use crate::store::Shortage;

impl Queues {
    pub fn add_to_waitlist(
        &mut self,
        key: QueueKey,
        message: &[u8],
        is_persistent: bool,
        env: &mut Env,
    ) {
        // The index keeps these two, so that the message is not read before it fits.
        let stamp = (Message::view(message).body.len() as u64) << 1 | u64::from(is_persistent);
        env.batch.append_to(&mut self.slots[key].waitlist, stamp, message);
        env.agenda.schedule_queue(key);
        if env.may_warn(("waitlist", key)) {
            let queue = self[key].describe();
            log::warn!("{queue:?} is full, so dead letters or delayed messages wait to enter it");
        }
    }

    /// Makes a stored queue into a new one without limits, which has only the waitlist. The caller has to
    /// apply its policy.
    pub fn keep_only_waitlist(&mut self, key: QueueKey, name: String, env: &mut Env) {
        self.purge(key, env);
        let queue = &mut self.slots[key];
        let mut definition = QueueDefinition { name, durable: true, ..Default::default() };
        definition
            .arguments
            .insert(QUEUE_TYPE.into(), Value::LongString(queue.rules.kind.name().into()))
            // A policy may bring a limit, which then must not drop them either.
            .insert(OVERFLOW.into(), Value::LongString("reject-publish".into()));
        env.batch.redeclare(queue.id, &queue.vhost, Definition::Queue(definition.clone()));
        let (vhost, name) = (queue.vhost.key, definition.name.clone());
        let old = std::mem::replace(&mut queue.definition, definition);
        queue.is_abandoned = false;
        self.vhost(vhost).by_name.remove(old.name.as_bytes());
        self.vhost(vhost).by_name.insert(name.into_bytes(), key);
    }

    /// Lets the first in if it fits, and tells whether it did.
    pub fn admit_waitlisted(&mut self, key: QueueKey, env: &mut Env) -> Result<bool, Halt> {
        let queue = &mut self.slots[key];
        let Some(stored) = env.batch.peek(&mut queue.waitlist)? else { return Ok(false) };
        let (body_bytes, is_persistent) = (stored.stamp >> 1, stored.stamp & 1 == 1);
        // One that is larger than the limit itself enters an empty queue, or it would block the rest.
        let counted_bytes = if queue.backlog.len() == 0 { 0 } else { body_bytes };
        if queue.rules.refuses_overflow() && queue.is_too_full_for(1, counted_bytes) {
            return Ok(false);
        }
        match env.batch.shortage_for_move(stored.size as usize) {
            // That may last, and nobody who asks for a message should hang on it.
            Some(Shortage::Disk) => {
                env.agenda.wait(Waiter::Queue(key), Wait::Disk);
                return Ok(false);
            }
            Some(shortage) => return Err(shortage.into()),
            None => {}
        }
        let message = env.batch.read(&stored)?.to_vec();
        env.batch.remove_next(&mut queue.waitlist, &stored);
        self.enqueue(&message, is_persistent, &[key], env);
        Ok(true)
    }
}
