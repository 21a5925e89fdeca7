//! The HTTP servers under comparison: building them, starting them and checking their answers.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use plainsail_benches::process::Server;
use plainsail_benches::programs;

pub const ANY_PORT: &str = "127.0.0.1:0";
const REPLY_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub enum Contender {
    Plainsail,
    May,
    Axum,
    Go,
    /// With an access log, metrics by route and CORS.
    PlainsailLayered,
    AxumLayered,
    /// Over HTTP/2 only.
    Hyper,
    PlainsailGrpc,
    Tonic,
}

/// In each list, the first is the one that the others are set against.
pub const CONTENDERS: &[Contender] =
    &[Contender::Plainsail, Contender::May, Contender::Axum, Contender::Go];
pub const LAYERED: &[Contender] = &[Contender::PlainsailLayered, Contender::AxumLayered];

impl Contender {
    pub fn name(self) -> String {
        match self {
            Contender::Plainsail | Contender::PlainsailLayered | Contender::PlainsailGrpc => {
                "Plainsail".into()
            }
            Contender::May => "may_minihttp".into(),
            Contender::Axum => "axum".into(),
            Contender::Go => "Go net/http".into(),
            Contender::AxumLayered => "axum, tower-http".into(),
            Contender::Hyper => "hyper".into(),
            Contender::Tonic => "tonic".into(),
        }
    }

    pub fn start(self, threads: usize) -> Result<(Server, SocketAddr)> {
        let threads = threads.to_string();
        let mut command = Command::new(match self {
            Contender::Plainsail => programs::example("hello")?,
            Contender::May => programs::peer("http-may")?,
            Contender::PlainsailLayered => programs::contender("layered")?,
            Contender::Axum | Contender::AxumLayered => programs::peer("http-axum")?,
            Contender::Go => programs::peer("http-go")?,
            Contender::Hyper => programs::peer("http2-hyper")?,
            Contender::PlainsailGrpc => programs::contender("tally")?,
            Contender::Tonic => programs::peer("grpc-tonic")?,
        });
        if let Contender::PlainsailGrpc = self {
            command.arg("serve");
        }
        command.arg(ANY_PORT).env_remove("RUST_LOG");
        match self {
            Contender::Plainsail | Contender::PlainsailGrpc => {
                command.env("PLAINSAIL_THREADS", threads)
            }
            Contender::May | Contender::Axum | Contender::Hyper | Contender::Tonic => {
                command.arg(threads)
            }
            Contender::Go => command.env("GOMAXPROCS", threads),
            Contender::PlainsailLayered => {
                command.arg(log_folder()).env("PLAINSAIL_THREADS", threads)
            }
            Contender::AxumLayered => command.arg(threads).arg(log_folder()),
        };
        let mut server = Server::start(&mut command)?;
        let address = server.wait_for_address("listening on ")?;
        Ok((server, address))
    }
}

/// Where the layered servers log.
pub fn log_folder() -> PathBuf {
    std::env::temp_dir().join(format!("plainsail-http-bench-{}", std::process::id()))
}

pub fn build() -> Result<()> {
    programs::build_contender("layered")?;
    programs::build_example("hello")?;
    programs::build_program("../examples/grpc", "tally")?;
    programs::build_peers(&["grpc-tonic", "http-axum", "http-may", "http2-hyper"])?;
    programs::build_go_peer("http-go")
}

/// What every contender serves.
#[derive(Clone, Copy, ValueEnum)]
pub enum Route {
    Plaintext,
    Json,
}

impl Route {
    pub fn path(self) -> &'static str {
        match self {
            Route::Plaintext => "/plaintext",
            Route::Json => "/json",
        }
    }

    pub fn body(self) -> &'static str {
        match self {
            Route::Plaintext => "Hello, World!",
            Route::Json => r#"{"message":"Hello, World!"}"#,
        }
    }

    /// Makes one request and checks the response. Returns the connection and the response's size.
    pub fn fetch(self, address: SocketAddr) -> Result<(TcpStream, usize)> {
        let mut stream = TcpStream::connect(address)?;
        let response_bytes = self.fetch_on(&mut stream)?;
        Ok((stream, response_bytes))
    }

    pub fn fetch_on(self, stream: &mut TcpStream) -> Result<usize> {
        stream.set_read_timeout(Some(REPLY_LIMIT))?;
        let request = format!("GET {} HTTP/1.1\r\nHost: localhost\r\n\r\n", self.path());
        stream.write_all(request.as_bytes())?;
        let (mut response, mut buffer) = (String::new(), [0; 1024]);
        while !response.ends_with(self.body()) {
            let count = stream.read(&mut buffer).unwrap_or(0);
            ensure!(count > 0, "{} answered only {response:?}", self.path());
            response += str::from_utf8(&buffer[..count])?;
        }
        ensure!(response.starts_with("HTTP/1.1 200 "), "{} answered {response:?}", self.path());
        Ok(response.len())
    }
}
