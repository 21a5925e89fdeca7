//! What a fleet of workers needs: attempts, rejections, commits that pull, workers with no name, and changes.

use std::ops::ControlFlow;

use plainsail::sim::{self, DiskFaults, Host};
use plainsail::time;
use plainsail_amqp::Message;
use plainsail_queue::client::{Client, Error};
use serde_json::{Value, json};

use super::{after, take_over};
use crate::cluster::millis;
use crate::json::{Api, black_out, bodies, pause, typed_client, with_queue};
use crate::management::manage;

fn attempts(pulled: &Value) -> Vec<u64> {
    let messages = pulled["messages"].as_array().unwrap();
    messages.iter().map(|message| message["attempt"].as_u64().unwrap()).collect()
}

/// The `cause` and `committed` of the refusal that a call gets.
fn refusal(api: &Api, name: &str, call: &Value) -> Value {
    let error = api.try_call(name, call, 2000).unwrap_err();
    json!(["cause", "committed"].map(|field| error.refusal().unwrap().detail(field)))
}

/// Has `t` pull from a new queue `work`, whose dead letters go to `q`.
fn work_from(api: &Api, mut arguments: Value) {
    arguments["x-dead-letter-exchange"] = "".into();
    arguments["x-dead-letter-routing-key"] = "q".into();
    manage("PUT queues/%2F/work", json!({"durable": true, "arguments": arguments}));
    api.call("altertransaction", json!({"transaction": "t", "pull": ["work"]}));
    api.call("createtransaction", json!({"transaction": "dead", "pull": ["q"]}));
}

#[test]
fn each_rollback_takeover_and_timeout_is_an_attempt() {
    let test = |cluster: &_, api: &Api| {
        api.push("q", json!(["one", "two"]));
        let first = api.call("pull", after(&take_over(api), json!({})));
        assert_eq!(attempts(&first), [1]);
        let step = api.call("rollback", after(&first, json!({})));
        assert_eq!(attempts(&api.call("pull", after(&step, json!({"count": 2})))), [2, 1]);
        assert_eq!(attempts(&api.call("pull", after(&take_over(api), json!({})))), [3]);
        pause(5500);
        let pull = after(&take_over(api), json!({"count": 2}));
        assert_eq!(attempts(&api.call("pull", pull.clone())), [4, 2]);
        black_out(cluster, 10);
        assert_eq!(attempts(&api.call("pull", pull)), [4, 2]);
        assert_eq!(
            attempts(&api.call("pull", after(&take_over(api), json!({"count": 2})))),
            [5, 3]
        );
        Ok(())
    };
    with_queue(json!({}), test);
    with_queue(json!({"kind": "stream"}), test);
}

#[test]
fn a_transient_message_has_attempts_too() {
    with_queue(json!({}), |cluster, api| {
        let (connection, _) = cluster.connect()?;
        let channel = connection.channel()?;
        channel.publish(Message::to_queue("q", b"one").transient())?;
        for attempt in 1..4 {
            let pulled = api.call("pull", after(&take_over(api), json!({"wait_ms": 100})));
            assert_eq!(attempts(&pulled), [attempt]);
        }
        Ok(())
    });
}

#[test]
fn only_a_delivery_limit_that_the_user_set_ends_a_poison_message() {
    fn tries_until_gone(api: &Api) -> usize {
        api.push("work", json!(["poison"]));
        let pull = || bodies(&api.call("pull", after(&take_over(api), json!({}))));
        (0..30).take_while(|_| pull() == ["poison"]).count()
    }
    with_queue(json!({}), |_, api| {
        work_from(api, json!({"x-queue-type": "quorum", "x-delivery-limit": 2}));
        assert_eq!(tries_until_gone(api), 3);
        assert_eq!(api.drain("dead"), ["poison"]);
        Ok(())
    });
    with_queue(json!({}), |_, api| {
        work_from(api, json!({"x-queue-type": "quorum"}));
        assert_eq!(tries_until_gone(api), 30);
        Ok(())
    });
}

