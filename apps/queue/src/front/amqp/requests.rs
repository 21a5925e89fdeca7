//! AMQP's methods as the broker's requests, and the broker's replies as methods.

use plainsail_amqp::wire::{
    FieldTable, Method, ShortString, access, basic, channel, confirm, connection, exchange, queue,
    tx,
};

use super::refusal::{CHANNEL_ERROR, COMMAND_INVALID, NOT_IMPLEMENTED, Refusal};
use crate::broker::port::{Action, Command, ConsumerDefinition, Origin, Reply, Request, Verdict};
use crate::model::{
    BindingDefinition, DestinationName, Error, ExchangeDefinition, QueueDefinition,
};

pub(super) fn open(channel: u16, origin: Origin) -> Command {
    Command { channel, origin, action: ask(Request::Open, false) }
}

/// For a method of the connection, which is answered on channel 0.
pub(super) fn echo(origin: Origin) -> Command {
    Command { channel: 0, origin, action: ask(Request::Echo, false) }
}

/// RabbitMQ drops line breaks from a name that is declared, deleted or bound.
fn clean(name: ShortString) -> String {
    name.as_str().replace(['\r', '\n'], "")
}

fn binding(
    kind: fn(String) -> DestinationName,
    ends: [ShortString; 2],
    key: ShortString,
    arguments: FieldTable,
) -> BindingDefinition {
    let [source, destination] = ends.map(clean);
    BindingDefinition { source, destination: kind(destination), key: key.into(), arguments }
}

fn ask(request: Request, nowait: bool) -> Action {
    Action::Request { request: Box::new(request), wants_reply: !nowait }
}

fn from_client_only() -> Refusal {
    COMMAND_INVALID.because("a client cannot send this method on a channel")
}

/// `payload` is the method's encoding.
pub(super) fn translate(method: Method, payload: &[u8]) -> Result<Option<Action>, Refusal> {
    use channel::AMQPMethod as Channel;
    use tx::AMQPMethod as Tx;
    if echoed_name(&method).is_some_and(|name| name.as_str().contains('\0')) {
        let error = Error::precondition("a queue's name or a consumer's tag cannot contain NUL");
        return Ok(Some(Action::Fail(error.into())));
    }
    Ok(Some(match method {
        Method::Basic(method) => return translate_basic(method, payload),
        Method::Queue(method) => translate_queue(method)?,
        Method::Exchange(method) => translate_exchange(method)?,
        // AMQP 0-8 asked for a ticket with this, and some clients still do.
        Method::Access(access::AMQPMethod::Request(_)) => ask(Request::Echo, false),
        Method::Channel(Channel::Open(_)) => {
            return Err(CHANNEL_ERROR.because("second 'channel.open' seen"));
        }
        Method::Channel(Channel::Close(_)) => ask(Request::Close, false),
        Method::Channel(Channel::CloseOk(_)) => ask(Request::Close, true),
        Method::Channel(Channel::Flow(channel::Flow { active: true })) => ask(Request::Echo, false),
        Method::Channel(Channel::Flow(_)) => return Err(NOT_IMPLEMENTED.because("active=false")),
        Method::Confirm(confirm::AMQPMethod::Select(select)) => {
            ask(Request::SelectConfirms, select.nowait)
        }
        Method::Tx(Tx::Select(_)) => ask(Request::SelectTransactions, false),
        Method::Tx(Tx::Commit(_)) => ask(Request::Commit, false),
        Method::Tx(Tx::Rollback(_)) => ask(Request::Rollback, false),
        _ => return Err(from_client_only()),
    }))
}

/// The name that the reply repeats. The protocol forbids NUL in it, and the encoder enforces that.
fn echoed_name(method: &Method) -> Option<&ShortString> {
    match method {
        Method::Queue(queue::AMQPMethod::Declare(declare)) => Some(&declare.queue),
        Method::Basic(basic::AMQPMethod::Consume(consume)) => Some(&consume.consumer_tag),
        Method::Basic(basic::AMQPMethod::Cancel(cancel)) => Some(&cancel.consumer_tag),
        _ => None,
    }
}

