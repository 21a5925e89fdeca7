//! From the protocol header to `connection.open-ok`.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use plainsail::net::Stream;
use plainsail::sync::{self, Receiver, Sender};
use plainsail_amqp::wire::connection::{self, AMQPMethod as Step};
use plainsail_amqp::wire::{self, Decoded, FieldTable, FrameKind, FrameReader, Method, Value};

use super::outlet::{AmqpOutlet, Chunk};
use super::peer::Peer;
use super::refusal::{self, ACCESS_REFUSED, COMMAND_INVALID, Ending, NOT_ALLOWED, Refusal};
use crate::access::{Attempt, Denial, Logins, User};
use crate::broker::port::{Client, ConnectionDetails, Origin};
use crate::broker::{BrokerHandle, ConnectionHandle};
use crate::config::Config;
use crate::model::RABBITMQ_VERSION;

pub(super) const FRAME_BYTES_MAX_BEFORE_TUNING: usize = 16 << 10;
const FRAME_BYTES_MAX: u32 = 128 << 10;
const CHANNELS_MAX: u16 = 2047;
const LOGGED_NAME_BYTES_MAX: usize = 255;

const CAPABILITIES: [&str; 9] = [
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "consumer_priorities",
    "direct_reply_to",
    "exchange_exchange_bindings",
    "per_consumer_qos",
    "publisher_confirms",
];

/// What the two sides have settled.
#[derive(Clone)]
pub(super) struct Agreement {
    pub user: Arc<User>,
    pub channel_max: u16,
    pub frame_max: usize,
    pub heartbeat: Option<Duration>,
    pub hears_cancels: bool,
    pub hears_blocking: bool,
}

pub(super) struct Accepted {
    pub handle: ConnectionHandle,
    pub agreement: Agreement,
    pub output: Sender<Chunk>,
    pub chunks: Receiver<Chunk>,
}

/// Who has connected, for the log.
pub(super) struct Names {
    pub user: String,
    pub vhost: String,
    /// What it calls itself, or else its library.
    pub client: String,
}

pub(super) fn perform(
    mut stream: &Stream,
    frames: &mut FrameReader,
    peer: &Peer,
    broker: &BrokerHandle,
    logins: &Logins,
    config: &Config,
) -> Result<(Accepted, Names), Ending> {
    let mut header = [0; 8];
    stream.read_exact(&mut header)?;
    // Old py-amqp sends the second, and RabbitMQ takes it for 0-9-1.
    if header != wire::PROTOCOL_HEADER && header != *b"AMQP\x01\x01\x00\x09" {
        super::turn_away(stream, &wire::PROTOCOL_HEADER)?;
        return Err(io::Error::other("it does not speak AMQP 0-9-1").into());
    }

    let certified = peer.certified_name(config);
    send(stream, Step::Start(start(certified.is_some())))?;
    let Step::StartOk(start_ok) = receive(stream, frames)? else {
        return Err(out_of_turn("start-ok"));
    };
    let can = |capability| has_capability(&start_ok.client_properties, capability);
    let Some(user) = authenticate(&start_ok, peer, certified, logins)? else {
        if can("authentication_failure_close") {
            let mechanism = start_ok.mechanism.as_str();
            let reason = format!("Login was refused using authentication mechanism {mechanism}.");
            super::refuse(stream, frames, &ACCESS_REFUSED.because(reason));
        }
        // The denial is in the log already, at a bounded rate.
        return Err(Ending::Lost(io::ErrorKind::PermissionDenied.into()));
    };

    let heartbeat = config.heartbeat_seconds;
    send(
        stream,
        Step::Tune(connection::Tune {
            channel_max: CHANNELS_MAX,
            frame_max: FRAME_BYTES_MAX,
            heartbeat,
        }),
    )?;
    let Step::TuneOk(tune_ok) = receive(stream, frames)? else {
        return Err(out_of_turn("tune-ok"));
    };
    let frame_bytes_min = wire::FRAME_BYTES_MIN as u32;
    let agreement = Agreement {
        user,
        channel_max: negotiate("channel_max", tune_ok.channel_max, 1, CHANNELS_MAX)?,
        frame_max: negotiate("frame_max", tune_ok.frame_max, frame_bytes_min, FRAME_BYTES_MAX)?
            as usize,
        heartbeat: (tune_ok.heartbeat > 0).then(|| Duration::from_secs(tune_ok.heartbeat.into())),
        hears_cancels: can("consumer_cancel_notify"),
        hears_blocking: can("connection.blocked"),
    };
    // RabbitMQ lets a frame's payload alone reach frame_max, and some clients count on that.
    frames.set_frame_max(agreement.frame_max + wire::FRAME_OVERHEAD_BYTES);

    let Step::Open(open) = receive(stream, frames)? else { return Err(out_of_turn("open")) };
    let refuse =
        |refusal: Refusal| refusal.of(Origin(connection::CLASS_ID, connection::Open::METHOD_ID));
    // Only here do all clients show the reason.
    if peer.is_spare {
        return Err(refuse(NOT_ALLOWED.because(super::SERVER_IS_FULL)).into());
    }
    // The broker bounds what is in this channel, in bytes.
    let (output, chunks) = sync::channel(usize::MAX);
    let outlet = Box::new(AmqpOutlet::new(output.clone(), agreement.clone()));
    let details = ConnectionDetails {
        peer: (peer.address.ip().to_canonical(), peer.address.port()).into(),
        is_tls: peer.is_tls,
        auth_mechanism: start_ok.mechanism.into(),
        channel_max: agreement.channel_max,
        frame_max: agreement.frame_max,
        heartbeat_seconds: tune_ok.heartbeat,
        client_properties: start_ok.client_properties,
    };
    let own_name =
        details.client_property("connection_name").or(details.client_property("product"));
    let own_name = own_name.unwrap_or_default();
    let names = Names {
        user: agreement.user.name.clone(),
        vhost: open.virtual_host.into(),
        client: own_name[..own_name.floor_char_boundary(LOGGED_NAME_BYTES_MAX)].into(),
    };
    let client = Client {
        name: peer.connection_name(),
        user: names.user.clone(),
        connection: Some(details),
    };
    let handle = broker
        .attach(&names.vhost, client, outlet)?
        .map_err(|error| refuse(Refusal::from(&error)))?;
    send(stream, Step::OpenOk(connection::OpenOk {}))?;
    Ok((Accepted { handle, agreement, output, chunks }, names))
}

