//! One WebSocket's life. The handler runs on the connection's coroutine; one child reads, and another
//! waits for the server to stop.

use std::io::{self, Read, Write};
use std::mem;
use std::net::Shutdown;
use std::time::Duration;

use tungstenite::protocol::frame::coding::CloseCode;
use tungstenite::protocol::{CloseFrame, Role, WebSocketConfig, WebSocketContext};
use tungstenite::{Error as Failure, Message as Frame};

use super::{Message, WebSocket};
use crate::net::{InputBuffer, Stream};
use crate::server::{Connection, with_last_chance};
use crate::sync::{self, SendError, Sender};
use crate::{WaitError, log_limited, time};

const READ_BUFFER_BYTES: usize = 4096;
/// How long the client has to answer our close.
const CLOSE_TIME_MAX: Duration = Duration::from_secs(1);

pub(super) struct Session<'a> {
    stream: &'a Stream,
    /// Never held while parked, so a slow write does not hold up reading.
    protocol: parking_lot::Mutex<Protocol>,
    /// Held from taking the output until it is written, which keeps frames whole and in order.
    writing: sync::Mutex<()>,
    write_timeout: Duration,
    /// To the handler, until the reader ends or the server stops.
    deliver: parking_lot::Mutex<Option<Sender<Message>>>,
}

struct Protocol {
    context: WebSocketContext,
    output: Vec<u8>,
}

/// What `tungstenite` takes for a socket that never blocks.
struct Buffers<'a> {
    input: &'a mut InputBuffer,
    output: &'a mut Vec<u8>,
}

impl Read for Buffers<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.input.take(buffer) {
            0 => Err(io::ErrorKind::WouldBlock.into()),
            count => Ok(count),
        }
    }
}

impl Write for Buffers<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.output.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn run(
    connection: &mut Connection,
    bytes_max: Option<u64>,
    serve: impl FnOnce(&WebSocket<'_>) -> io::Result<()>,
) -> io::Result<()> {
    let input = mem::take(&mut connection.input);
    let (limits, silence_max, stop) =
        (connection.limits(), connection.silence_max(), connection.stop_signal());
    let bytes_max = usize::try_from(bytes_max.unwrap_or(limits.max_body_bytes)).ok();
    let config = WebSocketConfig::default()
        .read_buffer_size(READ_BUFFER_BYTES)
        .write_buffer_size(0)
        .max_frame_size(bytes_max)
        .max_message_size(bytes_max);
    let context = WebSocketContext::new(Role::Server, Some(config));
    let (deliver, incoming) = sync::channel(1);
    let session = &Session {
        stream: connection.stream(),
        protocol: Protocol { context, output: Vec::new() }.into(),
        writing: sync::Mutex::new(()),
        write_timeout: limits.write_timeout,
        deliver: Some(deliver).into(),
    };
    crate::scope(|scope| {
        let talk = || {
            let read = move || {
                let _ = session.read_all(input, silence_max);
                session.end_messages();
            };
            let reader = scope.spawn_local_named("WebSocket reader", read)?;
            // The socket stays open, so that the handler can answer the message that it has.
            let watch = || stop.wait().map(|()| session.end_messages());
            scope.spawn_local_named("WebSocket watcher", watch)?;

            let served = serve(&WebSocket { session, incoming });
            let is_stopping = stop.is_given() || crate::is_cancelled();
            let was_ended = reader.is_finished() || !session.is_open() || is_stopping;
            let fault = served.err().filter(|_| !was_ended);
            if let Some(error) = &fault {
                log_limited!(log::Level::Warn, "a WebSocket's handler failed: {error}");
            }
            session.close(match fault {
                Some(_) => CloseCode::Error,
                None if is_stopping => CloseCode::Away,
                None => CloseCode::Normal,
            });
            let _ = time::timeout(CLOSE_TIME_MAX, || reader.wait());
            Ok(())
        };
        let talked = talk();
        scope.cancel();
        talked
    })
}

impl Session<'_> {
    fn step<T>(
        &self,
        input: &mut InputBuffer,
        action: impl FnOnce(&mut WebSocketContext, &mut Buffers<'_>) -> T,
    ) -> T {
        let Protocol { context, output } = &mut *self.protocol.lock();
        action(context, &mut Buffers { input, output })
    }

    fn end_messages(&self) {
        self.deliver.lock().take();
    }

    fn is_open(&self) -> bool {
        self.protocol.lock().context.can_write()
    }

    pub fn send(&self, frame: Frame) -> io::Result<()> {
        let _turn = self.writing.lock()?;
        self.step(&mut InputBuffer::default(), |context, buffers| {
            context.write(buffers, frame).and_then(|()| context.flush(buffers)).map_err(drop)
        })
        .map_err(|()| io::Error::new(io::ErrorKind::BrokenPipe, "the WebSocket is closed"))?;
        self.write_output()
    }

    /// Sends what reading has queued: a pong, or the answer to a close.
    fn send_replies(&self) -> io::Result<()> {
        if self.protocol.lock().output.is_empty() {
            return Ok(());
        }
        let _turn = self.writing.lock()?;
        self.write_output()
    }

    fn write_output(&self) -> io::Result<()> {
        let output = mem::take(&mut self.protocol.lock().output);
        let (mut unsent, mut stream) = (&output[..], self.stream);
        while !unsent.is_empty() {
            // Nothing may follow half a frame.
            let count = time::timeout(self.write_timeout, || stream.write(unsent))
                .inspect_err(|_| drop(self.stream.shutdown(Shutdown::Both)))?;
            unsent = &unsent[count..];
        }
        Ok(())
    }

    /// Does nothing if either side has closed already.
    fn close(&self, code: CloseCode) {
        let frame = Frame::Close(Some(CloseFrame { code, reason: "".into() }));
        let _ = with_last_chance(|| self.send(frame));
    }

    fn read_all(&self, mut input: InputBuffer, silence_max: Duration) -> io::Result<()> {
        loop {
            let read = self.step(&mut input, |context, buffers| context.read(buffers));
            self.send_replies()?;
            let message = match read {
                Ok(Frame::Text(text)) => Message::Text(text.as_str().into()),
                Ok(Frame::Binary(bytes)) => Message::Binary(bytes.into()),
                Ok(_) => continue,
                Err(Failure::Io(_)) => {
                    self.fill(&mut input, silence_max)?;
                    continue;
                }
                Err(failure) => {
                    self.close(match failure {
                        Failure::Capacity(_) => CloseCode::Size,
                        Failure::Utf8(_) => CloseCode::Invalid,
                        _ => CloseCode::Protocol,
                    });
                    return Ok(());
                }
            };
            // If the handler has returned, reading goes on until the client's close.
            let deliver = self.deliver.lock().clone();
            if let Some(Err(SendError::Wait(_, error))) = deliver.map(|it| it.send(message)) {
                return Err(error.into());
            }
        }
    }

    /// Halfway through the longest silence it pings, so that only a client that is gone stays silent.
    fn fill(&self, input: &mut InputBuffer, silence_max: Duration) -> io::Result<()> {
        let mut fill = || time::timeout(silence_max / 2, || input.fill(self.stream));
        let count = match fill() {
            Err(error) if WaitError::of(&error) == Some(WaitError::TimedOut) => {
                self.send(Frame::Ping(Vec::new().into())).and_then(|()| fill())?
            }
            filled => filled?,
        };
        if count == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
    }
}
