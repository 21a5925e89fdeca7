//! The reference model: what clients have been told, and so what the broker may still do.
//!
//! Every message is published once and has its own number, so any delivery can be judged.

use std::collections::{BTreeMap, BTreeSet};

use plainsail_amqp::Delivery;

pub type MessageId = usize;
pub type QueueName = &'static str;

/// Where and when a client stood as it asked for messages.
#[derive(Clone, Copy)]
pub struct Vantage {
    pub life: u32,
    /// From [`Model::tick`], taken before the request was sent.
    pub since: u64,
}

pub struct Publication {
    pub queues: Vec<QueueName>,
    pub size: usize,
    pub is_persistent: bool,
    /// One channel's messages keep their order.
    pub channel: u64,
    pub life: u32,
}

struct Message {
    publication: Publication,
    is_confirmed: bool,
}

/// One message in one queue.
#[derive(Default)]
struct Copy {
    first_delivered_in_life: Option<u32>,
    was_delivered_unflagged: bool,
    /// An ack was sent outside a transaction.
    may_be_gone: bool,
    /// When the broker said that its removal is durable.
    gone_at: Option<u64>,
    is_left_at_the_end: bool,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Fate {
    NeverCommitted,
    Unknown,
    Committed,
}

pub struct Transaction {
    pub inputs: Vec<(QueueName, MessageId)>,
    pub outputs: Vec<MessageId>,
    pub fate: Fate,
}

#[derive(Default)]
pub struct Model {
    clock: u64,
    confirmed_count: usize,
    messages: Vec<Message>,
    copies: BTreeMap<(QueueName, MessageId), Copy>,
    pub transactions: Vec<Transaction>,
    /// A lying disk drops marks and removals too, and a report of those would hide what is lost.
    pub seeks_only_losses: bool,
}

/// Checks that messages which arrive one after another keep each channel's order.
#[derive(Default)]
pub struct Order(BTreeMap<u64, MessageId>);

fn body_of(id: MessageId, size: usize) -> Vec<u8> {
    // An odd length, so that a sector in the wrong place shows.
    let pattern = format!("{id:08}{:015x}", id.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 4);
    let mut body = (id as u64).to_le_bytes().to_vec();
    body.extend_from_slice(&pattern.as_bytes().repeat(size / pattern.len() + 1)[..size]);
    body
}

impl Model {
    pub fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    pub fn publish(&mut self, publication: Publication) -> (MessageId, Vec<u8>) {
        let id = self.messages.len();
        self.copies.extend(publication.queues.iter().map(|&queue| ((queue, id), Copy::default())));
        let body = body_of(id, publication.size);
        self.messages.push(Message { publication, is_confirmed: false });
        (id, body)
    }

    pub fn confirmed(&mut self, id: MessageId) {
        self.messages[id].is_confirmed = true;
        self.confirmed_count += 1;
    }

    pub fn confirmed_count(&self) -> usize {
        self.confirmed_count
    }

    /// Judges a delivery. With `order`, it also has to come after those seen there.
    pub fn delivered(
        &mut self,
        queue: QueueName,
        delivery: &Delivery,
        vantage: Vantage,
        order: Option<&mut Order>,
    ) -> MessageId {
        let id = delivery.body().first_chunk().map_or(usize::MAX, |id| usize::from_le_bytes(*id));
        let Some(copy) = self.copies.get_mut(&(queue, id)) else {
            panic!("message {id} was invented: nobody sent it to {queue}");
        };
        let Publication { size, is_persistent, channel, life, .. } = self.messages[id].publication;
        assert!(delivery.body() == body_of(id, size), "message {id} in {queue} is corrupt");
        assert!(is_persistent || life == vantage.life, "transient message {id} survived a restart");
        assert!(
            self.seeks_only_losses || copy.gone_at.is_none_or(|gone_at| gone_at > vantage.since),
            "message {id} came back to {queue} after its removal was durable"
        );
        if !delivery.redelivered() && !self.seeks_only_losses {
            let in_earlier_life =
                copy.first_delivered_in_life.is_some_and(|life| life < vantage.life);
            let is_repeat =
                std::mem::replace(&mut copy.was_delivered_unflagged, true) || in_earlier_life;
            assert!(!is_repeat, "message {id} in {queue} was delivered again without the flag");
        }
        copy.first_delivered_in_life =
            copy.first_delivered_in_life.into_iter().chain([vantage.life]).min();
        if let Some(earlier) = order.and_then(|order| order.0.insert(channel, id)) {
            assert!(earlier < id, "message {id} in {queue} was overtaken by {earlier}");
        }
        id
    }

