//! Puts and gets through the real server, beside a database behind a bare socket, and the memory
//! that large uploads take. `docs/objects.md` has the method and the figures.

mod bare;
#[allow(dead_code)]
mod programs;
#[allow(dead_code)]
mod wire;

use std::io::Read;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

use self::bare::Engine;
use self::programs::{BINARY, Mongod, scratch_folder, serve};
use self::wire::Connection;

const PUT: &str = "POST /v1/groups/default/objects";
const UPLOADS: usize = 20;
const UPLOAD_MIB: usize = 256;

#[derive(Parser)]
struct Options {
    /// What to measure
    #[arg(value_enum, default_values = ["rates", "memory"])]
    parts: Vec<Part>,
    /// `mongodb` needs a mongod on the PATH
    #[arg(long, value_enum, value_delimiter = ',', default_value = "embedded,mongodb")]
    backends: Vec<Backend>,
    /// Sizes of objects
    #[arg(long, value_delimiter = ',', default_value = "4,256,32768")]
    kib: Vec<usize>,
    /// Numbers of clients, each with one request at a time
    #[arg(long, value_delimiter = ',', default_value = "1,4")]
    clients: Vec<usize>,
    /// How many turns each side has
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// The length of a turn
    #[arg(long, default_value_t = 200)]
    millis: u64,
    /// Another build of the server, to measure in place of the bare engine
    #[arg(long, value_name = "BINARY")]
    rival: Option<PathBuf>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Rates,
    Memory,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Backend {
    Embedded,
    Mongodb,
}

struct Client<'a> {
    is_bare: bool,
    connection: Connection,
    content: &'a [u8],
    received: Vec<u8>,
    ids: Vec<u64>,
    gets: usize,
}

impl Client<'_> {
    fn put(&mut self) -> Result<()> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (connection, size) = (&mut self.connection, self.content.len());
        self.ids.push(if self.is_bare {
            let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
            connection.write(&bare::request(bare::PUT, id, size))?;
            connection.write(self.content)?;
            connection.read_bytes(1).map(|_| id)?
        } else {
            connection.send_head(PUT, &[], Some(size))?;
            connection.write(self.content)?;
            connection.read_reply()?.id()
        });
        Ok(())
    }

    fn get(&mut self) -> Result<()> {
        let (connection, id) = (&mut self.connection, self.ids[self.gets % self.ids.len()]);
        self.gets += 1;
        if self.is_bare {
            connection.write(&bare::request(bare::GET, id, self.content.len()))?;
        } else {
            connection.send_head(&format!("GET /v1/objects/{id}"), &[], Some(0))?;
            connection.read_head()?.expect(200);
        }
        Ok(connection.0.read_exact(&mut self.received)?)
    }
}

type Operation<'a> = fn(&mut Client<'a>) -> Result<()>;

