//! The whole broker and real AMQP clients in the simulator, checked against a reference model.
//!
//! `PLAINSAIL_SEED=17` replays one run, with `RUST_LOG=info` to see it; `PLAINSAIL_SEED=0..20000`
//! searches.

mod administration;
mod clients;
mod cluster;
mod consumers;
mod dead_letters;
mod deaf;
mod detours;
mod front_ends;
mod full_disk;
mod json;
mod management;
mod model;
mod nemesis;
mod one_queue;
mod pipeline;
mod reconnecting;
mod replicated;
mod rounds;
mod scenario;
mod stuck;
mod timing;
mod topology;
mod unreadable;
mod waitlists;

use plainsail::sim::{self, Sim};

use scenario::Twist;

fn log_if_asked() {
    let environment = env_logger::Env::new().default_filter_or("off");
    let _ =
        env_logger::Builder::from_env(environment).format_timestamp(None).is_test(true).try_init();
}

#[test]
fn the_promises_hold_under_every_fault() {
    log_if_asked();
    sim::check(0..300, || scenario::run(Twist::None));
}

#[test]
fn a_flipped_bit_is_harmless_or_reported_and_never_delivered() {
    log_if_asked();
    sim::check(1_000_000..1_000_080, || scenario::run(Twist::FlipBit));
}

#[test]
fn a_seed_gives_one_run() {
    for seed in 0..4 {
        let run = || Sim::new(seed).run(|| scenario::run(Twist::None)).unwrap();
        assert_eq!(run(), run(), "seed {seed}");
    }
}

#[test]
fn the_checker_fails_when_the_disk_drops_syncs() {
    let reports = |twist, seeds: u64| {
        let fail = move |seed| Sim::new(seed).run(move || scenario::run(twist)).err();
        (0..seeds).filter_map(fail).map(|failure| failure.report)
    };
    assert_eq!(reports(Twist::DropSyncs, 8).count(), 8);
    let is_a_loss = |report: String| report.contains("was lost");
    assert!(reports(Twist::DropLastSyncs, 200).any(is_a_loss), "the model noticed no lost message");
}