    pub fn ack_sent(&mut self, queue: QueueName, id: MessageId) {
        self.copy(queue, id).may_be_gone = true;
    }

    pub fn removal_is_durable(&mut self, queue: QueueName, id: MessageId) {
        let now = self.tick();
        let earlier = self.copy(queue, id).gone_at.replace(now);
        assert!(earlier.is_none(), "message {id} was removed from {queue} twice");
    }

    pub fn left_at_the_end(&mut self, queue: QueueName, id: MessageId) {
        self.copy(queue, id).is_left_at_the_end = true;
    }

    fn copy(&mut self, queue: QueueName, id: MessageId) -> &mut Copy {
        self.copies.get_mut(&(queue, id)).expect("it was delivered")
    }

    /// Call it once every queue has been drained, in the broker's life `life`. `unread` tells how many
    /// messages a queue still has behind one that it reported as damaged.
    pub fn check_the_end(&self, life: u32, unread: &BTreeMap<QueueName, usize>) {
        let mut consumed = BTreeSet::new();
        let mut excused = BTreeSet::<(QueueName, MessageId)>::new();
        for (number, transaction) in self.transactions.iter().enumerate() {
            match self.took_effect(number, transaction, unread) {
                Some(true) => {
                    for input in &transaction.inputs {
                        assert!(consumed.insert(*input), "two transactions consumed {input:?}");
                        let is_left = self.copies[input].is_left_at_the_end;
                        assert!(
                            !is_left,
                            "transaction {number} is torn: it left its input {input:?}"
                        );
                    }
                }
                Some(false) => {}
                None => excused.extend(&transaction.inputs),
            }
        }

        let mut unread = unread.clone();
        for (key @ (queue, id), copy) in &self.copies {
            let Message { publication, is_confirmed } = &self.messages[*id];
            let was_accepted = *is_confirmed || copy.first_delivered_in_life.is_some();
            let is_accounted_for = copy.is_left_at_the_end
                || copy.may_be_gone
                || consumed.contains(key)
                || excused.contains(key);
            if was_accepted
                && (publication.is_persistent || publication.life == life)
                && !is_accounted_for
            {
                let behind_damage = unread.get_mut(queue).filter(|count| **count > 0);
                *behind_damage.unwrap_or_else(|| panic!("message {id} in {queue} was lost")) -= 1;
            }
        }
    }

    /// `None` if damage hides the answer.
    fn took_effect(
        &self,
        number: usize,
        transaction: &Transaction,
        unread: &BTreeMap<QueueName, usize>,
    ) -> Option<bool> {
        let queues_of = |&id: &MessageId| {
            self.messages[id].publication.queues.iter().map(move |&queue| (queue, id))
        };
        let was_seen = |key: (QueueName, MessageId)| match self.copies[&key].first_delivered_in_life
        {
            None if unread.contains_key(key.0) => None,
            life => Some(life.is_some()),
        };
        let mut evidence: BTreeSet<_> =
            transaction.outputs.iter().flat_map(queues_of).filter_map(was_seen).collect();
        match transaction.fate {
            Fate::Committed => {
                assert!(!evidence.contains(&false), "an output of transaction {number} was lost")
            }
            Fate::NeverCommitted => {
                assert!(!evidence.contains(&true), "transaction {number} leaked")
            }
            Fate::Unknown => assert!(evidence.len() < 2, "transaction {number} is torn"),
        }
        match transaction.fate {
            Fate::Unknown => evidence.pop_first(),
            known => Some(known == Fate::Committed),
        }
    }
}
