//! The HTTP calls, as a client makes them.

use std::io::{self, Write};
use std::net::TcpStream;
use std::time::Duration;

use plainsail::http::types::Request;
use plainsail::http::{Client, ClientBody, HeaderMap};
use serde_json::{Value, json};

use super::wait_until;

type Headers<'a> = &'a [(&'a str, &'a str)];

#[derive(Clone)]
pub struct Api {
    pub address: String,
    client: Client,
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    #[track_caller]
    pub fn expect(self, status: u16) -> Reply {
        let start = String::from_utf8_lossy(&self.body[..self.body.len().min(300)]);
        assert_eq!(self.status, status, "{start}");
        self
    }

    #[track_caller]
    pub fn id(self) -> String {
        self.expect(201).json()["id"].as_str().unwrap().into()
    }

    #[track_caller]
    pub fn is_refusal(&self, status: u16, code: &str, mention: &str) {
        let error = &self.json()["error"];
        assert_eq!(self.status, status, "{error}");
        assert!(
            error["code"] == code && error["message"].as_str().unwrap().contains(mention),
            "{error}"
        );
    }
}

impl Api {
    pub fn new(address: &str) -> Api {
        Api { address: address.into(), client: Client::new().timeout(Duration::from_secs(90)) }
    }

    /// `line` is a method and a path.
    pub fn try_call<'a>(
        &self,
        line: &str,
        headers: Headers<'_>,
        body: impl Into<ClientBody<'a>>,
    ) -> io::Result<Reply> {
        let (method, path) = line.split_once(' ').unwrap();
        let request =
            Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        let request = headers
            .iter()
            .fold(request, |request, &(name, value)| request.header(name, value.as_bytes()));
        let (head, mut body) = self.client.send(request.body(body).unwrap())?.into_parts();
        Ok(Reply { status: head.status.as_u16(), headers: head.headers, body: body.bytes()? })
    }

    #[track_caller]
    pub fn call<'a>(
        &self,
        line: &str,
        headers: Headers<'_>,
        body: impl Into<ClientBody<'a>>,
    ) -> Reply {
        self.try_call(line, headers, body).unwrap()
    }

    #[track_caller]
    pub fn put(&self, group: &str, content: &[u8]) -> String {
        self.call(&format!("POST /v1/groups/{group}/objects"), &[], content).id()
    }

    #[track_caller]
    pub fn put_once(&self, key: &str, content: &[u8]) -> Reply {
        self.call("POST /v1/groups/replays/objects", &[("idempotency-key", key)], content)
    }

    #[track_caller]
    pub fn put_once_locked(&self, key: &str, content: &[u8]) -> Reply {
        self.call("POST /v1/groups/replays/objects?lock=true", &[("idempotency-key", key)], content)
    }

    #[track_caller]
    pub fn get(&self, id: &str) -> Reply {
        self.call(&format!("GET /v1/objects/{id}"), &[], "")
    }

    #[track_caller]
    pub fn has(&self, id: &str, content: &[u8]) {
        assert!(self.get(id).expect(200).body == content, "object {id} has other content");
    }

    #[track_caller]
    pub fn lacks(&self, id: &str) {
        self.get(id).is_refusal(404, "no_such_object", id);
    }

    #[track_caller]
    pub fn describe(&self, id: &str) -> Value {
        self.call(&format!("GET /v1/objects/{id}/description"), &[], "").expect(200).json()
    }

    #[track_caller]
    pub fn lock(&self, id: &str) -> Reply {
        self.call(&format!("PUT /v1/objects/{id}/lock"), &[], "")
    }

    #[track_caller]
    pub fn unlock(&self, id: &str) -> Reply {
        self.call(&format!("DELETE /v1/objects/{id}/lock"), &[], "")
    }

    #[track_caller]
    pub fn delete(&self, id: &str) -> Reply {
        self.call(&format!("DELETE /v1/objects/{id}"), &[], "")
    }

    /// The ids of one page.
    #[track_caller]
    pub fn list(&self, group: &str, query: &str) -> Vec<String> {
        let page = self
            .call(&format!("GET /v1/groups/{group}/objects{query}"), &[], "")
            .expect(200)
            .json();
        page["objects"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["id"].as_str().unwrap().into())
            .collect()
    }

    #[track_caller]
    pub fn batch(&self, ids: Value) -> Reply {
        self.call("POST /v1/objects/batch", &[], &json!({ "ids": ids }).to_string())
    }

    /// `series` lacks the prefix `plainsail_objects_`.
    #[track_caller]
    pub fn metric(&self, series: &str) -> u64 {
        let text = String::from_utf8(self.call("GET /metrics", &[], "").expect(200).body).unwrap();
        let prefix = format!("plainsail_objects_{series} ");
        text.lines().find_map(|line| line.strip_prefix(&prefix)).expect(series).parse().unwrap()
    }

    #[track_caller]
    pub fn await_replay(&self) {
        wait_until("the replay", || {
            self.metric("backend_up") == 1 && self.metric("spool_objects") == 0
        });
    }

    /// Sends a request's head and `start` of its body, and then nothing.
    pub fn begin(&self, line: &str, length: usize, start: &[u8]) -> TcpStream {
        let mut stream = self.send_head(line, length, "");
        stream.write_all(start).unwrap();
        stream
    }

    /// Each of `more_headers` ends with its line break.
    pub fn send_head(&self, line: &str, length: usize, more_headers: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        let headers = format!("host: localhost\r\ncontent-length: {length}\r\n{more_headers}");
        write!(stream, "{line} HTTP/1.1\r\n{headers}\r\n").unwrap();
        stream
    }
}
