//! What an AMQP transaction has gathered for its commit.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::{Channel, Clients, Delivery, Mode};
use crate::broker::env::Timers;
use crate::broker::port::{Claim, Publication, Verdict};
use crate::model::{ChannelKey, Error, QueueKey};
use crate::store::LARGE_BYTES;

/// What staging costs for a message, and again for each of its queues, in memory and in the log.
const STAGED_OVERHEAD_BYTES: usize = 64;

#[derive(Default)]
pub struct Staged {
    pub publications: Vec<(Publication, Vec<QueueKey>)>,
    pub verdicts: Vec<(Delivery, Verdict)>,
    /// By tag, the rejected messages that the commit has to dead-letter, as far as it has read them.
    pub rejected: BTreeMap<u64, Bytes>,
    /// For all of those.
    pub claim: Option<Claim>,
    verdicts_examined: usize,
    pub bytes: usize,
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

    pub fn set_claim(&mut self, key: ChannelKey, claim: Option<Claim>) -> Result<(), Error> {
        self.staged_mut(key).map(|staged| staged.claim = claim)
    }

    /// The first rejected delivery that `note_rejected` has not been called for.
    pub fn next_rejected(&mut self, key: ChannelKey) -> Result<Option<&Delivery>, Error> {
        let Staged { verdicts, verdicts_examined, .. } = self.staged_mut(key)?;
        while verdicts.get(*verdicts_examined).is_some_and(|it| it.1 != Verdict::Discard) {
            *verdicts_examined += 1;
        }
        Ok(verdicts.get(*verdicts_examined).map(|(delivery, _)| delivery))
    }

    /// With its bytes, if it is to be dead-lettered.
    pub fn note_rejected(&mut self, key: ChannelKey, message: Option<Bytes>) -> Result<(), Error> {
        let staged = self.reserve(key, message.as_ref().map_or(0, Bytes::len))?;
        let tag = staged.verdicts[staged.verdicts_examined].0.tag;
        staged.rejected.extend(message.map(|message| (tag, message)));
        staged.verdicts_examined += 1;
        Ok(())
    }

    /// Frees those that have been read, so that the commit starts over.
    pub fn forget_rejected(&mut self, key: ChannelKey) -> Result<(), Error> {
        let staged = self.staged_mut(key)?;
        let bytes: usize = std::mem::take(&mut staged.rejected).values().map(Bytes::len).sum();
        (staged.claim, staged.verdicts_examined) = (None, 0);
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
