//! Two WebSockets: `/echo` answers each message, and `/chat` passes it to everyone who is there.
//!
//! ```text
//! $ cargo run --example websocket -- 127.0.0.1:8080
//! ... HTTP listening on 127.0.0.1:8080
//! $ echo ahoy | websocat ws://127.0.0.1:8080/echo
//! ahoy
//! ```

use std::io;

use plainsail::http::{Message, Request, Response, Router};
use plainsail::server::Server;
use plainsail::{select, sync::Broadcast};

fn main() -> io::Result<()> {
    let _log = plainsail::logging::init()?;
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:8080".into());
    let room = Broadcast::<Message>::new(64);
    plainsail::run(|| {
        let mut server = Server::default();
        server.http(address, Router::new().get("/echo", echo).get("/chat", chat).state(room))?;
        server.run()
    })
}

fn echo(request: &mut Request) -> Response {
    request.websocket(|socket| socket.iter().try_for_each(|message| socket.send(message)))
}

/// The socket's messages end when its client leaves or the server stops, and `?` then ends the loop.
fn chat(request: &mut Request) -> Response {
    let room = request.state::<Broadcast<Message>>().clone();
    let news = room.subscribe();
    request.websocket(move |socket| {
        loop {
            select! {
                recv(socket) -> message => _ = room.send(message?),
                recv(news) -> message => socket.send(message?)?,
            }?;
        }
    })
}
