//! What depends on the wall clock: deduplication, delays, retention, and starting at a time.

use std::time::{Duration, UNIX_EPOCH};

use plainsail::time::{self, SteadyClock};
use serde_json::{Value, json};

use crate::cluster::{Cluster, millis};
use crate::json::{Api, black_out, bodies, pause, with_queue};

/// Sets the broker's clock to this long after 2030-01-01T00:00:00Z, and waits until it believes that.
fn set_clock(cluster: &Cluster, ms: u64) {
    let moment = UNIX_EPOCH + Duration::from_secs(1_893_456_000) + millis(ms);
    cluster.host.set_wall_clock(moment - SteadyClock::PATIENCE);
    Api::new().queue("q");
    time::sleep(SteadyClock::PATIENCE).unwrap();
    Api::new().queue("q");
}

fn delayed(delays_ms: &[u64]) -> Value {
    delays_ms.iter().map(|ms| json!({"body": ms.to_string(), "delay_ms": ms})).collect()
}

#[test]
fn an_id_counts_for_ten_minutes_in_which_the_server_runs() {
    with_queue(json!({}), |cluster, api| {
        let push = |id| api.push("q", json!([{"body": id, "id": id}, {"body": "-", "id": id}]));
        assert_eq!(push("early"), 1);
        pause(300_000);
        assert_eq!(push("late"), 1);
        black_out(cluster, 3_000_000);
        pause(295_000);
        assert_eq!(push("early"), 0);
        pause(15_000);
        assert_eq!((push("early"), push("late")), (json!(1), json!(0)));
        assert_eq!(api.drain("t"), ["early", "late", "early"]);
        Ok(())
    });
}

#[test]
#[ignore = "slow in a debug build"]
fn a_bulk_load_is_refused_before_any_id_is_forgotten() {
    with_queue(json!({}), |_, api| {
        api.call("createqueue", json!({"queue": "bulk", "kind": "stream", "max_messages": 1}));
        let push = |queue, ids: std::ops::Range<u32>| {
            let messages: Value = ids.map(|id| json!({"body": "", "id": id.to_string()})).collect();
            api.outcome("push", json!({"queue": queue, "messages": messages}))
        };
        assert_eq!(push("q", 0..1)["stored"], 1);
        let load = |first| push("bulk", first..first + 10_000);
        let refused = (0..).step_by(10_000).find(|&first| load(first) == "too_many_ids").unwrap();
        assert!(refused > 1_000_000);
        assert!(push("q", 0..2)["stored"] == 1 && load(0)["stored"] == 0);
        pause(610_000);
        assert_eq!(load(refused)["stored"], 10_000);
        Ok(())
    });
}

#[test]
fn delayed_messages_wake_a_pull_in_due_order_and_on_time() {
    with_queue(json!({}), |cluster, api| {
        let began = plainsail::time::now();
        api.push("q", delayed(&[10_000, 1000, 3000]));
        for due_ms in [1000, 3000, 10_000] {
            if due_ms == 10_000 {
                black_out(cluster, 100);
            }
            let token = api.call("rollback", json!({"transaction": "t"}))["token"].take();
            let pull = json!({"transaction": "t", "token": token, "count": 9, "wait_ms": 60_000});
            let pulled = api.call("pull", pull);
            let waited = plainsail::time::now() - began;
            assert_eq!(bodies(&pulled), [due_ms.to_string()]);
            assert!((millis(due_ms)..millis(due_ms + 200)).contains(&waited), "{waited:?}");
            api.call("commit", json!({"transaction": "t", "token": pulled["token"]}));
        }
        Ok(())
    });
}

#[test]
fn delays_follow_lasting_jumps_and_go_past_32_bits() {
    const HOUR: u64 = 3_600_000;
    const LONG: u64 = (1 << 32) + 5000;
    with_queue(json!({}), |cluster, api| {
        let released_at = |ms| {
            set_clock(cluster, ms);
            pause(1500);
            api.drain("t")
        };
        set_clock(cluster, HOUR);
        api.push("q", delayed(&[LONG, 3 * HOUR, HOUR, 2 * HOUR]));
        assert!(released_at(0).is_empty());
        assert_eq!(released_at(5 * HOUR), [HOUR, 2 * HOUR, 3 * HOUR].map(|ms| ms.to_string()));
        black_out(cluster, 10);
        assert!(released_at(HOUR + LONG - 400_000).is_empty());
        pause(390_000);
        assert!(api.drain("t").is_empty());
        pause(10_000);
        assert_eq!(api.drain("t"), [LONG.to_string()]);
        Ok(())
    });
}

#[test]
fn a_clock_that_is_wrong_for_a_while_drops_and_releases_nothing() {
    const DAY: u64 = 86_400_000;
    with_queue(json!({"kind": "stream", "max_age_ms": 7 * DAY}), |cluster, api| {
        api.call("createqueue", json!({"queue": "work", "max_age_ms": DAY}));
        let push = || api.push("q", json!([{"body": "kept", "id": "1"}]));
        push();
        api.push("work", json!(["waiting", {"body": "later", "delay_ms": DAY}]));
        let mislead = |meanwhile: &dyn Fn()| {
            let (truth, began) = (time::wall_clock(), time::now());
            cluster.host.set_wall_clock(truth + millis(30 * DAY));
            meanwhile();
            pause(1500);
            assert_eq!(push(), 0);
            cluster.host.set_wall_clock(truth + (time::now() - began));
            pause(1500);
            assert_eq!(api.queue("q")["messages"], 1);
        };
        mislead(&|| {});
        mislead(&|| cluster.host.crash());
        mislead(&|| black_out(cluster, 10));
        let work = api.queue("work");
        assert_eq!((&work["messages"], &work["delayed"]), (&json!(1), &json!(1)));

        cluster.host.set_wall_clock(time::wall_clock() + millis(30 * DAY));
        for step in 0..2 {
            pause(1500);
            assert_eq!(api.queue("q")["messages"], 1);
            cluster.host.suspend(millis(if step == 0 { 6 * DAY } else { 8 * DAY }));
        }
        pause(1500);
        assert_eq!(api.queue("q")["messages"], 0);
        Ok(())
    });
}

