//! A relay in front of a `mongod`, which can deliver a request late, lose a reply, or cut one
//! server off from its database.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::{mem, thread};

use memchr::memmem;
use parking_lot::Mutex;

use super::{Mongod, wait_until};

/// Which requests break their connection.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Cut {
    #[default]
    Nothing,
    Writes,
    Everything,
}

#[derive(Default, PartialEq)]
enum Stage {
    #[default]
    Idle,
    /// For the next request that has this command and collection at its start.
    Watching {
        command: String,
        collection_prefix: String,
        loses_reply: bool,
    },
    Holding,
    Released,
}

#[derive(Default)]
struct State {
    stage: Stage,
    cut: Cut,
    is_closed_while_holding: bool,
}

pub struct Relay {
    url: String,
    state: Arc<Mutex<State>>,
}

impl Relay {
    pub fn to(mongod: &Mongod) -> Relay {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let state = Arc::<Mutex<State>>::default();
        let (target, shared) = (mongod.address(), state.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(&target) else { continue };
                let state = shared.clone();
                thread::spawn(move || relay(client, server, &state));
            }
        });
        Relay {
            url: format!("mongodb://{address}/{}?directConnection=true", mongod.database),
            state,
        }
    }

    pub fn url(&self) -> String {
        self.url.clone()
    }

    pub fn hold_next(&self, command: &str, collection_prefix: &str) {
        self.watch(command, collection_prefix, false);
    }

    /// The request takes effect, and everything is cut in place of its reply.
    pub fn lose_reply_to_next(&self, command: &str, collection_prefix: &str) {
        self.watch(command, collection_prefix, true);
    }

    fn watch(&self, command: &str, collection_prefix: &str, loses_reply: bool) {
        let (command, collection_prefix) = (command.into(), collection_prefix.into());
        self.state.lock().stage = Stage::Watching { command, collection_prefix, loses_reply };
    }

    pub fn cut(&self, cut: Cut) {
        self.state.lock().cut = cut;
    }

    pub fn is_cut(&self) -> bool {
        self.state.lock().cut != Cut::Nothing
    }

    /// While a request is held, no other gets through.
    pub fn close_while_holding(&self) {
        self.state.lock().is_closed_while_holding = true;
    }

    /// Returns once `mongod` has answered the request.
    #[track_caller]
    pub fn release(&self) {
        assert!(mem::replace(&mut self.state.lock().stage, Stage::Released) == Stage::Holding);
        wait_until("the late request's reply", || self.state.lock().stage == Stage::Idle);
    }
}

fn read_message(stream: &mut TcpStream) -> Option<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length).ok()?;
    let mut message = length.to_vec();
    message.resize(u32::from_le_bytes(length) as usize, 0);
    stream.read_exact(&mut message[4..]).ok().map(|()| message)
}

fn mentions(request: &[u8], text: &str) -> bool {
    memmem::find(&request[..request.len().min(100)], text.as_bytes()).is_some()
}

fn is_command(request: &[u8], name: &str) -> bool {
    mentions(request, &format!("\x02{name}\0"))
}

impl State {
    fn blocks(&self, request: &[u8]) -> bool {
        match self.cut {
            Cut::Nothing => self.stage == Stage::Holding && self.is_closed_while_holding,
            Cut::Writes => ["insert", "update", "delete"].iter().any(|it| is_command(request, it)),
            Cut::Everything => true,
        }
    }

    /// If this is the request to watch for, whether its reply is to be lost.
    fn catch(&mut self, request: &[u8]) -> Option<bool> {
        let Stage::Watching { command, collection_prefix, loses_reply } = &self.stage else {
            return None;
        };
        let caught = (is_command(request, command) && mentions(request, collection_prefix))
            .then_some(*loses_reply)?;
        self.stage = Stage::Holding;
        Some(caught)
    }
}

fn relay(mut client: TcpStream, mut server: TcpStream, state: &Mutex<State>) {
    let caught = &Mutex::new(None);
    let (mut to_client, mut from_server) =
        (client.try_clone().unwrap(), server.try_clone().unwrap());
    thread::scope(|scope| {
        scope.spawn(move || {
            while let Some(reply) = read_message(&mut from_server) {
                if let Some(loses_reply) = caught.lock().take() {
                    state.lock().stage = Stage::Idle;
                    if loses_reply {
                        state.lock().cut = Cut::Everything;
                        break;
                    }
                }
                let _ = to_client.write_all(&reply);
            }
            let _ = to_client.shutdown(Shutdown::Both);
        });
        while let Some(request) = read_message(&mut client) {
            if state.lock().blocks(&request) {
                break;
            }
            let loses_reply = state.lock().catch(&request);
            if loses_reply == Some(false) {
                wait_until("the release", || state.lock().stage == Stage::Released);
            }
            *caught.lock() = loses_reply;
            let _ = server.write_all(&request);
        }
        let _ = server.shutdown(Shutdown::Write);
    });
}