#[test]
fn a_round_that_found_no_room_is_no_attempt() {
    with_queue(json!({"max_messages": 1}), |_, api| {
        work_from(api, json!({"x-queue-type": "quorum", "x-delivery-limit": 1}));
        api.push("q", json!(["in the way"]));
        api.push("work", json!(["healthy"]));
        let mut worker = typed_client().take_over("t")?;
        for _ in 0..5 {
            let refusal = worker.rounds(1, millis(0), |round, messages| {
                assert_eq!(messages[0].attempt, 1);
                round.push("q", "result").map(ControlFlow::Break)
            });
            assert_eq!(refusal.unwrap_err().code(), Some("queue_full"));
        }
        Ok(())
    });
}

#[test]
fn rejected_messages_are_dead_lettered_once_in_their_commit() {
    with_queue(json!({}), |cluster, api| {
        work_from(api, json!({}));
        api.push("work", json!(["a", "b", "c", "d"]));
        let first = api.call("pull", after(&take_over(api), json!({"count": 2})));
        let second = api.call("pull", after(&first, json!({"count": 2})));
        assert_eq!(api.outcome("commit", after(&second, json!({"reject": [4]}))), "bad_request");
        black_out(cluster, 10);
        let commit = after(&second, json!({"reject": [3, 1, 3]}));
        let reply = api.call("commit", commit.clone());
        black_out(cluster, 10);
        assert_eq!(api.call("commit", commit), reply);
        assert_eq!(api.drain("dead"), ["b", "d"]);
        assert!(api.drain("t").is_empty());
        Ok(())
    });
}

#[test]
fn a_commit_does_not_wait_with_its_pull_and_a_repeat_finishes_that() {
    with_queue(json!({}), |cluster, api| {
        api.push("q", json!(["one"]));
        let pulled = api.call("pull", after(&take_over(api), json!({})));
        let elsewhere = after(&pulled, json!({"pull": {"queue": "other"}}));
        assert_eq!(api.outcome("commit", elsewhere), "outside_definition");

        let commit = after(&pulled, json!({"mark": 7, "pull": {"count": 5, "wait_ms": 60_000}}));
        assert!(time::timeout(millis(500), || api.try_call("commit", &commit, 60_000)).is_err());
        black_out(cluster, 10);
        assert_eq!(api.transaction("t")["mark"], 7);
        api.push("q", json!(["two"]));
        let reply = api.call("commit", commit.clone());
        assert_eq!(bodies(&reply), ["two"]);

        api.push("q", json!(["three"]));
        black_out(cluster, 10);
        assert_eq!(api.call("commit", commit), reply);
        api.call("commit", after(&reply, json!({})));
        assert_eq!(api.drain("t"), ["three"]);
        Ok(())
    });
}

#[test]
fn a_commit_stands_when_its_pull_is_refused() {
    with_queue(json!({"kind": "stream", "max_messages": 1}), |_, api| {
        let step = take_over(api);
        api.push("q", json!(["lost", "kept"]));
        let commit = after(&step, json!({"mark": 1, "pull": {}}));
        let reply = api.call("commit", commit.clone());
        assert!(bodies(&reply).is_empty() && reply["pull_refusal"].is_string(), "{reply}");
        assert_eq!(api.call("commit", commit), reply);
        assert_eq!(api.outcome("pull", after(&reply, json!({}))), "overtaken");
        Ok(())
    });
}

#[test]
fn a_stale_token_says_why_and_whether_its_round_committed() {
    with_queue(json!({}), |_, api| {
        api.push("q", json!(["one"]));
        let slow = after(&api.call("pull", after(&take_over(api), json!({}))), json!({}));
        for _ in 0..3 {
            pause(4000);
            api.call("touch", slow.clone());
        }
        pause(5500);
        assert_eq!(refusal(api, "commit", &slow), json!(["timeout", false]));
        let described = api.call("querytransaction", slow.clone());
        assert_eq!(described["transactions"][0]["token_state"], "timeout");
        let lost = after(&take_over(api), json!({}));
        api.call("commit", lost.clone());
        assert_eq!(refusal(api, "pull", &lost), json!(["outdated", true]));
        api.drain("t");
        api.drain("t");
        assert_eq!(refusal(api, "commit", &slow), json!(["takeover", false]));
        assert_eq!(refusal(api, "commit", &lost), json!(["takeover", true]));

        api.call("droptransaction", json!({"transaction": "t"}));
        api.call("createtransaction", json!({"transaction": "t"}));
        assert_eq!(refusal(api, "commit", &lost), json!(["recreated", null]));
        Ok(())
    });
}

