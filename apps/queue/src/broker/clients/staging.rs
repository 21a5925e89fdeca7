//! What an AMQP transaction has gathered for its commit.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::{Channel, Clients, Delivery, Mode};
use crate::broker::env::Timers;
use crate::broker::port::{Claim, Publication, Verdict};
use crate::model::{ChannelKey, DeadLettering, Error, QueueKey};
use crate::store::LARGE_BYTES;

/// What staging costs for a message, and again for each of its queues, in memory and in the log.
const STAGED_OVERHEAD_BYTES: usize = 64;

#[derive(Default)]
pub struct Staged {
    pub publications: Vec<(Publication, Vec<QueueKey>)>,
    pub verdicts: Vec<(Delivery, Verdict)>,
    pub rejections: Rejections,
    pub bytes: usize,
}

/// The dead letters that a commit has written so far. It does that before it takes effect.
#[derive(Default)]
pub struct Rejections {
    pub is_begun: bool,
    /// For all that it is going to write.
    _claim: Option<Claim>,
    /// With their deliveries' tags, in the order of the verdicts.
    pub letters: Vec<(u64, Vec<u8>)>,
    /// What they were written by, or `None` if that was not the same for all of a queue's.
    pub rules: BTreeMap<QueueKey, Option<DeadLettering>>,
    verdicts_examined: usize,
    /// Their part of `Staged::bytes`.
    bytes: usize,
}

impl Channel {
    #[inline]
    pub fn staged(&self) -> Option<&Staged> {
        if let Mode::Transactions(staged) = &self.state.mode { Some(staged) } else { None }
    }
}

impl Clients {
    fn staged_mut(&mut self, key: ChannelKey) -> Result<&mut Staged, Error> {
        match &mut self.channels[key].state.mode {
            Mode::Transactions(staged) => Ok(staged),
            _ => Err(Error::precondition("channel is not transactional")),
        }
    }

    fn reserve(&mut self, key: ChannelKey, bytes: usize) -> Result<&mut Staged, Error> {
        let connection = &mut self.connections[self.channels[key].connection];
        let limit = self.staged_bytes_max;
        let total = connection.staged.bytes() + bytes;
        if total > limit {
            return Err(Error::precondition(format!(
                "a connection's open transactions hold at most {limit} bytes, counting \
                 {STAGED_OVERHEAD_BYTES} for each message and for each queue that it goes to; commit more often"
            )));
        }
        connection.staged.set(total);
        let staged = self.staged_mut(key)?;
        staged.bytes += bytes;
        Ok(staged)
    }

    pub fn stage(
        &mut self,
        key: ChannelKey,
        it: &Publication,
        to: &[QueueKey],
    ) -> Result<(), Error> {
        let staged =
            self.reserve(key, it.message.len() + STAGED_OVERHEAD_BYTES * (1 + to.len()))?;
        // A small one would keep its whole batch of commands in memory.
        let is_small = it.message.len() < LARGE_BYTES;
        let message =
            if is_small { Bytes::copy_from_slice(&it.message) } else { it.message.clone() };
        staged.publications.push((Publication { message, ..*it }, to.to_vec()));
        Ok(())
    }

    /// Gives the delivery back if the channel is not transactional.
    #[inline]
    pub fn stage_verdict(
        &mut self,
        key: ChannelKey,
        on: Delivery,
        verdict: Verdict,
    ) -> Option<Delivery> {
        let Mode::Transactions(staged) = &mut self.channels[key].state.mode else {
            return Some(on);
        };
        staged.verdicts.push((on, verdict));
        None
    }

    pub fn begin_rejections(&mut self, key: ChannelKey, claim: Option<Claim>) -> Result<(), Error> {
        let begun = Rejections { is_begun: true, _claim: claim, ..Rejections::default() };
        self.staged_mut(key).map(|staged| staged.rejections = begun)
    }

    /// The first rejected delivery that neither `add_letter` nor `skip_rejected` has been called for.
    pub fn next_rejected(&mut self, key: ChannelKey) -> Result<Option<&Delivery>, Error> {
        let Staged { verdicts, rejections: Rejections { verdicts_examined, .. }, .. } =
            self.staged_mut(key)?;
        while verdicts.get(*verdicts_examined).is_some_and(|it| it.1 != Verdict::Discard) {
            *verdicts_examined += 1;
        }
        Ok(verdicts.get(*verdicts_examined).map(|(delivery, _)| delivery))
    }

    /// The message counts toward the connection's limit as it was delivered.
    pub fn add_letter(
        &mut self,
        key: ChannelKey,
        letter: Vec<u8>,
        rule: &DeadLettering,
    ) -> Result<(), Error> {
        let Delivery { tag, queue, item, .. } = self.next_rejected(key)?.expect("it has one");
        let (tag, queue, bytes) = (*tag, *queue, item.size());
        let rejections = &mut self.reserve(key, bytes)?.rejections;
        rejections.bytes += bytes;
        rejections.letters.push((tag, letter));
        rejections
            .rules
            .entry(queue)
            .or_insert_with(|| Some(rule.clone()))
            .take_if(|first| first != rule);
        self.skip_rejected(key)
    }

    pub fn skip_rejected(&mut self, key: ChannelKey) -> Result<(), Error> {
        self.staged_mut(key).map(|staged| staged.rejections.verdicts_examined += 1)
    }

    /// Frees the letters, so that the commit starts over.
    pub fn forget_rejected(&mut self, key: ChannelKey) -> Result<(), Error> {
        let staged = self.staged_mut(key)?;
        let bytes = std::mem::take(&mut staged.rejections).bytes;
        staged.bytes -= bytes;
        let charge = &mut self.connections[self.channels[key].connection].staged;
        charge.set(charge.bytes() - bytes);
        Ok(())
    }

    pub fn take_staged(&mut self, key: ChannelKey) -> Result<Staged, Error> {
        let staged = std::mem::take(self.staged_mut(key)?);
        let charge = &mut self.connections[self.channels[key].connection].staged;
        charge.set(charge.bytes() - staged.bytes);
        Ok(staged)
    }

    /// What was acknowledged becomes unacknowledged again; it is not requeued.
    pub fn roll_back(&mut self, key: ChannelKey, timers: &mut Timers) -> Result<(), Error> {
        let verdicts = self.take_staged(key)?.verdicts;
        if !verdicts.is_empty() {
            let deadline = verdicts.iter().filter_map(|staged| staged.0.deadline).min();
            self.channels[key].state.unacked.restore(verdicts.into_iter().map(|staged| staged.0));
            self.channels[key].expect_verdict_by(key, deadline, timers);
        }
        Ok(())
    }
}
