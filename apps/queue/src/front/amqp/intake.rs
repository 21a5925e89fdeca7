//! An open connection's frames, turned into commands. It tracks only what framing needs: which
//! channels are open, and their messages in the making.

use plainsail_amqp::wire::{
    self, Decoded, Frame, FrameKind, FrameReader, Method, basic, channel, connection,
};

use super::content::{Arena, Assembly, Sink};
use super::handshake::Agreement;
use super::refusal::{
    CHANNEL_ERROR, COMMAND_INVALID, NOT_ALLOWED, NOT_IMPLEMENTED, RESOURCE_ERROR, Refusal,
    UNEXPECTED_FRAME,
};
use super::requests;
use crate::broker::port::{Account, Action, ByNumber, Command, Origin, Verdict};
use crate::config::Config;
use crate::front::limits::MessageLimits;

const PUBLISH: Origin = Origin(basic::CLASS_ID, basic::Publish::METHOD_ID);
const UPDATE_SECRET: Origin = Origin(connection::CLASS_ID, connection::UpdateSecret::METHOD_ID);
/// Room for the unfinished messages of other channels, beside one of the largest size.
const UNFINISHED_BYTES_SPARE: usize = 64 << 20;

pub(super) enum Flow {
    Open,
    /// The client has sent `connection.close`.
    ClientClosed,
    /// The client has answered ours.
    CloseAnswered,
}

pub(super) struct Intake<'a> {
    limits: MessageLimits<'a>,
    channel_max: u16,
    /// Those that are open.
    channels: ByNumber<Assembly>,
    unfinished_bytes: usize,
    arena: Arena,
    commands: Vec<Command>,
}

impl<'a> Intake<'a> {
    pub fn new(agreement: &'a Agreement, config: &Config, account: &Account) -> Self {
        Intake {
            limits: MessageLimits::new(&agreement.user, config),
            channel_max: agreement.channel_max,
            channels: ByNumber::default(),
            unfinished_bytes: 0,
            arena: Arena::new(account.set_aside()),
            commands: Vec::new(),
        }
    }

    /// Works through the whole frames that `frames` holds.
    pub fn take_buffered(&mut self, frames: &mut FrameReader) -> Result<Flow, Refusal> {
        while let Some(frame) = frames.next_frame()? {
            match (frame.kind, frame.channel) {
                (FrameKind::Heartbeat, 0) => {}
                // A password does not run out, so there is nothing to renew. RabbitMQ agrees to any.
                (FrameKind::Method, 0) if matches!(origin_of(frame.payload), UPDATE_SECRET) => {
                    self.commands.push(requests::echo(UPDATE_SECRET))
                }
                (FrameKind::Method, 0) => return connection_method(frame.payload),
                (FrameKind::Heartbeat, _) | (_, 0) => {
                    let reason =
                        format!("a {:?} frame cannot be on channel {}", frame.kind, frame.channel);
                    return Err(UNEXPECTED_FRAME.because(reason));
                }
                _ => self.channel_frame(frame)?,
            }
        }
        Ok(Flow::Open)
    }

    pub fn unfinished_bytes(&self) -> usize {
        self.unfinished_bytes
    }

    pub fn take_commands(&mut self) -> Option<Vec<Command>> {
        let count = self.commands.len();
        (count > 0).then(|| {
            self.arena.end_batch();
            std::mem::replace(&mut self.commands, Vec::with_capacity(count))
        })
    }

    #[inline]
    fn channel_frame(&mut self, frame: Frame<'_>) -> Result<(), Refusal> {
        let Some(assembly) = self.channels.get_mut(frame.channel) else {
            return self.closed_channel_frame(frame);
        };
        self.unfinished_bytes -= assembly.buffered_bytes();
        let is_content = matches!(frame.kind, FrameKind::Header | FrameKind::Body);
        let origin = if is_content { PUBLISH } else { origin_of(frame.payload) };
        let sink = Sink { commands: &mut self.commands, channel: frame.channel, origin };
        let outcome = match frame.kind {
            FrameKind::Header => {
                assembly.header(frame.payload, &self.limits, &mut self.arena, sink)
            }
            FrameKind::Body => assembly.body(frame.payload, &mut self.arena, sink),
            _ if is_closing(origin) => return self.close_channel(frame),
            _ => method(assembly, frame.payload, sink),
        };
        self.unfinished_bytes += assembly.buffered_bytes();
        outcome.map_err(|refusal| refusal.of(origin))?;
        let limit = self.limits.body_bytes_max as usize + UNFINISHED_BYTES_SPARE;
        if self.unfinished_bytes > limit {
            let reason = format!("a connection's unfinished messages hold at most {limit} bytes");
            return Err(RESOURCE_ERROR.because(reason).of(PUBLISH));
        }
        Ok(())
    }

