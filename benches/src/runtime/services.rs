//! Whole HTTP servers on work that is more than one small read and one small write.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail};
use plainsail_benches::process::{Server, exact_cpu_time};
use plainsail_benches::programs;

use crate::{Options, median_of, ratio_of, rounded};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/runtime/services.lua");
const SECONDS: u32 = 1;
const GREETING_BYTES: usize = "Hello, World!".len();

struct Row {
    name: &'static str,
    title: &'static str,
    path: &'static str,
    connections: u16,
    posted_bytes: usize,
    answer_bytes: usize,
    is_tls: bool,
    reconnects: bool,
}

const SMALL: Row = Row {
    name: "",
    title: "",
    path: "/plaintext",
    connections: 64,
    posted_bytes: 0,
    answer_bytes: GREETING_BYTES,
    is_tls: false,
    reconnects: false,
};
const LARGE: Row =
    Row { path: "/echo", connections: 8, posted_bytes: 1 << 20, answer_bytes: 1 << 20, ..SMALL };
const ROWS: [Row; 5] = [
    Row { name: "connect", title: "A connection for each request", reconnects: true, ..SMALL },
    Row { name: "large", title: "1 MiB each way", ..LARGE },
    Row { name: "tls", title: "A small request over TLS", is_tls: true, ..SMALL },
    Row { name: "large-tls", title: "1 MiB each way over TLS", is_tls: true, ..LARGE },
    Row {
        name: "upstreams",
        title: "Two upstream calls at once",
        path: "/both",
        answer_bytes: 2 * GREETING_BYTES,
        ..SMALL
    },
];

struct Run {
    cpu_micros: f64,
    wall_micros: f64,
    p99_millis: f64,
}

/// A running server, and its addresses without TLS and with it.
struct Contender(Server, [SocketAddr; 2]);

impl Contender {
    fn start(program: &Path, upstream: &str, keys: &Path) -> Result<Contender> {
        let mut command = Command::new(program);
        let mut server = Server::start(command.args([upstream, "cert", "key"]).current_dir(keys))?;
        let addresses =
            [server.wait_for_address("listening on ")?, server.wait_for_address("TLS on ")?];
        Ok(Contender(server, addresses))
    }

    fn load(&self, row: &Row) -> Result<Run> {
        let Contender(server, [plain, secure]) = self;
        let origin =
            if row.is_tls { format!("https://{secure}") } else { format!("http://{plain}") };
        let mut wrk = Command::new("wrk");
        wrk.args(["--threads=1", "--script", SCRIPT, &(origin + row.path)]);
        wrk.args([format!("--connections={}", row.connections), format!("--duration={SECONDS}")]);
        wrk.args(row.reconnects.then_some("--header=Connection: close"));
        wrk.args(["--", &row.posted_bytes.to_string(), &row.answer_bytes.to_string()]);
        let cpu_before = exact_cpu_time(server.pid())?;
        let report = wrk.output().context("cannot start wrk; is it installed?")?.stdout;
        let (cpu, report) =
            (exact_cpu_time(server.pid())? - cpu_before, String::from_utf8(report)?);
        let totals = report.lines().find_map(|line| line.strip_prefix("totals ")).unwrap_or("");
        let totals: Vec<u32> = totals.split(' ').flat_map(str::parse).collect();
        let [requests @ (1..), 0, p99] = totals[..] else { bail!("wrk met failures:\n{report}") };
        Ok(Run {
            cpu_micros: cpu.as_secs_f64() * 1e6 / f64::from(requests),
            wall_micros: f64::from(SECONDS) * 1e6 / f64::from(requests),
            p99_millis: f64::from(p99) / 1e3,
        })
    }
}

pub fn compare(options: &Options) -> Result<()> {
    if !options.no_build {
        programs::build_contender("service")?;
        programs::build_peers(&["service-axum"])?;
        programs::build_go_peer_in("service", "service-go")?;
    }
    let (keys, identity) =
        (tempfile::tempdir()?, rcgen::generate_simple_self_signed(["localhost".into()])?);
    fs::write(keys.path().join("cert"), identity.cert.pem())?;
    fs::write(keys.path().join("key"), identity.signing_key.serialize_pem())?;
    let programs = [
        programs::contender("service")?,
        programs::peer("service-axum")?,
        programs::peer("service-go")?,
    ];
    let upstream = Contender::start(&programs[0], "unused", keys.path())?;
    let start = |program: &Path| Contender::start(program, &upstream.1[0].to_string(), keys.path());

    println!(
        "Wall µs / CPU µs / p99 ms for one request; medians of {} runs of {SECONDS} s.\n",
        options.rounds
    );
    println!("| Work | Plainsail | axum on tokio | Go | Ours to axum's |\n|---|--:|--:|--:|--:|");
    let figures: [fn(&Run) -> f64; 3] =
        [|run| run.wall_micros, |run| run.cpu_micros, |run| run.p99_millis];
    for row in ROWS.iter().filter(|row| options.wants(row.name)) {
        let contenders =
            programs.iter().map(|program| start(program)).collect::<Result<Vec<_>>>()?;
        let mut runs: [Vec<Run>; 3] = Default::default();
        for _ in 0..options.rounds {
            for (contender, runs) in contenders.iter().zip(&mut runs) {
                runs.push(contender.load(row)?);
            }
        }
        print!("| {} |", row.title);
        for runs in &runs {
            print!(" {} |", figures.map(|figure| rounded(median_of(runs, figure))).join(" / "));
        }
        let ratios = figures.map(|figure| format!("{:.2}", ratio_of(&runs[0], &runs[1], figure)));
        println!(" {} |", ratios.join(" / "));
    }
    Ok(())
}
