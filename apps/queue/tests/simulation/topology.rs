//! A client that declares, binds, purges and deletes queues of its own, and checks after every
//! reconnection that each answered change has lasted and that an unanswered one is whole or absent.

use std::cell::{Cell, RefCell};

use anyhow::Result;
use plainsail::time;
use plainsail_amqp::{Binding, Channel, Connection, Message, QueueOptions};

use crate::cluster::{Service, millis, random};

const QUEUE: &str = "side";
const EXCHANGE: &str = "amq.direct";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Side {
    Absent,
    Present { messages: u32, is_bound: bool },
}

pub struct Expected {
    /// The states that the queue may be in. There are two while a change is unanswered.
    possible: RefCell<Vec<Side>>,
    /// The broker's life in which the last change was asked for.
    life: Cell<u32>,
}

impl Expected {
    pub fn new() -> Expected {
        Expected { possible: RefCell::new(vec![Side::Absent]), life: Cell::new(0) }
    }

    fn change(
        &self,
        next: Side,
        request: impl FnOnce() -> plainsail_amqp::Result<()>,
    ) -> Result<()> {
        self.possible.borrow_mut().push(next);
        request()?;
        self.possible.replace(vec![next]);
        Ok(())
    }

    fn state(&self) -> Side {
        self.possible.borrow()[0]
    }

    /// Returns a channel with confirms on.
    pub fn check(&self, (connection, life): &(Connection, u32)) -> Result<Channel> {
        // What an earlier connection sent has to have arrived or died first.
        if self.life.get() == *life {
            time::sleep(millis(2500))?;
        }
        let passive = QueueOptions { passive: true, ..QueueOptions::default() };
        let found = match connection.channel()?.declare_queue_with(QUEUE, passive) {
            Err(error) if error.reply().is_some_and(|reply| reply.code == 404) => None,
            found => Some(found?.messages),
        };
        let channel = connection.channel()?;
        channel.enable_confirms(1)?;
        let possible = self.possible.borrow().clone();
        let count = |side: &Side| match *side {
            Side::Absent => None,
            Side::Present { messages, .. } => Some(messages),
        };
        let matching: Vec<_> =
            possible.iter().copied().filter(|side| count(side) == found).collect();
        assert!(
            !matching.is_empty(),
            "the side queue was lost or changed: {found:?} is none of {possible:?}"
        );
        self.possible.replace(matching);
        Ok(channel)
    }

    pub fn exercise(&self, cluster: &dyn Service) -> Result<()> {
        let (mut random, connected) = (random(), cluster.connect()?);
        let channel = self.check(&connected)?;
        self.life.set(connected.1);
        let binding = || Binding::new(EXCHANGE, QUEUE, QUEUE);
        // Starting afresh settles which of two states it was in.
        if self.possible.borrow().len() > 1 {
            self.change(Side::Absent, || channel.delete_queue(QUEUE).map(drop))?;
        }
        loop {
            let present = |messages, is_bound| Side::Present { messages, is_bound };
            match (self.state(), random.u8(..12)) {
                (Side::Absent, _) => {
                    self.change(present(0, false), || channel.declare_queue(QUEUE).map(drop))
                }
                (_, 0) => self.change(Side::Absent, || channel.delete_queue(QUEUE).map(drop)),
                (Side::Present { messages, is_bound }, 1) => {
                    self.change(present(0, is_bound), || {
                        channel
                            .purge_queue(QUEUE)
                            .map(|purged| assert_eq!(purged, messages, "purged"))
                    })
                }
                (Side::Present { messages, is_bound: true }, 2) => {
                    self.change(present(messages, false), || channel.unbind(binding()))
                }
                (Side::Present { messages, is_bound: false }, 2..8) => {
                    self.change(present(messages, true), || channel.bind(binding()))
                }
                (Side::Present { messages, is_bound }, _) => {
                    let message = Message::new(EXCHANGE, QUEUE, &[7; 300]).mandatory();
                    self.change(present(messages + u32::from(is_bound), is_bound), || {
                        channel.publish_confirmed(message)
                    })?;
                    assert_eq!(
                        channel.take_returned().is_none(),
                        is_bound,
                        "the binding was lost or came back"
                    );
                    Ok(())
                }
            }?;
            time::sleep(millis(random.u64(..30)))?;
        }
    }
}
