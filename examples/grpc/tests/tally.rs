//! The generated service and client: through the real binary, and in the simulator.

use std::io::{self, BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use plainsail::grpc::{Channel, Code};
use plainsail::server::Server;
use plainsail::sim::{self, Host, NetworkFaults, Sim};
use plainsail::time;
use plainsail_example_grpc::{Number, TallyClient, router};

#[test]
fn the_client_makes_each_kind_of_call_to_the_server() -> io::Result<()> {
    let tally = || Command::new(env!("CARGO_BIN_EXE_tally"));
    let mut server = tally()
        .args(["serve", "127.0.0.1:0"])
        .env_remove("RUST_LOG")
        .stderr(Stdio::piped())
        .spawn()?;
    let mut log = BufReader::new(server.stderr.take().unwrap()).lines().map_while(Result::ok);
    let url = log.find_map(|line| Some(format!("http://{}", line.split_once("listening on ")?.1)));
    let output = tally().args(["call", &url.unwrap_or_default()]).output();
    server.kill().and_then(|()| server.wait())?;
    let expected =
        "double: 42\ncount: 1\ncount: 2\nsum: 5050\nso far: 3\nso far: 7\nrefused: OutOfRange";
    let output = output?;
    assert!(output.stdout.starts_with(expected.as_bytes()), "{output:?}");
    Ok(())
}

/// Returns which of the calls succeeded.
fn sum_through_faults() -> io::Result<Vec<bool>> {
    Host::new("tally").spawn(|| {
        let mut server = Server::default();
        server.http("0.0.0.0:80", router())?;
        server.serve()
    })?;
    time::sleep(Duration::from_secs(1))?;
    let tally = TallyClient(Channel::new("http://tally"));
    let sum = || time::timeout(Duration::from_secs(5), || tally.sum((1..=20).map(Number::from)));
    let faults = NetworkFaults { split: 0.3, reset: 0.02, half_open: 0.01, ..Default::default() };
    sim::set_network_faults(faults);
    let mut successes = Vec::new();
    for outcome in (0..20).map(|_| sum()) {
        successes.push(outcome.is_ok());
        match outcome.map_err(|status| (status.code(), status)) {
            Ok(total) => assert_eq!(total.value, 210),
            Err((Code::Unavailable | Code::DeadlineExceeded, _)) => {}
            Err((_, status)) => panic!("{status}"),
        }
    }
    sim::set_network_faults(NetworkFaults::default());
    // The first may still meet a connection that was left half open.
    assert_eq!(sum().or_else(|_| sum())?.value, 210);
    Ok(successes)
}

#[test]
fn a_faulty_network_never_gives_a_wrong_sum_and_a_seed_gives_one_run() {
    let run = |seed| Sim::new(seed).run(sum_through_faults).unwrap();
    let runs = Vec::from_iter((0..10).map(run));
    let all = Vec::from_iter(runs.iter().flat_map(|run| run.value.clone()));
    assert!(all.contains(&true) && all.contains(&false));
    assert_eq!(run(0).fingerprint, runs[0].fingerprint);
}