#[test]
fn a_worker_that_vanishes_leaves_nothing_behind() {
    with_queue(json!({}), |cluster, api| {
        api.call("droptransaction", json!({"transaction": "t"}));
        let count =
            || api.call("querytransaction", json!({}))["transactions"].as_array().unwrap().len();
        api.push("q", json!(["one"]));
        let mut worker = typed_client().worker(&[], &["q"])?;
        worker.pull(None, 1, millis(0), false)?;
        black_out(cluster, 10);
        pause(31_000);
        assert_eq!(api.queue("q")["messages"], 1);
        assert!(worker.commit(Vec::new(), None).unwrap_err().is_timeout());
        pause(31_000);
        assert_eq!(count(), 0);

        typed_client().worker(&["q"], &["q"])?.pull(None, 1, millis(0), false)?;
        api.call("dropqueue", json!({"queue": "q"}));
        black_out(cluster, 10);
        assert_eq!(count(), 0);
        Ok(())
    });
}

#[test]
fn a_worker_that_dies_while_it_waits_takes_nothing_and_gives_back_what_it_held() {
    with_queue(json!({}), |_, api| {
        let host = Host::new("worker");
        for url in ["tcp://test:secret@broker:15673", "http://test:secret@broker:15672"] {
            api.push("q", json!(["held"]));
            host.spawn(move || {
                let mut worker = Client::new(url)?.worker(&[], &["q"])?;
                worker.pull(None, 1, millis(0), false)?;
                worker.pull(None, 1, millis(3_000_000), false)
            })?;
            pause(1000);
            host.crash();
            pause(100);
            api.push("q", json!(["later"]));
            assert_eq!(api.drain("t"), ["later"], "{url}");
            pause(31_000);
            assert_eq!(api.drain("t"), ["held"], "{url}");
        }
        Ok(())
    });
}

#[test]
fn a_worker_names_a_queue_and_does_not_stay_for_long() {
    with_queue(json!({}), |_, api| {
        assert_eq!(api.outcome("createworker", json!({})), "bad_request");
        let name = &api.call("createworker", json!({"pull": ["q"]}))["transaction"];
        let for_a_day = json!({"transaction": name, "timeout_ms": 86_400_000});
        assert_eq!(api.outcome("altertransaction", for_a_day), "bad_request");
        Ok(())
    });
}

#[test]
fn a_commit_whose_outcome_nobody_knows_is_not_reported_as_refused() {
    with_queue(json!({}), |cluster, api| {
        let client = Host::new("worker");
        let working = client.spawn(|| {
            let mut worker = typed_client().worker(&["q"], &[])?;
            pause(1000);
            time::timeout(millis(120_000), || worker.round(|round| round.push("q", "once")))
        })?;
        pause(500);
        let sync_latency = millis(400)..=millis(400);
        cluster.host.set_disk_faults(DiskFaults { sync_latency, ..DiskFaults::default() });
        pause(700);
        sim::partition(cluster.host, client);
        pause(40_000);
        sim::heal(cluster.host, client);
        assert!(matches!(working.join()?, Err(Error::Io(_))));
        assert_eq!(api.queue("q")["messages"], 1);
        Ok(())
    });
}

#[test]
fn a_change_or_a_seek_keeps_the_rest() {
    with_queue(json!({"kind": "stream"}), |cluster, api| {
        api.call("createqueue", json!({"queue": "more", "kind": "stream"}));
        api.push("q", json!(["a", "b", "c"]));
        api.push("more", json!(["old"]));
        let pulled = api.call("pull", after(&take_over(api), json!({"count": 2})));
        let step = api.call("commit", after(&pulled, json!({"mark": "kept", "pull": {}})));
        let alter = |mut change: Value| {
            change["transaction"] = "t".into();
            api.outcome("altertransaction", change)
        };
        assert!(alter(json!({"pull": ["q"]}))["token"].is_null());
        assert_eq!(alter(json!({"seek": {"more": 0}})), "conflict");
        assert_eq!(api.transaction("t")["pulled"], 1);

        alter(json!({"pull": ["q", "more"], "push": [], "start": "next"}));
        assert_eq!(refusal(api, "commit", &after(&step, json!({}))), json!(["altered", false]));
        black_out(cluster, 10);
        let now = api.transaction("t");
        assert_eq!(
            (&now["positions"], &now["mark"]),
            (&json!({"q": 2, "more": 1}), &json!("kept"))
        );
        alter(json!({"seek": {"q": 1}}));
        assert_eq!(api.drain("t"), ["b", "c"]);
        alter(json!({"pull": ["more"]}));
        api.call("dropqueue", json!({"queue": "q"}));
        Ok(())
    });
}

