//! What the two axum servers share. Each takes `ADDRESS THREADS DATABASE_URL`.

pub mod item;

use std::{env, io};

use axum::Router;
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio::runtime::Builder;

pub fn serve(routes: impl AsyncFnOnce(&str) -> Router) -> io::Result<()> {
    let [_, address, threads, url] = &Vec::from_iter(env::args())[..] else {
        return Err(io::Error::other("the arguments are ADDRESS THREADS DATABASE_URL"));
    };
    let runtime = match threads.parse().map_err(io::Error::other)? {
        1 => Builder::new_current_thread().enable_all().build(),
        threads => Builder::new_multi_thread().worker_threads(threads).enable_all().build(),
    };
    runtime?.block_on(async {
        let (routes, listener) = (routes(url).await, TcpListener::bind(address).await?);
        println!("listening on {}", listener.local_addr()?);
        axum::serve(listener.tap_io(|stream| _ = stream.set_nodelay(true)), routes).await
    })
}