fn translate_basic(method: basic::AMQPMethod, payload: &[u8]) -> Result<Option<Action>, Refusal> {
    use basic::AMQPMethod as Basic;
    let refuse = |tag, multiple, requeue| Action::Settle {
        tag,
        multiple,
        verdict: if requeue { Verdict::Requeue } else { Verdict::Discard },
    };
    Ok(Some(match method {
        // The decoded method leaves out `prefetch_size`, which follows the two ids.
        Basic::Qos(_) if payload[4..8] != [0; 4] => {
            return Err(NOT_IMPLEMENTED.because("prefetch_size!=0"));
        }
        Basic::Qos(qos) => {
            ask(Request::Prefetch { count: qos.prefetch_count, is_shared: qos.global }, false)
        }
        Basic::Consume(consume) => {
            let definition = ConsumerDefinition {
                queue: consume.queue.into(),
                tag: consume.consumer_tag.into(),
                auto_ack: consume.no_ack,
                exclusive: consume.exclusive,
                arguments: consume.arguments,
            };
            ask(Request::Consume(definition), consume.nowait)
        }
        Basic::Cancel(cancel) => {
            ask(Request::Cancel { tag: cancel.consumer_tag.into() }, cancel.nowait)
        }
        // Some clients answer a cancel notification, though it asks for no answer.
        Basic::CancelOk(_) => return Ok(None),
        Basic::Get(get) => {
            ask(Request::Get { queue: get.queue.into(), auto_ack: get.no_ack }, false)
        }
        Basic::Reject(reject) => refuse(reject.delivery_tag, false, reject.requeue),
        Basic::Nack(nack) => refuse(nack.delivery_tag, nack.multiple, nack.requeue),
        Basic::Recover(basic::Recover { requeue: true }) => ask(Request::Recover, false),
        Basic::RecoverAsync(basic::RecoverAsync { requeue: true }) => ask(Request::Recover, true),
        Basic::Recover(_) | Basic::RecoverAsync(_) => {
            return Err(NOT_IMPLEMENTED.because("requeue=false"));
        }
        _ => return Err(from_client_only()),
    }))
}

fn translate_queue(method: queue::AMQPMethod) -> Result<Action, Refusal> {
    use queue::AMQPMethod as Queue;
    let binding = |ends, key, arguments| binding(DestinationName::Queue, ends, key, arguments);
    Ok(match method {
        Queue::Declare(queue::Declare {
            queue,
            passive,
            durable,
            exclusive,
            auto_delete,
            nowait,
            arguments,
        }) => {
            let definition = QueueDefinition {
                name: clean(queue),
                durable,
                exclusive,
                auto_delete,
                arguments,
                ..Default::default()
            };
            ask(Request::DeclareQueue { definition, passive }, nowait)
        }
        Queue::Delete(queue::Delete { queue, if_unused, if_empty, nowait }) => ask(
            Request::DeleteQueue {
                name: clean(queue),
                if_unused,
                if_empty,
                awaited: Default::default(),
            },
            nowait,
        ),
        Queue::Purge(purge) => ask(
            Request::PurgeQueue { name: purge.queue.into(), awaited: Default::default() },
            purge.nowait,
        ),
        Queue::Bind(bind) => ask(
            Request::Bind(binding([bind.exchange, bind.queue], bind.routing_key, bind.arguments)),
            bind.nowait,
        ),
        Queue::Unbind(queue::Unbind { queue, exchange, routing_key, arguments }) => {
            ask(Request::Unbind(binding([exchange, queue], routing_key, arguments)), false)
        }
        _ => return Err(from_client_only()),
    })
}

fn translate_exchange(method: exchange::AMQPMethod) -> Result<Action, Refusal> {
    use exchange::AMQPMethod as Exchange;
    let binding = |ends, key, arguments| binding(DestinationName::Exchange, ends, key, arguments);
    Ok(match method {
        Exchange::Declare(declare) => {
            let exchange::Declare {
                passive,
                durable,
                auto_delete,
                internal,
                nowait,
                arguments,
                ..
            } = declare;
            let (name, kind) = (clean(declare.exchange), declare.kind.into());
            let definition =
                ExchangeDefinition { name, kind, durable, auto_delete, internal, arguments };
            ask(Request::DeclareExchange { definition, passive }, nowait)
        }
        Exchange::Delete(exchange::Delete { exchange, if_unused, nowait }) => {
            ask(Request::DeleteExchange { name: clean(exchange), if_unused }, nowait)
        }
        Exchange::Bind(exchange::Bind { destination, source, routing_key, nowait, arguments }) => {
            ask(Request::Bind(binding([source, destination], routing_key, arguments)), nowait)
        }
        Exchange::Unbind(exchange::Unbind {
            destination,
            source,
            routing_key,
            nowait,
            arguments,
        }) => ask(Request::Unbind(binding([source, destination], routing_key, arguments)), nowait),
        _ => return Err(from_client_only()),
    })
}