#[test]
fn after_a_long_time_off_what_has_expired_is_not_delivered_and_goes_within_a_minute() {
    with_queue(json!({"max_age_ms": 60_000}), |cluster, api| {
        api.push("q", json!(["stale", {"body": "due", "delay_ms": 60_000}]));
        cluster.stop(false);
        cluster.host.set_wall_clock(time::wall_clock() + millis(86_400_000));
        cluster.start();
        assert!(api.drain("t").is_empty());
        pause(62_000);
        assert_eq!(api.drain("t"), ["due"]);
        Ok(())
    });
}

#[test]
fn what_arrives_before_a_jump_is_believed_keeps_its_ttl_and_its_delay() {
    const DAY: u64 = 86_400_000;
    with_queue(json!({"max_age_ms": DAY}), |cluster, api| {
        let counts = || ["messages", "delayed"].map(|count| api.queue("q")[count].take());
        cluster.host.set_wall_clock(time::wall_clock() + millis(3 * DAY));
        api.push("q", json!(["now", {"body": "later", "delay_ms": DAY}]));
        pause(310_000);
        assert_eq!(counts(), [1, 1]);
        black_out(cluster, 10);
        assert_eq!(counts(), [1, 1]);
        cluster.host.suspend(millis(DAY));
        pause(1500);
        assert_eq!(api.drain("t"), ["later"]);
        Ok(())
    });
}

#[test]
fn retention_by_age_spares_an_open_round_and_tells_a_reader_that_it_overtook() {
    with_queue(json!({"kind": "stream", "max_age_ms": 1000}), |cluster, api| {
        api.push("q", json!(["one", "two"]));
        let token = api.call("rollback", json!({"transaction": "t"}))["token"].take();
        let pull = json!({"transaction": "t", "token": token});
        let pulled = api.call("pull", pull.clone());
        black_out(cluster, 2000);
        // So long it doubts the time for which it was off.
        pause(2500);
        assert_eq!(api.call("pull", pull), pulled);
        let step = api.call("commit", json!({"transaction": "t", "token": pulled["token"]}));
        assert_eq!(api.queue("q")["first_offset"], 2);
        black_out(cluster, 10);
        api.push("q", json!(["three"]));
        let mut pull = json!({"transaction": "t", "token": step["token"]});
        assert_eq!(api.outcome("pull", pull.clone()), "overtaken");
        pull["skip_lost"] = true.into();
        assert_eq!(api.call("pull", pull)["messages"][0]["offset"], 2);
        Ok(())
    });
}

#[test]
fn a_reader_starts_at_the_first_the_next_an_offset_or_a_time() {
    with_queue(json!({"kind": "stream"}), |cluster, api| {
        for step in 0..5 {
            set_clock(cluster, step * 600_000);
            api.push("q", json!([step.to_string()]));
        }
        black_out(cluster, 10);
        let starts = json!([
            ["first", "01234"],
            ["next", ""],
            [3, "34"],
            ["2030-01-01T00:15:00Z", "234"],
            ["1960-01-01T00:00:00Z", "01234"],
            ["2031-01-01T00:00:00Z", ""]
        ]);
        for case in starts.as_array().unwrap() {
            let name = case[0].to_string();
            let definition = json!({"transaction": name, "pull": ["q"], "start": case[0]});
            api.call("createtransaction", definition);
            assert_eq!(api.drain(&name).concat(), case[1], "from {name}");
        }
        Ok(())
    });
}

#[test]
fn skipping_what_is_lost_moves_the_position_in_an_emptied_stream() {
    with_queue(json!({"kind": "stream", "max_age_ms": 1000}), |cluster, api| {
        api.push("q", json!(["one", "two"]));
        pause(2000);
        let token = api.call("rollback", json!({"transaction": "t"}))["token"].take();
        let pulled =
            api.call("pull", json!({"transaction": "t", "token": token, "skip_lost": true}));
        assert!(bodies(&pulled).is_empty());
        black_out(cluster, 10);
        api.push("q", json!(["three"]));
        let pulled = api.outcome("pull", json!({"transaction": "t", "token": pulled["token"]}));
        assert_eq!(bodies(&pulled), ["three"]);
        Ok(())
    });
}

#[test]
fn delayed_messages_count_towards_a_limit_in_bytes() {
    with_queue(json!({"max_bytes": 2500}), |cluster, api| {
        let messages = json!([{"body": "x".repeat(1000), "delay_ms": 5000}]);
        let push = || api.outcome("push", json!({"queue": "q", "messages": messages}));
        assert!(push()["stored"] == 1 && push()["stored"] == 1);
        assert_eq!(push(), "queue_full");
        black_out(cluster, 10);
        assert_eq!(push(), "queue_full");
        pause(6000);
        assert_eq!(api.drain("t").len(), 2);
        assert!(push()["stored"] == 1 && push()["stored"] == 1);
        Ok(())
    });
}
