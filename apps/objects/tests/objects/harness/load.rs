//! Clients that keep putting and deleting objects, and remember what they were told.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use super::{Api, BATCH, content, wait_until};

const CLIENTS: u64 = 4;
const PUTS_PER_CLIENT_MAX: u64 = 2000;

struct Attempt {
    seed: u64,
    /// If the put was answered.
    id: Option<String>,
    /// If a delete was answered.
    is_deleted: bool,
}

pub struct Load {
    puts: Arc<Mutex<Vec<Attempt>>>,
    is_over: Arc<AtomicBool>,
    clients: Vec<JoinHandle<()>>,
}

fn content_of(seed: u64) -> Vec<u8> {
    content(seed, if seed % 7 == 3 { BATCH + 5000 } else { 3000 })
}

fn wants_lock(seed: u64) -> bool {
    seed % 5 == 2
}

fn wants_delete(seed: u64) -> bool {
    seed % 5 == 3
}

/// Whether it was done. Unlike a put, it can fail in an outage.
fn delete(api: &Api, id: &str) -> bool {
    let reply = api.try_call(&format!("DELETE /v1/objects/{id}"), &[], "");
    reply.is_ok_and(|reply| reply.status != 503 && reply.expect(204).body.is_empty())
}

fn put(api: &Api, seed: u64) -> Option<String> {
    let line = format!("POST /v1/groups/replays/objects?lock={}", wants_lock(seed));
    let reply = api.try_call(&line, &[("idempotency-key", &seed.to_string())], &content_of(seed));
    Some(reply.ok()?.id())
}

impl Load {
    /// A client ends when its connection breaks. Any answer to a put but 201 fails the test.
    pub fn start(api: &Api, round: u64) -> Load {
        let mut load = Load { puts: Arc::default(), is_over: Arc::default(), clients: Vec::new() };
        for client in 0..CLIENTS {
            let (api, puts, is_over) = (api.clone(), load.puts.clone(), load.is_over.clone());
            let first = (round * CLIENTS + client) * PUTS_PER_CLIENT_MAX;
            load.clients.push(thread::spawn(move || {
                for seed in first..first + PUTS_PER_CLIENT_MAX {
                    let id = put(&api, seed);
                    let is_deleted =
                        wants_delete(seed) && id.as_ref().is_some_and(|id| delete(&api, id));
                    puts.lock().push(Attempt { seed, id: id.clone(), is_deleted });
                    if id.is_none() || is_over.load(Ordering::SeqCst) {
                        return;
                    }
                }
            }));
        }
        load
    }

    pub fn await_more(&self, count: usize) {
        let goal = self.puts.lock().len() + count;
        wait_until("more puts", || self.puts.lock().len() >= goal);
    }

    pub fn end(&mut self) {
        self.is_over.store(true, Ordering::SeqCst);
        self.clients.drain(..).for_each(|client| client.join().unwrap());
    }

    /// Checks the answered calls and retries the others. Returns how many records there should be.
    pub fn check(&mut self, api: &Api) -> usize {
        self.end();
        let (mut puts, mut ids) = (self.puts.lock(), BTreeSet::new());
        let mut records = 0;
        for Attempt { seed, id, is_deleted } in puts.iter_mut() {
            let id = id.get_or_insert_with(|| put(api, *seed).unwrap());
            assert!(ids.insert(id.clone()), "{id} was handed out twice");
            if wants_delete(*seed) {
                *is_deleted = *is_deleted || api.get(id).status == 404 || delete(api, id);
                api.lacks(id);
                continue;
            }
            api.has(id, &content_of(*seed));
            assert_eq!(api.describe(id)["locked"], wants_lock(*seed));
            records += 1 + usize::from(wants_lock(*seed));
        }
        records
    }
}
