//! What the servers on tokio share.

use std::{env, io};

use tokio::net::TcpListener;
use tokio::runtime::Builder;

/// Takes `ADDRESS THREADS` from the command line, and gives `serve` a listener and the other arguments.
pub fn serve_on_tokio(
    serve: impl AsyncFnOnce(TcpListener, &[String]) -> io::Result<()>,
) -> io::Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [address, threads, others @ ..] = arguments.as_slice() else {
        return Err(io::Error::other("the first arguments are ADDRESS and THREADS"));
    };
    let runtime = match threads.parse().map_err(io::Error::other)? {
        1 => Builder::new_current_thread().enable_io().build(),
        threads => Builder::new_multi_thread().worker_threads(threads).enable_io().build(),
    };
    runtime?.block_on(async {
        let listener = TcpListener::bind(address).await?;
        println!("listening on {}", listener.local_addr()?);
        serve(listener, others).await
    })
}
