//! Rounds in which the order of events matters: waiting pulls, timeouts and lost replies.

mod fleet;

use plainsail::sim::{self, Host};
use plainsail::{Builder, JoinHandle, time};
use plainsail_queue::client::Error;
use serde_json::{Value, json};

use crate::cluster::millis;
use crate::json::{Api, black_out, bodies, pause, typed_client, with_queue};

fn take_over(api: &Api) -> Value {
    api.call("rollback", json!({"transaction": "t"}))
}

/// The call that follows `reply`.
fn after(reply: &Value, mut fields: Value) -> Value {
    (fields["transaction"], fields["token"]) = ("t".into(), reply["token"].clone());
    fields
}

fn start_pull(api: &Api, pull: &Value) -> JoinHandle<Value> {
    let (api, pull) = (api.clone(), pull.clone());
    let waiting = Builder::new().spawn_local(move || api.outcome("pull", pull)).unwrap();
    pause(100);
    waiting
}

#[test]
fn the_retry_of_a_waiting_pull_joins_it() {
    with_queue(json!({}), |_, api| {
        let pull = after(&take_over(api), json!({"wait_ms": 60_000}));
        let tries = [(); 3].map(|()| start_pull(api, &pull));
        let pushed_at = time::now();
        api.push("q", json!(["one", "two"]));
        let replies = tries.map(|waiting| waiting.join().unwrap());
        assert!(time::now() < pushed_at + millis(100));
        assert_eq!(bodies(&replies[0]), ["one"]);
        assert!(replies.iter().all(|reply| *reply == replies[0]));
        assert_eq!(api.queue("q")["messages"], 1);
        Ok(())
    });
}

#[test]
fn another_pull_a_takeover_or_a_drop_ends_a_waiting_pull() {
    with_queue(json!({}), |_, api| {
        let (step, began) = (take_over(api), time::now());
        let first = start_pull(api, &after(&step, json!({"wait_ms": 60_000})));
        let second = start_pull(api, &after(&step, json!({"wait_ms": 50_000})));
        assert_eq!(first.join().unwrap(), "superseded");
        let third = after(&take_over(api), json!({"wait_ms": 60_000}));
        assert_eq!(second.join().unwrap(), "stale_token");
        let third = start_pull(api, &third);
        api.call("droptransaction", json!({"transaction": "t"}));
        assert_eq!(third.join().unwrap(), "no_such_transaction");
        assert!(time::now() < began + millis(1000));
        Ok(())
    });
}

#[test]
fn an_idle_round_times_out_but_waiting_and_downtime_do_not_count() {
    with_queue(json!({}), |cluster, api| {
        api.push("q", json!(["one"]));
        let pulled = api.call("pull", after(&take_over(api), json!({})));
        pause(4000);
        let began = time::now();
        let waited = api.call("pull", after(&pulled, json!({"wait_ms": 20_000})));
        assert!(bodies(&waited).is_empty() && time::now() >= began + millis(20_000));
        pause(4000);
        assert_eq!(api.transaction("t")["state"], "open");
        black_out(cluster, 60_000);
        pause(3000);
        assert_eq!(Api::new().transaction("t")["state"], "open");
        pause(2100);
        assert_eq!(api.queue("q")["messages"], 1);
        black_out(cluster, 10);
        assert_eq!(api.outcome("commit", after(&waited, json!({}))), "stale_token");
        assert_eq!(api.drain("t"), ["one"]);
        Ok(())
    });
}

#[test]
fn pulled_messages_are_safe_from_purge_and_ttl() {
    with_queue(json!({"max_age_ms": 1000}), |cluster, api| {
        api.push("q", json!(["held", "expires"]));
        let pull = after(&take_over(api), json!({}));
        let pulled = api.call("pull", pull.clone());
        pause(1500);
        assert_eq!(api.queue("q")["messages"], 0);
        black_out(cluster, 10);
        cluster.connect()?.0.channel()?.purge_queue("q")?;
        black_out(cluster, 10);
        assert_eq!(api.call("pull", pull), pulled);
        assert_eq!(bodies(&pulled), ["held"]);
        Ok(())
    });
}

#[test]
fn a_worker_does_not_commit_messages_that_it_never_got() {
    with_queue(json!({}), |_, api| {
        let mut worker = typed_client().take_over("t")?;
        assert!(time::timeout(millis(50), || worker.pull(None, 1, millis(60_000), false)).is_err());
        api.push("q", json!(["one"]));
        assert!(worker.commit(Vec::new(), None).is_err());
        worker.roll_back()?;
        assert_eq!(api.drain("t"), ["one"]);
        Ok(())
    });
}

#[test]
fn a_rollback_does_not_wait_for_an_unanswered_pull() {
    with_queue(json!({}), |_, _| {
        let mut worker = typed_client().take_over("t")?;
        assert!(time::timeout(millis(50), || worker.pull(None, 1, millis(60_000), false)).is_err());
        Ok(time::timeout(millis(50), || worker.roll_back())?)
    });
}

#[test]
fn a_worker_that_is_locked_out_does_not_take_its_last_commit_for_a_new_one() {
    with_queue(json!({}), |cluster, api| {
        let mut worker = typed_client().take_over("t")?;
        // The commit arrives only after its sender has given up.
        sim::partition(cluster.host, Host::current());
        let first = time::timeout(millis(200), || worker.round(|round| round.push("q", "one")));
        assert!(matches!(first, Err(Error::Io(_))));
        sim::heal(cluster.host, Host::current());
        pause(100);
        assert_eq!(api.queue("q")["messages"], 1);
        take_over(api);
        for _ in 0..3 {
            let refusal = worker.round(|round| round.push("q", "two")).unwrap_err();
            assert_eq!(refusal.code(), Some("stale_token"));
        }
        assert_eq!(api.drain("t"), ["one"]);
        Ok(())
    });
}