/// Operations a second.
fn turn<'a>(clients: &mut [Client<'a>], operation: Operation<'a>, length: Duration) -> f64 {
    let started = Instant::now();
    let work = |client: &mut Client<'a>| {
        let mut count = 0;
        while count == 0 || started.elapsed() < length {
            operation(client).unwrap();
            count += 1;
        }
        count
    };
    let count: u32 = thread::scope(|scope| {
        let threads: Vec<_> =
            clients.iter_mut().map(|client| scope.spawn(|| work(client))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    f64::from(count) / started.elapsed().as_secs_f64()
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Nothing can compress it.
fn noise(size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

/// Spooled puts would be measuring the local disk.
fn ensure_no_outage(server: &programs::Process) -> Result<()> {
    ensure!(!server.log().contains("puts go to the spool"), "MongoDB stalled:\n{}", server.log());
    Ok(())
}

/// A table's cells for put and get.
fn rates(options: &Options, mongod: Option<&Mongod>, size: usize, count: usize) -> Result<String> {
    let (folder, content) = (scratch_folder(), noise(size));
    let url = |side| mongod.map(|mongod| mongod.url(&format!("{side}_{size}_{count}")));
    let backend = url("store").unwrap_or("embedded".into());
    let (server, address) = serve(BINARY.as_ref(), folder.path(), &["--backend", &backend]);
    let rivals_folder = scratch_folder();
    let rival = options.rival.as_ref().map(|binary| {
        serve(
            binary,
            rivals_folder.path(),
            &["--backend", &url("rival").unwrap_or("embedded".into())],
        )
    });
    let engine =
        || url("bare").map_or_else(|| Engine::redb(folder.path()), |url| Engine::mongo(&url));
    let connect = |address: SocketAddr, is_bare| {
        let client = |_| {
            let (connection, received) = (Connection::open(address).unwrap(), vec![0; size]);
            Client { is_bare, connection, content: &content, received, ids: Vec::new(), gets: 0 }
        };
        (0..count).map(client).collect::<Vec<_>>()
    };
    let other_side = match &rival {
        Some((_, address)) => connect(*address, false),
        None => connect(engine()?.serve(count)?, true),
    };
    let mut sides = [connect(address, false), other_side];

    let mut cells = String::new();
    for operation in [Client::put as Operation<'_>, Client::get] {
        let mut round = |length| sides.each_mut().map(|clients| turn(clients, operation, length));
        round(Duration::ZERO);
        let rounds: Vec<_> =
            (0..options.rounds).map(|_| round(Duration::from_millis(options.millis))).collect();
        let [store, bare] =
            [0, 1].map(|side| median(rounds.iter().map(|rates| rates[side])) * size as f64 / 1e6);
        let percent = 100.0 * median(rounds.iter().map(|[store, bare]| store / bare));
        cells += &format!(" {store:.1} | {bare:.1} | {percent:.0}% |");
    }
    ensure!(
        sides.iter().flatten().all(|client| client.received == content),
        "a get gave other bytes"
    );
    ensure_no_outage(&server).map(|()| cells)
}

fn memory(mongod: Option<&Mongod>) -> Result<String> {
    let (folder, piece) = (scratch_folder(), noise(1 << 20));
    let backend = mongod.map_or("embedded".into(), |mongod| mongod.url("memory"));
    let (server, address) = serve(BINARY.as_ref(), folder.path(), &["--backend", &backend]);
    let upload = || {
        let mut connection = Connection::open(address)?;
        connection.send_head(PUT, &[], Some(UPLOAD_MIB << 20))?;
        (0..UPLOAD_MIB).try_for_each(|_| connection.write(&piece))?;
        connection.read_reply().map(wire::Reply::id)
    };
    let started = Instant::now();
    thread::scope(|scope| (0..UPLOADS).for_each(|_| _ = scope.spawn(|| upload().unwrap())));
    ensure_no_outage(&server)?;
    Ok(format!(
        "{} MB resident at most, {:.0?}",
        server.peak_bytes() / 1_000_000,
        started.elapsed()
    ))
}

fn main() -> Result<()> {
    let options = Options::parse();
    let start = |backend| (backend == Backend::Mongodb).then(Mongod::start);
    if options.parts.contains(&Part::Rates) {
        println!(
            "| Back end | KiB | Clients | Put, MB/s | Bare | Share | Get, MB/s | Bare | Share |"
        );
        println!("|---|--:|--:|--:|--:|--:|--:|--:|--:|");
        for &backend in &options.backends {
            let mongod = start(backend);
            for kib in &options.kib {
                for &count in &options.clients {
                    let cells = rates(&options, mongod.as_ref(), kib << 10, count)?;
                    println!("| {backend:?} | {kib} | {count} |{cells}");
                }
            }
        }
    }
    if options.parts.contains(&Part::Memory) {
        for &backend in &options.backends {
            let figures = memory(start(backend).as_ref())?;
            println!("{backend:?}, {UPLOADS} uploads of {UPLOAD_MIB} MiB at once: {figures}");
        }
    }
    Ok(())
}