/// AMQP counts messages in 32 bits.
pub(super) fn clamp(count: u64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

/// The method that answers the one that `origin` names.
pub(super) fn reply(origin: Origin, reply: Reply) -> Method {
    macro_rules! method {
        ($class:ident, $module:ident::$name:ident $fields:tt) => {
            Method::$class($module::AMQPMethod::$name($module::$name $fields))
        };
    }
    match (reply, origin.0, origin.1) {
        (Reply::Queue { name, messages, consumers }, ..) => {
            let (message_count, consumer_count) = (clamp(messages), clamp(consumers as u64));
            method!(Queue, queue::DeclareOk { queue: name.into(), message_count, consumer_count })
        }
        (Reply::Removed(count), _, queue::Purge::METHOD_ID) => {
            method!(Queue, queue::PurgeOk { message_count: clamp(count) })
        }
        (Reply::Removed(count), ..) => {
            method!(Queue, queue::DeleteOk { message_count: clamp(count) })
        }
        (Reply::Consumer { tag }, _, basic::Consume::METHOD_ID) => {
            method!(Basic, basic::ConsumeOk { consumer_tag: tag.into() })
        }
        (Reply::Consumer { tag }, ..) => {
            method!(Basic, basic::CancelOk { consumer_tag: tag.into() })
        }
        (Reply::Done, class, method) => match (class, method) {
            (connection::CLASS_ID, connection::UpdateSecret::METHOD_ID) => {
                method!(Connection, connection::UpdateSecretOk {})
            }
            (access::CLASS_ID, access::Request::METHOD_ID) => method!(Access, access::RequestOk {}),
            (channel::CLASS_ID, channel::Open::METHOD_ID) => method!(Channel, channel::OpenOk {}),
            (channel::CLASS_ID, channel::Close::METHOD_ID) => method!(Channel, channel::CloseOk {}),
            (channel::CLASS_ID, channel::Flow::METHOD_ID) => {
                method!(Channel, channel::FlowOk { active: true })
            }
            (exchange::CLASS_ID, exchange::Declare::METHOD_ID) => {
                method!(Exchange, exchange::DeclareOk {})
            }
            (exchange::CLASS_ID, exchange::Delete::METHOD_ID) => {
                method!(Exchange, exchange::DeleteOk {})
            }
            (exchange::CLASS_ID, exchange::Bind::METHOD_ID) => {
                method!(Exchange, exchange::BindOk {})
            }
            (exchange::CLASS_ID, exchange::Unbind::METHOD_ID) => {
                method!(Exchange, exchange::UnbindOk {})
            }
            (queue::CLASS_ID, queue::Bind::METHOD_ID) => method!(Queue, queue::BindOk {}),
            (queue::CLASS_ID, queue::Unbind::METHOD_ID) => method!(Queue, queue::UnbindOk {}),
            (basic::CLASS_ID, basic::Qos::METHOD_ID) => method!(Basic, basic::QosOk {}),
            (basic::CLASS_ID, basic::Get::METHOD_ID) => method!(Basic, basic::GetEmpty {}),
            (basic::CLASS_ID, basic::Recover::METHOD_ID) => method!(Basic, basic::RecoverOk {}),
            (confirm::CLASS_ID, confirm::Select::METHOD_ID) => {
                method!(Confirm, confirm::SelectOk {})
            }
            (tx::CLASS_ID, tx::Select::METHOD_ID) => method!(Tx, tx::SelectOk {}),
            (tx::CLASS_ID, tx::Commit::METHOD_ID) => method!(Tx, tx::CommitOk {}),
            (tx::CLASS_ID, tx::Rollback::METHOD_ID) => method!(Tx, tx::RollbackOk {}),
            _ => unreachable!("{origin:?} is never translated to a request"),
        },
    }
}
