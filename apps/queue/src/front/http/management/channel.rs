//! A channel, on a connection of its own, for the length of one request. What is done through it is checked and made
//! durable exactly as if it had come over AMQP.

use plainsail::http::{Error, Result, StatusCode};
use plainsail::sync::{self, Receiver, Sender};

use super::Call;
use crate::broker::ConnectionHandle;
use crate::broker::flows::lookup;
use crate::broker::port::{
    Action, Client, Command, Notice, Origin, Outgoing, Outlet, Receipt, Request,
};
use crate::front::http::caller;
use crate::model;
use crate::store::Parcel;

pub(super) struct Taken {
    pub message: Parcel,
    pub redelivered: bool,
    pub remaining: u64,
}

pub(super) enum Heard {
    Reply,
    Got(Taken),
    Returned,
    Confirmed { is_refused: bool },
}

enum Event {
    Heard(Heard),
    Failed(Error),
    Receipt(Receipt),
}

/// It holds the answers to one command at a time.
struct Collector(Sender<Event>);

impl Outlet for Collector {
    fn notify(&mut self, _: u16, notice: Notice<'_>) {
        let _ = self.0.try_send(match notice {
            Notice::Reply(..) => Event::Heard(Heard::Reply),
            Notice::Got { outgoing: Outgoing { message, redelivered, remaining, .. }, .. } => {
                Event::Heard(Heard::Got(Taken {
                    message: message.parcel(message.len()),
                    redelivered,
                    remaining,
                }))
            }
            Notice::Returned(_) => Event::Heard(Heard::Returned),
            Notice::Confirmed { is_refused, .. } => Event::Heard(Heard::Confirmed { is_refused }),
            Notice::Failed(_, error) => Event::Failed(refusal(error)),
            Notice::Blocked(crate::store::Shortage::Disk) => {
                Event::Failed(refusal(&model::Error::disk_full()))
            }
            _ => return,
        });
    }

    fn flush(&mut self, receipt: Option<Receipt>) {
        receipt.map(|receipt| self.0.try_send(Event::Receipt(receipt)));
    }
}

/// RabbitMQ answers a conflict with 400.
fn refusal(error: &model::Error) -> Error {
    match caller::refusal(error.clone()) {
        conflict if conflict.status() == StatusCode::CONFLICT => {
            Error::bad_request(error.text.clone())
        }
        other => other,
    }
}

pub(super) struct Channel {
    connection: ConnectionHandle,
    events: Receiver<Event>,
}

impl Call<'_, '_> {
    /// In the path's vhost. Parks, as does all that a channel does.
    pub(super) fn open_channel(&self) -> Result<Channel> {
        let (vhost, user) = (self.name("vhost")?, self.caller.user.name.clone());
        let name = vhost.clone();
        self.caller.ask(move |owners, user| Ok(lookup::actor(owners, user, &name).map(drop)?))?;
        let (collector, events) = sync::channel(usize::MAX);
        let client = Client { name: format!("a request of {user:?}"), user, connection: None };
        let connection =
            self.caller.api.broker.attach(&vhost, client, Box::new(Collector(collector)))?;
        Ok(Channel { connection: connection.map_err(|error| refusal(&error))?, events })
    }
}

impl Channel {
    pub fn send(&self, action: Action) -> Result<()> {
        Ok(self.connection.send(vec![Command { channel: 1, origin: Origin::default(), action }])?)
    }

    pub fn hear(&self) -> Result<Heard> {
        loop {
            match self.events.recv()? {
                Event::Heard(heard) => return Ok(heard),
                Event::Failed(error) => return Err(error),
                Event::Receipt(receipt) => self.connection.receipts().hand_in(receipt),
            }
        }
    }

    pub fn ask(&self, request: Request) -> Result<Heard> {
        self.send(Action::Request { request: request.into(), wants_reply: true })?;
        self.hear()
    }
}
