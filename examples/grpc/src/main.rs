//! A gRPC server, or its client.
//!
//! ```text
//! cargo run --bin tally -- serve 127.0.0.1:50051    # For TLS, add the files of a certificate and its key.
//! grpcurl -plaintext -d '{"value": 21}' 127.0.0.1:50051 tally.Tally/Double
//! cargo run --bin tally -- call http://127.0.0.1:50051
//! ```

use std::io;
use std::time::Duration;

use plainsail::grpc::{Channel, Status};
use plainsail::server::{Endpoint, Server};
use plainsail::time;
use plainsail::tls::Acceptor;
use plainsail_example_grpc::{Counting, Number, TallyClient, router};

fn serve(endpoint: Endpoint) -> io::Result<()> {
    let mut server = Server::default();
    server.http(endpoint, router())?;
    server.run()
}

fn call(url: &str) -> Result<(), Status> {
    let tally = TallyClient(Channel::new(url));
    println!("double: {}", tally.double(&21.into())?.value);
    for number in tally.count(&Counting { last: 2, pause: None })? {
        println!("count: {}", number?.value);
    }
    println!("sum: {}", tally.sum((1..=100).map(Number::from))?.value);

    let (mut numbers, mut totals) = tally.accumulate()?;
    for value in [3, 4] {
        numbers.send(&value.into())?;
        println!("so far: {}", totals.next().transpose()?.unwrap_or_default().value);
    }
    numbers.finish();
    totals.next().transpose()?;

    if let Err(status) = tally.double(&i64::MAX.into()) {
        println!("refused: {status}");
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let _log = plainsail::logging::init()?;
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    plainsail::run(move || match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["serve", address] => serve(address.into()),
        ["serve", address, chain, key] => {
            serve(Endpoint::tls(address, Acceptor::from_pem_files(chain, key)?))
        }
        ["call", url] => Ok(time::timeout(Duration::from_secs(30), || call(url))?),
        _ => Err(io::Error::other("usage: tally serve ADDRESS [CHAIN KEY], or tally call URL")),
    })
}
