//! Round trips of an order document through a controller, one at a time.

use std::env;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use plainsail::http::{self, Router};
use plainsail::{Runtime, rpc};
use plainsail_benches::cores::{self, Plan, Setup, confine_to};
use plainsail_benches::process::{Server, exact_cpu_time};
use plainsail_benches::stats::median;

use crate::document::{Customer, Line, Order, Product, add_up};
use crate::servers::{ANY_PORT, Contender};

const DOCUMENT_BYTES_MIN: usize = 4000;
const SLICE: Duration = Duration::from_millis(50);
const PATH: &str = "/order";

#[derive(Args)]
pub struct Options {
    /// Turns of 50 ms for each server.
    #[arg(long, default_value_t = 30, value_parser = value_parser!(u16).range(1..))]
    turns: u16,
}

pub fn serve() -> Result<()> {
    let router = Router::new().controller(PATH, add_up);
    plainsail::run(move || {
        let mut server = plainsail::server::Server::default();
        println!("HTTP on {}", server.http(ANY_PORT, &router)?);
        println!("framed on {}", server.framed(ANY_PORT, &router)?);
        Ok(server.run()?)
    })
}

fn sample() -> Result<Order> {
    let address = ["浙江省", "杭州市", "西湖区龙井路 88 号"].map(String::from).into();
    let mut order = Order {
        id: u64::MAX - 1,
        placed_on: "2020年04月19日".into(),
        customer: Customer { name: "王小明".into(), address },
        lines: Vec::new(),
        total_fen: None,
    };
    while serde_json::to_vec(&order)?.len() < DOCUMENT_BYTES_MIN {
        let number = order.lines.len() as u64;
        let product = Product {
            id: 6_901_234_567_000 + number,
            name: format!("青花瓷茶壶（第 {number} 款）"),
            tags: ["茶具", "景德镇", "手工"].map(String::from).into(),
            price_fen: 12_800 + 50 * number,
        };
        let note =
            number.is_multiple_of(2).then(|| "易碎物品，请轻拿轻放。\n附\"贺卡\"一张".into());
        order.lines.push(Line { product, quantity: number % 3 + 1, note });
    }
    Ok(order)
}

enum Caller {
    Http(http::Client, String),
    Framed(rpc::Client),
}

impl Caller {
    fn over_http(address: std::net::SocketAddr) -> Caller {
        Caller::Http(http::Client::new(), format!("http://{address}{PATH}"))
    }

    fn call(&self, order: &Order) -> Result<Order> {
        Ok(match self {
            Caller::Http(client, url) => client.post_json(url, order)?.body_mut().json()?,
            Caller::Framed(client) => client.call(PATH, order)?,
        })
    }
}

struct Run {
    name: String,
    pid: u32,
    caller: Caller,
    round_trip_micros: Vec<f64>,
    cpu_micros_per_call: Vec<f64>,
}

impl Run {
    fn new(name: String, server: &Server, caller: Caller) -> Run {
        let (round_trip_micros, cpu_micros_per_call) = Default::default();
        Run { name, pid: server.pid(), caller, round_trip_micros, cpu_micros_per_call }
    }

    fn take_slice(&mut self, order: &Order, expected: &Order) -> Result<()> {
        let (cpu_before, calls_before) = (exact_cpu_time(self.pid)?, self.round_trip_micros.len());
        let end = Instant::now() + SLICE;
        while let start = Instant::now()
            && start < end
        {
            let reply = self.caller.call(order)?;
            self.round_trip_micros.push(start.elapsed().as_secs_f64() * 1e6);
            ensure!(reply == *expected, "{} returned the wrong order", self.name);
        }
        let cpu = exact_cpu_time(self.pid)? - cpu_before;
        let calls = self.round_trip_micros.len() - calls_before;
        self.cpu_micros_per_call.push(cpu.as_secs_f64() * 1e6 / calls as f64);
        Ok(())
    }
}

pub fn compare(options: &Options) -> Result<()> {
    let plan = Plan::new(Setup::Pinned, &cores::allowed()?)?;
    confine_to(&plan.server_cores)?;
    let (axum, axum_address) = Contender::Axum.start(1)?;
    let mut command = Command::new(env::current_exe()?);
    let mut ours = Server::start(command.arg("serve-orders").env("PLAINSAIL_THREADS", "1"))?;
    let http_address = ours.wait_for_address("HTTP on ")?;
    let framed_address = ours.wait_for_address("framed on ")?;

    confine_to(&plan.load_cores)?;
    let (order, turns) = (sample()?, options.turns);
    println!("An order of {} bytes, one call at a time.\n", serde_json::to_vec(&order)?.len());
    Runtime::builder().threads(1).build()?.run(move || {
        let framed = Caller::Framed(rpc::Client::new(framed_address)?);
        let mut runs = vec![
            Run::new("Plainsail, HTTP".into(), &ours, Caller::over_http(http_address)),
            Run::new("Plainsail, framed TCP".into(), &ours, framed),
        ];
        runs.push(Run::new("axum, HTTP".into(), &axum, Caller::over_http(axum_address)));
        let expected = add_up(order.clone());
        for _ in 0..turns {
            runs.iter_mut().try_for_each(|run| run.take_slice(&order, &expected))?;
        }
        println!("| Server | Round trip | Server CPU per call |\n|---|--:|--:|");
        for run in runs {
            let (round_trip, cpu) =
                (median(&run.round_trip_micros), median(&run.cpu_micros_per_call));
            println!("| {} | {round_trip:.0} µs | {cpu:.1} µs |", run.name);
        }
        Ok(())
    })
}
