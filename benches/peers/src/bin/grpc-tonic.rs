//! `grpc-tonic ADDRESS THREADS`: the unary call of the `tally` example on tonic, with no router.

use std::io;

use tally_server::{Tally, TallyServer};
use tonic::transport::server::{Server, TcpIncoming};
use tonic::{Request, Response, Status};

include!(concat!(env!("OUT_DIR"), "/tally.Tally.rs"));

#[derive(prost::Message)]
pub struct Number {
    #[prost(int64, tag = "1")]
    value: i64,
    #[prost(bytes = "vec", tag = "2")]
    note: Vec<u8>,
}

struct Doubler;

#[tonic::async_trait]
impl Tally for Doubler {
    async fn double(&self, request: Request<Number>) -> Result<Response<Number>, Status> {
        let number = request.into_inner();
        let value = number.value.checked_mul(2).ok_or_else(|| Status::out_of_range("too large"))?;
        Ok(Response::new(Number { value, ..number }))
    }
}

fn main() -> io::Result<()> {
    plainsail_peers::serve_on_tokio(async |listener, _| {
        let clients = TcpIncoming::from(listener).with_nodelay(Some(true));
        let served = Server::builder().serve_with_incoming(TallyServer::new(Doubler), clients);
        served.await.map_err(io::Error::other)
    })
}
