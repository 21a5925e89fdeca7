//! WebSockets, against `tungstenite`'s client.

use plainsail::http::{Cors, Router};
use plainsail::net::TcpStream;
use plainsail::sync::Broadcast;
use plainsail::{select, time};
use tungstenite::protocol::frame::coding::CloseCode;
use tungstenite::{Message, WebSocket};

use crate::{Result, SECOND, Site, ask, everywhere, pattern, seconds_since, simulated, wait_until};

/// Each message goes to every client.
fn chat() -> Router {
    let room = Broadcast::new(64);
    Router::new().max_body_bytes(300_000).get("/", move |request| {
        let (room, news) = (room.clone(), room.subscribe());
        request.websocket(move |socket| {
            loop {
                select! {
                    recv(socket) -> message => _ = room.send(message?),
                    recv(news) -> message => socket.send(message?)?,
                }?;
            }
        })
    })
}

fn join(site: &Site) -> Result<WebSocket<TcpStream>> {
    let joined =
        tungstenite::client(format!("ws://{}/", site.http), TcpStream::connect(site.http)?);
    Ok(joined.map_err(|error| error.to_string())?.0)
}

fn close_code(socket: &mut WebSocket<TcpStream>) -> Result<Option<CloseCode>> {
    match socket.read()? {
        Message::Close(frame) => Ok(frame.map(|frame| frame.code)),
        other => Err(format!("{other:?} is no close").into()),
    }
}

#[test]
fn a_socket_reads_and_pushes_and_ends_with_its_client() {
    everywhere(|| {
        let site = Site::start(chat())?;
        let (mut ann, mut bob) = (join(&site)?, join(&site)?);
        for message in [Message::text("茶"), Message::text(""), Message::binary(pattern(300_000))]
        {
            ann.send(message.clone())?;
            assert!(ann.read()? == message && bob.read()? == message);
        }
        ann.send(Message::Ping("?".into()))?;
        assert_eq!(ann.read()?, Message::Pong("?".into()));
        ann.close(None)?;
        assert_eq!(close_code(&mut ann)?, None);
        drop((ann, bob));
        wait_until(|| site.stats().connections == 0)
    });
}

#[test]
fn a_message_past_the_limit_and_a_stop_each_close_with_their_code() {
    simulated(|| {
        let site = Site::start(chat())?;
        let (mut greedy, mut idle) = (join(&site)?, join(&site)?);
        greedy.send(Message::binary(pattern(300_001)))?;
        assert_eq!(close_code(&mut greedy)?, Some(CloseCode::Size));
        drop(greedy);

        let started = time::now();
        site.running.stopper.stop();
        assert_eq!(close_code(&mut idle)?, Some(CloseCode::Away));
        idle.flush()?;
        drop(idle);
        site.running.stop()?;
        assert_eq!(seconds_since(started), 0);
        Ok(())
    });
}

#[test]
fn a_message_that_is_being_handled_at_a_stop_is_answered_before_the_close() {
    simulated(|| {
        let slow_echo = Router::new().get("/", |request| {
            request.websocket(|socket| {
                socket.iter().try_for_each(|message| {
                    time::sleep(SECOND)?;
                    socket.send(message)
                })
            })
        });
        let site = Site::start(slow_echo)?;
        let mut client = join(&site)?;
        client.send(Message::text("ahoy"))?;
        time::sleep(SECOND / 2)?;
        site.running.stopper.stop();
        assert_eq!(client.read()?, Message::text("ahoy"));
        assert_eq!(close_code(&mut client)?, Some(CloseCode::Away));
        Ok(())
    });
}

#[test]
fn a_quiet_client_stays_while_it_answers_pings() {
    simulated(|| {
        let site = Site::start(chat())?;
        let (mut alive, _deaf) = (join(&site)?, join(&site)?);
        for _ in 0..5 {
            assert!(alive.read()?.is_ping());
            alive.flush()?;
        }
        time::sleep(SECOND)?;
        assert_eq!(site.stats().connections, 1);
        Ok(())
    });
}

#[test]
fn a_page_of_another_origin_needs_cors() {
    let status = |router: &Router, origin, version| {
        let headers = [
            ("host", "shop.example"),
            ("origin", origin),
            (if origin.ends_with(":8080") { "cookie" } else { "other" }, "session=1"),
            ("connection", "keep-alive, Upgrade"),
            ("upgrade", "WebSocket"),
            ("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA=="),
            ("sec-websocket-version", version),
        ];
        ask(router, "GET", "/", &headers).status
    };
    let router = chat().cors(Cors::origins(["https://friend.example"]));
    assert_eq!(status(&router, "https://shop.example", "13"), 101);
    assert_eq!(status(&router, "https://shop.example", "8"), 400);
    assert_eq!(status(&router, "https://friend.example", "13"), 101);
    assert_eq!(status(&router, "https://other.example", "13"), 403);
    let visitor = "https://friend.example:8080";
    assert_eq!(status(&chat().cors(Cors::any_origin()), visitor, "13"), 403);
    assert_eq!(status(&chat().cors(Cors::origins([visitor]).credentials()), visitor, "13"), 101);
    assert_eq!(status(&chat(), "https://friend.example", "13"), 403);
}
