//! A link to the broker for the length of one request. What is done through it is checked and made
//! durable exactly as if it had come over AMQP.

use plainsail::http::{Error, Result, StatusCode};
use plainsail::sync::{self, Receiver, Sender};

use super::Call;
use crate::broker::{
    self, Action, Client, Command, Fault, Link, Notice, Origin, Outlet, Receipt, Refusal, Request,
};

pub(super) struct Taken {
    pub message: Vec<u8>,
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
            Notice::Got { message, redelivered, remaining, .. } => {
                Event::Heard(Heard::Got(Taken {
                    message: message.to_vec(),
                    redelivered,
                    remaining,
                }))
            }
            Notice::Returned(_) => Event::Heard(Heard::Returned),
            Notice::Confirmed { is_refused, .. } => Event::Heard(Heard::Confirmed { is_refused }),
            Notice::Failed(_, error) => Event::Failed(refusal(error)),
            Notice::Blocked(crate::store::Shortage::Disk) => {
                Event::Failed(crate::front::http::caller::refusal(Refusal::DiskFull))
            }
            _ => return,
        });
    }

    fn flush(&mut self, receipt: Option<Receipt>) {
        receipt.map(|receipt| self.0.try_send(Event::Receipt(receipt)));
    }
}

fn refusal(error: &broker::Error) -> Error {
    let (status, code) = match error.fault {
        Fault::AccessRefused | Fault::NotAllowed => (StatusCode::FORBIDDEN, "forbidden"),
        Fault::NotFound => (StatusCode::NOT_FOUND, "not_found"),
        Fault::ResourceLocked | Fault::PreconditionFailed | Fault::NotImplemented => {
            (StatusCode::BAD_REQUEST, "bad_request")
        }
        Fault::Internal => (StatusCode::INTERNAL_SERVER_ERROR, "internal"),
        Fault::Forced => (StatusCode::SERVICE_UNAVAILABLE, "stopping"),
    };
    Error::new(status, code, error.text.clone())
}

pub(super) struct Session {
    link: Link,
    events: Receiver<Event>,
}

impl Call<'_, '_> {
    /// In the path's vhost. Parks, as does all that a session does.
    pub(super) fn session(&self) -> Result<Session> {
        let (vhost, user) = (self.name("vhost")?, self.caller.user.name.clone());
        let name = vhost.clone();
        self.caller.ask(move |broker| Ok(broker.open_vhost(&name).map(drop)?))?;
        let (collector, events) = sync::channel(usize::MAX);
        let client = Client { name: format!("a request of {user:?}"), user, connection: None };
        let link = self.caller.api.broker.attach(&vhost, client, Box::new(Collector(collector)))?;
        Ok(Session { link: link.map_err(|error| refusal(&error))?, events })
    }
}

impl Session {
    pub fn send(&self, action: Action) -> Result<()> {
        Ok(self.link.send(vec![Command { session: 1, origin: Origin::default(), action }])?)
    }

    pub fn hear(&self) -> Result<Heard> {
        loop {
            match self.events.recv()? {
                Event::Heard(heard) => return Ok(heard),
                Event::Failed(error) => return Err(error),
                Event::Receipt(receipt) => self.link.receipts().hand_in(receipt),
            }
        }
    }

    pub fn ask(&self, request: Request) -> Result<Heard> {
        self.send(Action::Request { request: request.into(), wants_reply: true })?;
        self.hear()
    }
}
