//! A relay in front of a `mongod`, which can keep one request back and deliver it late.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use memchr::memmem;
use parking_lot::Mutex;

use super::{Mongod, wait_until};

#[derive(Clone, PartialEq)]
enum Stage {
    Idle,
    /// For the next request that has this command and collection at its start.
    Watching(Vec<u8>, Vec<u8>),
    Holding,
    Released,
}

pub struct Relay {
    port: u16,
    stage: Arc<Mutex<Stage>>,
    is_closed: Arc<AtomicBool>,
}

impl Relay {
    pub fn to(mongod: &Mongod) -> Relay {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, stage) =
            (listener.local_addr().unwrap().port(), Arc::new(Mutex::new(Stage::Idle)));
        let is_closed = Arc::<AtomicBool>::default();
        let (target, shared) = (mongod.address(), (stage.clone(), is_closed.clone()));
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(&target) else { continue };
                let (stage, is_closed) = shared.clone();
                thread::spawn(move || relay(client, server, &stage, &is_closed));
            }
        });
        Relay { port, stage, is_closed }
    }

    pub fn url(&self) -> String {
        format!("mongodb://127.0.0.1:{}/objects?directConnection=true", self.port)
    }

    pub fn hold_next(&self, command: &str, collection_prefix: &str) {
        *self.stage.lock() =
            Stage::Watching(format!("\x02{command}\0").into(), collection_prefix.into());
    }

    /// While a request is held, no other gets through.
    pub fn close_while_holding(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
    }

    /// Returns once `mongod` has answered the request.
    #[track_caller]
    pub fn release(&self) {
        assert!(std::mem::replace(&mut *self.stage.lock(), Stage::Released) == Stage::Holding);
        wait_until("the late request's reply", || *self.stage.lock() == Stage::Idle);
    }
}

fn read_message(stream: &mut TcpStream) -> Option<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length).ok()?;
    let mut message = length.to_vec();
    message.resize(u32::from_le_bytes(length) as usize, 0);
    stream.read_exact(&mut message[4..]).ok().map(|()| message)
}

fn relay(
    mut client: TcpStream,
    mut server: TcpStream,
    stage: &Mutex<Stage>,
    is_closed: &AtomicBool,
) {
    let is_late = &Mutex::new(false);
    let (mut to_client, mut from_server) =
        (client.try_clone().unwrap(), server.try_clone().unwrap());
    thread::scope(|scope| {
        scope.spawn(move || {
            while let Some(reply) = read_message(&mut from_server) {
                if std::mem::take(&mut *is_late.lock()) {
                    *stage.lock() = Stage::Idle;
                }
                let _ = to_client.write_all(&reply);
            }
            let _ = to_client.shutdown(Shutdown::Both);
        });
        while let Some(request) = read_message(&mut client) {
            let has =
                |part: &[u8]| memmem::find(&request[..request.len().min(100)], part).is_some();
            let mut now = stage.lock();
            if matches!(&*now, Stage::Watching(command, name) if has(command) && has(name)) {
                *now = Stage::Holding;
                drop(now);
                wait_until("the release", || *stage.lock() == Stage::Released);
                *is_late.lock() = true;
            } else if *now == Stage::Holding && is_closed.load(Ordering::SeqCst) {
                break;
            } else {
                drop(now);
            }
            let _ = server.write_all(&request);
        }
        let _ = server.shutdown(Shutdown::Write);
    });
}
