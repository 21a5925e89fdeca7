//! A queue's waitlist: dead letters and delayed messages that came while it was full.
//!
//! They have no publisher to refuse, so they wait in a lane of the queue and enter it in order as it
//! gets room. Waiting here, and not where they came from, holds up no other queue and takes no memory.

use bytes::Bytes;
use plainsail_amqp::wire::Value;

use super::{Queue, Queues, Role};
use crate::broker::env::{Alarm, Env, Waiter};
use crate::broker::port::{Halt, Wait};
use crate::model::documents::Definition;
use crate::model::rules::QUEUE_TYPE;
use crate::model::{Item, Message, QueueDefinition, QueueKey};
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

    /// Replaces a stored queue by one without limits, which has only its waitlist. That keeps the id, and
    /// so the lanes, and gets a new key, so that the `held` messages do not come back to it.
    pub fn replace_by_remnant<'a>(
        &mut self,
        key: QueueKey,
        name: String,
        held: impl Iterator<Item = &'a Item>,
        env: &mut Env,
    ) {
        self.purge(key, env);
        for item in held {
            if let Item::Stored(stored) = item {
                env.batch.remove(stored);
            }
        }
        let mut old = self.slots.remove(key).expect("the queue exists");
        old.backlog.tidy(&mut env.batch);
        let vhost = self.vhost(old.vhost.key);
        vhost.by_name.remove(old.definition.name.as_bytes());
        vhost.other_traffic += &old.traffic;
        self.arrears.remove(&key);
        env.agenda.wake(Wait::Queue(key));
        env.timers.cancel(Alarm::Queue(key), old.timer);

        let mut definition =
            QueueDefinition { name, durable: true, is_remnant: true, ..Default::default() };
        let kind = Value::LongString(old.rules.kind.name().into());
        definition.arguments.insert(QUEUE_TYPE.into(), kind);
        env.batch.redeclare(old.id, &old.vhost, Definition::Queue(definition.clone()));
        let remnant = Queue::new(old.id, &old.vhost, definition, None, Role::Plain, env);
        let key = self.add(remnant.expect("its one argument is sound"));
        env.agenda.schedule_queue(key);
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
        let message = Bytes::copy_from_slice(&env.batch.read(&stored)?);
        env.batch.remove_next(&mut queue.waitlist, &stored);
        self.enqueue(&message, is_persistent, &[key], env);
        Ok(true)
    }
}
