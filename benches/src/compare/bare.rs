//! What the disk and the loopback give a program that does nothing else.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;
use plainsail_benches::process::own_cpu_time;

use crate::table::Sample;

/// Half of the 1,000 that a publisher may have unconfirmed, as a broker syncs one half while the other arrives.
const MESSAGES_PER_SYNC: usize = 500;
const PREPARED_BYTES: usize = 128 << 20;
const RELAY_BUFFER_BYTES: usize = 256 << 10;
/// About what a transaction of one 256-byte message sends, writes and gets back.
const COMMIT_BYTES: usize = 330;

/// Returns messages a second. With `recycles`, it goes round in a file that it has written before, as
/// a log does with the files of consumed messages.
pub fn write_sequentially(
    folder: &Path,
    message_bytes: usize,
    recycles: bool,
    duration: Duration,
) -> Result<Sample> {
    let file = if recycles { prepared_file(folder)? } else { tempfile::tempfile_in(folder)? };
    let batch = vec![7; message_bytes * MESSAGES_PER_SYNC];
    let end = if recycles { PREPARED_BYTES - batch.len() } else { usize::MAX };
    let (started, cpu, mut messages) = (Instant::now(), own_cpu_time(), 0.0);
    for offset in (0..end).step_by(batch.len()).cycle().take_while(|_| started.elapsed() < duration)
    {
        file.write_all_at(&batch, offset as u64)?;
        file.sync_data()?;
        messages += MESSAGES_PER_SYNC as f64;
    }
    let cpu_micros = (own_cpu_time() - cpu).as_secs_f64() * 1e6 / messages;
    Ok(Sample { value: messages / started.elapsed().as_secs_f64(), cpu_micros })
}

fn prepared_file(folder: &Path) -> io::Result<File> {
    let mut file = tempfile::tempfile_in(folder)?;
    file.write_all(&vec![0; PREPARED_BYTES])?;
    file.sync_all().map(|()| file)
}

/// A thread that reads what has arrived, overwrites a file with it, syncs, and sends it back.
pub struct Relay {
    pub client: TcpStream,
    server: JoinHandle<io::Result<Duration>>,
}

impl Relay {
    pub fn start(folder: &Path) -> Result<Relay> {
        let (file, listener) = (prepared_file(folder)?, TcpListener::bind("127.0.0.1:0")?);
        let client = TcpStream::connect(listener.local_addr()?)?;
        let (mut served, _) = listener.accept()?;
        client.set_nodelay(true).and(served.set_nodelay(true))?;
        let server = thread::spawn(move || {
            let (mut buffer, mut offset) = (vec![0; RELAY_BUFFER_BYTES], 0);
            while let count @ 1.. = served.read(&mut buffer)? {
                file.write_all_at(&buffer[..count], offset as u64)?;
                file.sync_data()?;
                served.write_all(&buffer[..count])?;
                offset = (offset + count) % (PREPARED_BYTES - RELAY_BUFFER_BYTES);
            }
            Ok(thread_cpu_time())
        });
        Ok(Relay { client, server })
    }

    /// Returns the thread's CPU time for each of `messages`, in microseconds.
    pub fn stop(self, messages: usize) -> Result<f64> {
        drop(self.client);
        let cpu = self.server.join().expect("it does not panic")?;
        Ok(cpu.as_secs_f64() * 1e6 / messages as f64)
    }
}

fn thread_cpu_time() -> Duration {
    let cpu = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    Duration::new(cpu.tv_sec as u64, cpu.tv_nsec as u32)
}

/// The floor for synced commits. Each worker is a thread that awaits the echo of what it sends. One
/// thread reads from all that are ready, overwrites a file, syncs it and answers them.
pub fn commit(
    folder: &Path,
    workers: usize,
    warm_up: Duration,
    duration: Duration,
) -> Result<Sample> {
    let (file, listener) = (prepared_file(folder)?, TcpListener::bind("127.0.0.1:0")?);
    let (mut poll, commits) = (mio::Poll::new()?, &AtomicU64::new(0));
    thread::scope(|scope| {
        // The workers end when these close.
        let mut served = Vec::new();
        for number in 0..workers {
            let mut client = TcpStream::connect(listener.local_addr()?)?;
            let (socket, _) = listener.accept()?;
            client
                .set_nodelay(true)
                .and(socket.set_nodelay(true))
                .and(socket.set_nonblocking(true))?;
            let mut socket = mio::net::TcpStream::from_std(socket);
            poll.registry().register(&mut socket, mio::Token(number), mio::Interest::READABLE)?;
            served.push(socket);
            scope.spawn(move || {
                let mut bytes = [7; COMMIT_BYTES];
                while client.write_all(&bytes).and_then(|()| client.read_exact(&mut bytes)).is_ok()
                {
                    commits.fetch_add(1, Ordering::Relaxed);
                }
            });
        }
        let (mut events, mut batch, mut offset) =
            (mio::Events::with_capacity(workers), Vec::new(), 0);
        let mut serve_for = |time: Duration| {
            let started = Instant::now();
            while started.elapsed() < time {
                poll.poll(&mut events, None)?;
                batch.resize(events.iter().count() * COMMIT_BYTES, 0);
                for (event, bytes) in events.iter().zip(batch.chunks_mut(COMMIT_BYTES)) {
                    served[event.token().0].read_exact(bytes)?;
                }
                file.write_all_at(&batch, offset as u64)?;
                file.sync_data()?;
                offset = (offset + batch.len()) % (PREPARED_BYTES - workers * COMMIT_BYTES);
                for (event, bytes) in events.iter().zip(batch.chunks(COMMIT_BYTES)) {
                    served[event.token().0].write_all(bytes)?;
                }
            }
            io::Result::Ok(started.elapsed())
        };
        serve_for(warm_up)?;
        let (before, cpu) = (commits.load(Ordering::Relaxed), thread_cpu_time());
        let seconds = serve_for(duration)?.as_secs_f64();
        let count = (commits.load(Ordering::Relaxed) - before) as f64;
        let cpu_micros = (thread_cpu_time() - cpu).as_secs_f64() * 1e6 / count;
        Ok(Sample { value: count / seconds, cpu_micros })
    })
}