fn start(is_certified: bool) -> connection::Start {
    let mut capabilities = FieldTable::default();
    for name in CAPABILITIES {
        capabilities.insert(name.into(), Value::Boolean(true));
    }
    let mut server_properties = FieldTable::default();
    server_properties
        .insert("product".into(), Value::LongString("Plainsail".into()))
        .insert("version".into(), Value::LongString(RABBITMQ_VERSION.into()))
        .insert("plainsail_version".into(), Value::LongString(env!("CARGO_PKG_VERSION").into()))
        .insert("platform".into(), Value::LongString("Rust".into()))
        .insert("capabilities".into(), Value::FieldTable(capabilities));
    let external = if is_certified { " EXTERNAL" } else { "" };
    let (mechanisms, locales) = (format!("PLAIN AMQPLAIN{external}").into(), "en_US".into());
    connection::Start { version_major: 0, version_minor: 9, server_properties, mechanisms, locales }
}

fn has_capability(properties: &FieldTable, name: &str) -> bool {
    let capabilities = properties.inner().get("capabilities").and_then(Value::as_field_table);
    capabilities.and_then(|table| table.inner().get(name)) == Some(&Value::Boolean(true))
}

/// `None` if the login is denied.
fn authenticate(
    start_ok: &connection::StartOk,
    peer: &Peer,
    certified: Option<&str>,
    logins: &Logins,
) -> Result<Option<Arc<User>>, Ending> {
    let (mechanism, response) = (start_ok.mechanism.as_str(), start_ok.response.as_bytes());
    let (address, is_local) = (Some(peer.address.ip()), peer.is_local);
    let login = match mechanism {
        "EXTERNAL" => {
            return Ok(logins.log_in_by_certificate(certified, address, is_local).ok());
        }
        "PLAIN" => match response.splitn(3, |&byte| byte == 0).collect::<Vec<_>>()[..] {
            [_acting_as, user, password] => Some((user.to_vec(), password.to_vec())),
            _ => None,
        },
        "AMQPLAIN" => wire::decode_fields(response).ok().and_then(|fields| {
            let field =
                |name| Some(fields.inner().get(name)?.as_long_string()?.as_bytes().to_vec());
            field("LOGIN").zip(field("PASSWORD"))
        }),
        _ => {
            let reason = format!("unknown authentication mechanism '{mechanism}'");
            return Err(COMMAND_INVALID.because(reason).into());
        }
    };
    let (name, password) = login.unwrap_or_default();
    let attempt = Attempt { name: &name, password: &password, peer: address, is_local };
    match logins.log_in(&attempt) {
        // Clients give up after a refused login, and try again after a lost connection.
        Err(busy @ Denial::Busy) => Err(io::Error::other(busy).into()),
        outcome => Ok(outcome.ok()),
    }
}

/// 0 asks for no limit, which means ours.
fn negotiate<T>(name: &str, wanted: T, least: T, most: T) -> Result<T, Refusal>
where
    T: Copy + Default + Ord + std::fmt::Display,
{
    if wanted == T::default() {
        return Ok(most);
    }
    if (least..=most).contains(&wanted) {
        return Ok(wanted);
    }
    let reason =
        format!("negotiated {name} = {wanted} is outside the allowed range, {least} to {most}");
    Err(NOT_ALLOWED.because(reason).of(Origin(connection::CLASS_ID, connection::TuneOk::METHOD_ID)))
}

fn send(mut stream: &Stream, step: Step) -> io::Result<()> {
    stream.write_all(&refusal::encode(0, &Method::Connection(step)))
}

fn receive(stream: &Stream, frames: &mut FrameReader) -> Result<Step, Ending> {
    loop {
        let Some(frame) = frames.next_frame()? else {
            frames.fill(stream)?;
            continue;
        };
        if frame.kind == FrameKind::Heartbeat {
            continue;
        }
        if (frame.kind, frame.channel) == (FrameKind::Method, 0)
            && let Decoded::Other(method) = wire::decode_method(frame.payload)?
            && let Method::Connection(step) = *method
        {
            if !matches!(step, Step::Close(_)) {
                return Ok(step);
            }
            send(stream, Step::CloseOk(connection::CloseOk {}))?;
            return Err(io::Error::other("it closed during the handshake").into());
        }
        return Err(COMMAND_INVALID.because("the connection is not open yet").into());
    }
}

fn out_of_turn(expected: &str) -> Ending {
    COMMAND_INVALID.because(format!("expected 'connection.{expected}'")).into()
}