    /// Even in the middle of a message: the client may have heard that the channel has failed.
    fn close_channel(&mut self, frame: Frame<'_>) -> Result<(), Refusal> {
        self.channels.remove(frame.channel);
        self.push_request(frame)
    }

    fn closed_channel_frame(&mut self, frame: Frame<'_>) -> Result<(), Refusal> {
        let (number, origin) = (frame.channel, origin_of(frame.payload));
        match (frame.kind, origin) {
            (FrameKind::Method, Origin(channel::CLASS_ID, channel::Open::METHOD_ID)) => {
                if self.channels.len() >= self.channel_max.into() {
                    let reason = format!(
                        "number of channels opened ({}) has reached the negotiated channel_max ({})",
                        self.channels.len(),
                        self.channel_max
                    );
                    return Err(NOT_ALLOWED.because(reason).of(origin));
                }
                self.channels.insert(number, Assembly::default());
                self.commands.push(requests::open(frame.channel, origin));
                Ok(())
            }
            // Its close crossed ours.
            (FrameKind::Method, Origin(channel::CLASS_ID, channel::CloseOk::METHOD_ID)) => Ok(()),
            (FrameKind::Method, _) => {
                Err(CHANNEL_ERROR.because("expected 'channel.open'").of(origin))
            }
            _ => {
                Err(UNEXPECTED_FRAME
                    .because(format!("content on channel {number}, which is not open")))
            }
        }
    }

    fn push_request(&mut self, frame: Frame<'_>) -> Result<(), Refusal> {
        let origin = origin_of(frame.payload);
        let sink = Sink { commands: &mut self.commands, channel: frame.channel, origin };
        method(&mut Assembly::default(), frame.payload, sink).map_err(|refusal| refusal.of(origin))
    }
}

#[inline]
fn origin_of(payload: &[u8]) -> Origin {
    let (class, method) = wire::method_ids(payload);
    Origin(class, method)
}

fn is_closing(origin: Origin) -> bool {
    matches!(
        origin,
        Origin(channel::CLASS_ID, channel::Close::METHOD_ID | channel::CloseOk::METHOD_ID)
    )
}

#[inline]
fn method(assembly: &mut Assembly, payload: &[u8], sink: Sink<'_>) -> Result<(), Refusal> {
    if !assembly.is_idle() {
        return Err(
            UNEXPECTED_FRAME.because("expected the content of 'basic.publish', got a method")
        );
    }
    match wire::decode_method(payload)? {
        Decoded::Publish(publish) if publish.immediate => {
            return Err(NOT_IMPLEMENTED.because("immediate=true"));
        }
        Decoded::Publish(publish) => assembly.begin(&publish),
        Decoded::Ack(basic::Ack { delivery_tag: tag, multiple }) => {
            sink.put(Action::Settle { tag, multiple, verdict: Verdict::Ack })
        }
        Decoded::Deliver(_) => {
            return Err(COMMAND_INVALID.because("only a server sends this method"));
        }
        Decoded::Other(method) => {
            if let Some(action) = requests::translate(*method, payload)? {
                sink.put(action);
            }
        }
    }
    Ok(())
}

fn connection_method(payload: &[u8]) -> Result<Flow, Refusal> {
    let origin = origin_of(payload);
    let decoded = wire::decode_method(payload).map_err(|error| Refusal::from(error).of(origin))?;
    let refusal = match decoded {
        Decoded::Other(method) => match *method {
            Method::Connection(connection::AMQPMethod::Close(_)) => return Ok(Flow::ClientClosed),
            Method::Connection(connection::AMQPMethod::CloseOk(_)) => {
                return Ok(Flow::CloseAnswered);
            }
            Method::Connection(_) => COMMAND_INVALID.because("the connection is open already"),
            _ => CHANNEL_ERROR.because("this method needs a channel"),
        },
        _ => CHANNEL_ERROR.because("this method needs a channel"),
    };
    Err(refusal.of(origin))
}