#[test]
fn a_push_through_an_exchange_is_routed_at_its_commit_and_stored_once() {
    with_queue(json!({}), |cluster, api| {
        let paid = json!({"body": "paid", "id": "1", "amqp": {"content_type": "text/plain"}});
        let publish =
            json!({"exchange": "amq.topic", "routing_key": "order.paid", "messages": [paid]});
        assert_eq!(api.outcome("publish", publish.clone()), "conflict");
        let staged = api.call("publish", after(&take_over(api), publish.clone()));
        let optional =
            json!({"exchange": "amq.topic", "mandatory": false, "messages": ["dropped"]});
        let staged = api.call("publish", after(&staged, optional));
        black_out(cluster, 10);
        let own_key = json!({"exchange": "amq.topic", "messages": [{"body": "sent", "routing_key": "order.sent"}]});
        let commit = after(&staged, json!({"publish": [own_key], "pull": {"count": 5}}));
        assert_eq!(api.outcome("commit", commit.clone()), "conflict");

        manage("POST bindings/%2F/e/amq.topic/q/q", json!({"routing_key": "order.*"}));
        let reply = api.call("commit", commit);
        assert_eq!(bodies(&reply), ["paid", "sent"]);
        let amqp = json!({"exchange": "amq.topic", "routing_key": "order.paid", "content_type": "text/plain"});
        assert_eq!(reply["messages"][0]["amqp"], amqp);
        assert_eq!(api.call("publish", publish)["stored"], 0);
        Ok(())
    });
}

#[test]
fn a_publish_that_could_be_lost_or_is_too_wide_is_refused() {
    with_queue(json!({}), |_, api| {
        let publish = |exchange: &str, messages: Value| {
            api.outcome("publish", json!({"exchange": exchange, "messages": messages}))
        };
        let delays = json!({"x-delayed-type": "fanout"});
        manage(
            "PUT exchanges/%2F/late",
            json!({"type": "x-delayed-message", "durable": true, "arguments": delays}),
        );
        let late = json!([{"body": "late", "headers": {"x-delay": 1000}}]);
        assert_eq!(publish("late", late.clone()), "conflict");
        manage("POST bindings/%2F/e/late/q/q", json!({}));
        assert_eq!(publish("late", late)["stored"], 1);

        for number in 0..30 {
            manage(&format!("PUT queues/%2F/{number}"), json!({"durable": number > 0}));
            manage(&format!("POST bindings/%2F/e/amq.fanout/q/{number}"), json!({}));
            let outcome = publish("amq.fanout", json!(["one"]));
            assert_eq!(outcome == "conflict", number == 0, "{outcome}");
        }
        assert_eq!(publish("amq.fanout", vec![""; 10_000].into()), "round_too_large");
        let large = json!([{"body": "x".repeat(3 << 20), "delay_ms": 1}]);
        assert_eq!(publish("amq.fanout", large), "round_too_large");
        Ok(())
    });
}

#[test]
fn a_client_passes_over_servers_that_are_gone_and_holds_nothing_after_its_last_round() {
    with_queue(json!({}), |_, api| {
        for (scheme, port) in [("tcp", 15673), ("http", 15672)] {
            let (url, began) =
                (format!("{scheme}://test:secret@broker:1,broker:{port}"), time::now());
            let client = Client::new(&url)?;
            client.push("q", ["a", "b", "c"])?;
            let mut seen = Vec::new();
            client.take_over("t")?.rounds(1, millis(100), |_, messages| {
                seen.extend(messages.into_iter().filter_map(|message| message.body));
                Ok::<_, Error>(if seen.len() < 2 {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                })
            })?;
            assert_eq!(seen, ["a", "b"]);
            assert_eq!(api.transaction("t")["state"], "idle");
            assert_eq!(api.drain("t"), ["c"]);
            assert!(time::now() < began + millis(1000));
        }
        Ok(())
    });
}
