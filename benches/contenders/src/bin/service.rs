//! `service UPSTREAM CERTIFICATE KEY`: the server of `runtime-bench services`, with default settings.

use std::{env, io};

use plainsail::http::{Client, Router};
use plainsail::server::{Endpoint, Server};
use plainsail::tls::Acceptor;

const ANY_PORT: &str = "127.0.0.1:0";

fn main() -> io::Result<()> {
    let [upstream, certificate, key] = Vec::from_iter(env::args().skip(1))
        .try_into()
        .map_err(|_| io::Error::other("usage: service UPSTREAM CERTIFICATE KEY"))?;
    let (client, url) = (Client::new(), format!("http://{upstream}/plaintext"));
    let fetch = move || client.get(&url)?.into_body().text();
    let both = move || {
        plainsail::scope(|scope| {
            let (first, second) = (scope.spawn(&fetch)?, scope.spawn(&fetch)?);
            io::Result::Ok(first.join()?? + &second.join()??)
        })
    };
    let router = Router::new()
        .get("/plaintext", |_| "Hello, World!")
        .get("/both", move |_| both())
        .post("/echo", |request| request.bytes());
    plainsail::run(move || {
        let mut server = Server::default();
        println!("listening on {}", server.http(ANY_PORT, router.clone())?);
        let secure = Endpoint::tls(ANY_PORT, Acceptor::from_pem_files(certificate, key)?);
        println!("TLS on {}", server.http(secure, router)?);
        server.run()
    })
}
