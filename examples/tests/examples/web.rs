//! `hello` and `websocket`.

use plainsail::http::Client;
use plainsail_examples::Server;
use serde_json::json;
use tungstenite::Message;

use crate::{exchange, post};

#[test]
fn hello_answers_on_its_three_routes() {
    Server::with_each_placement("hello", |server| {
        let get = |path| exchange(server, &format!("GET {path} HTTP/1.0\r\n\r\n"));
        assert!(get("/plaintext")?.ends_with("\r\n\r\nHello, World!"));
        assert!(get("/json")?.ends_with("\r\n\r\n{\"message\":\"Hello, World!\"}"));
        assert_eq!(post(server, "/echo", &json!(["ahoy"]))?, (200, json!(["ahoy"])));
        let url = format!("http://{}/plaintext", server.address);
        let over_http2 = move || Client::new().http2_only().get(&url)?.body_mut().text();
        assert_eq!(plainsail::run(over_http2)?, "Hello, World!");
        Ok(())
    });
}

#[test]
fn websocket_echoes_messages_and_answers_a_ping_and_a_close() {
    Server::with_each_placement("websocket", |server| {
        let url = format!("ws://{}/echo", server.address);
        let (mut socket, _) = tungstenite::client(url, server.connect()?).unwrap();
        let large = Message::binary((0..300_000u32).map(|index| index as u8).collect::<Vec<_>>());
        for (sent, expected) in [
            (Message::text("你好"), Message::text("你好")),
            (large.clone(), large),
            (Message::Ping("there?".into()), Message::Pong("there?".into())),
            (Message::Close(None), Message::Close(None)),
        ] {
            socket.send(sent).unwrap();
            assert!(socket.read().unwrap() == expected);
        }
        Ok(())
    });
}

#[test]
fn websocket_passes_a_chat_message_to_everyone() {
    Server::with_each_placement("websocket", |server| {
        let url = format!("ws://{}/chat", server.address);
        let join = || server.connect().map(|stream| tungstenite::client(&url, stream).unwrap().0);
        let mut sockets = [join()?, join()?];
        sockets[0].send(Message::text("ahoy")).unwrap();
        assert!(sockets.iter_mut().all(|socket| socket.read().unwrap() == Message::text("ahoy")));
        Ok(())
    });
}

#[test]
fn websocket_refuses_an_ordinary_request() {
    Server::with_each_placement("websocket", |server| {
        assert!(exchange(server, "GET /echo HTTP/1.0\r\n\r\n")?.starts_with("HTTP/1.1 400 "));
        Ok(())
    });
}
