//! Calls to the JSON API of a simulated broker.

use std::rc::Rc;

use anyhow::Result;
use plainsail::rpc::{self, CallError};
use plainsail::sim::Sim;
use plainsail::time;
use plainsail_queue::client::Client;
use serde_json::{Value, json};

use crate::cluster::{Cluster, HOSTS, any_host, millis};

pub fn typed_client() -> Client {
    let hosts: Vec<_> = HOSTS.get().iter().map(|host| format!("{host}:15673")).collect();
    Client::new(&format!("tcp://test:secret@{}", hosts.join(","))).unwrap()
}

#[derive(Clone)]
pub struct Api(rpc::Client);

impl Api {
    pub fn new() -> Api {
        let builder =
            rpc::Client::builder(format!("{}:15673", any_host())).basic_auth("test", "secret");
        Api(builder.timeout(millis(120_000)).build().unwrap())
    }

    /// Sends it again whenever no reply has come within `patience_ms`.
    pub fn try_call(&self, name: &str, body: &Value, patience_ms: u64) -> Result<Value, CallError> {
        let wait_ms = body["wait_ms"].as_u64().or(body["pull"]["wait_ms"].as_u64());
        let patience = millis(patience_ms + wait_ms.unwrap_or(0));
        self.0.call_idempotent(&format!("/v1/{name}"), body, patience)
    }

    /// The reply, or a refusal's code as a string.
    pub fn outcome(&self, name: &str, body: Value) -> Value {
        self.try_call(name, &body, 2000)
            .unwrap_or_else(|error| error.refusal().expect("an answer").code().into())
    }

    #[track_caller]
    pub fn call(&self, name: &str, body: Value) -> Value {
        self.try_call(name, &body, 2000).unwrap()
    }

    pub fn queue(&self, name: &str) -> Value {
        self.call("queryqueue", json!({"queue": name}))["queues"][0].take()
    }

    pub fn transaction(&self, name: &str) -> Value {
        self.call("querytransaction", json!({"transaction": name}))["transactions"][0].take()
    }

    pub fn push(&self, queue: &str, messages: Value) -> Value {
        self.call("push", json!({"queue": queue, "messages": messages}))["stored"].take()
    }

    /// Takes the transaction over, and commits all that it can pull.
    pub fn drain(&self, transaction: &str) -> Vec<String> {
        let step = self.call("rollback", json!({"transaction": transaction}));
        let pull = json!({"transaction": transaction, "token": step["token"], "count": 10_000});
        let pulled = self.call("pull", pull);
        self.call("commit", json!({"transaction": transaction, "token": pulled["token"]}));
        bodies(&pulled)
    }
}

pub fn bodies(pulled: &Value) -> Vec<String> {
    let messages = pulled["messages"].as_array().unwrap_or_else(|| panic!("not a pull: {pulled}"));
    messages.iter().map(|message| message["body"].as_str().unwrap().into()).collect()
}

pub fn pause(ms: u64) {
    time::sleep(millis(ms)).unwrap();
}

/// Cuts the power, and waits until the broker is back.
pub fn black_out(cluster: &Rc<Cluster>, ms: u64) {
    cluster.stop(false);
    pause(ms);
    cluster.start();
    Api::new().call("about", json!({}));
}

/// Runs `test` without faults, on a broker that has this queue `q`, and a transaction `t` that pulls from
/// it and pushes to it, with a timeout of 5 s.
pub fn with_queue(mut queue: Value, test: fn(&Rc<Cluster>, &Api) -> Result<()>) {
    crate::log_if_asked();
    queue["queue"] = "q".into();
    let main = move || {
        let (cluster, api) = (Cluster::new(1 << 20, 16 << 20), Api::new());
        cluster.start();
        api.call("createqueue", queue.clone());
        let definition =
            json!({"transaction": "t", "pull": ["q"], "push": ["q"], "timeout_ms": 5000});
        api.call("createtransaction", definition);
        test(&cluster, &api)
    };
    Sim::new(1).run(main).unwrap_or_else(|failure| panic!("{failure}"));
}
