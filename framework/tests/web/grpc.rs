//! gRPC's server and client together. Protobuf's wrapper types stand in for generated messages.

use plainsail::grpc::{Call, Channel, Code, Description, Inputs, Sender, Service, Status};
use plainsail::http::{self, Client, Error, IntoResponse, Response, Router, types};
use plainsail::server::Limits;
use plainsail::sim::{self, Host};
use plainsail::{time, trace};

use crate::{
    Counter, Result, SECOND, Site, everywhere, pattern, seconds_since, simulated, wait_until,
};

const WATCH: &str = "/grpc.health.v1.Health/Watch";
const SERVING: i32 = 1;
const NOT_SERVING: i32 = 2;

fn sum(_: &Call, numbers: Inputs<i64>) -> http::Result<i64> {
    numbers.sum()
}

fn tick(_: &Call, last: i64, ticks: &mut Sender<i64>) -> http::Result<()> {
    for tick in 1..=last {
        ticks.send(&tick)?;
        time::sleep(SECOND)?;
    }
    Ok(())
}

pub fn service() -> Service {
    Service::new(Description { name: "test.Test", files: &[] })
        .unary("Echo", |_, bytes: Vec<u8>| Ok(bytes))
        .unary("Sleep", |_, seconds: u32| Ok(time::sleep(seconds * SECOND)?))
        .server_streaming("Tick", tick)
        .client_streaming("Sum", sum)
        .streaming("Double", |_, mut numbers: Inputs<i64>, doubles| {
            numbers.try_for_each(|number| Ok(doubles.send(&(2 * number?))?))
        })
}

fn start(router: Router) -> Result<(Site, Channel)> {
    let site = Site::start(router)?;
    let channel = Channel::new(&site.url(""));
    Ok((site, channel))
}

fn code_of<T>(outcome: std::result::Result<T, Status>) -> Option<Code> {
    outcome.err().map(|status| status.code())
}

#[test]
fn all_four_kinds_of_call_share_one_connection() {
    everywhere(|| {
        let (site, channel) = start(Router::new().grpc(service()))?;
        let (mut numbers, mut doubles) = channel.streaming::<i64, i64>("/test.Test/Double")?;
        for length in [0, 1, 400_000] {
            let echo = channel.unary::<Vec<u8>>("/test.Test/Echo", &pattern(length))?;
            assert!(echo.message == pattern(length));
        }
        let mut ticks = channel.server_streaming::<i64>("/test.Test/Tick", &9_i64)?;
        assert_eq!(ticks.next().transpose()?, Some(1));
        assert_eq!(*channel.client_streaming::<i64, i64>("/test.Test/Sum", 0..=1000)?, 500_500);
        for number in [0, 4] {
            numbers.send(&number)?;
            assert_eq!(doubles.next().transpose()?, Some(2 * number));
        }
        numbers.finish();
        assert_eq!((doubles.next().transpose()?, site.stats().accepted), (None, 1));
        Ok(())
    });
}

#[test]
fn a_status_and_metadata_arrive_as_they_were_given() {
    simulated(|| {
        let service = service().server_streaming("Fail", |call, replies: i64, sender| {
            call.add_header("seen-bin", call.metadata("token-bin").unwrap())?;
            call.add_trailer("why", call.header("user").unwrap())?;
            (0..replies).try_for_each(|reply| sender.send(&reply))?;
            assert_eq!(call.add_header("late", "").is_err(), replies > 0);
            Err(Status::new(Code::DataLoss, "100% of\r\n“it”").into())
        });
        let (_site, channel) = start(Router::new().grpc(service))?;
        assert!(channel.with_metadata("user", "a\r\nb").is_err());
        let channel = channel.with_metadata("user", "ann")?.with_metadata("token-bin", [0, 255])?;
        for count in [0, 2] {
            let mut replies =
                channel.server_streaming::<i64>("/test.Test/Fail", &(count as i64))?;
            let status = replies.nth(count).unwrap().unwrap_err();
            assert_eq!((status.code(), status.message()), (Code::DataLoss, "100% of\r\n“it”"));
            assert_eq!(status.metadata("why").unwrap(), b"ann");
            assert_eq!(replies.metadata("seen-bin").unwrap(), [0, 255]);
            assert!(replies.next().is_none());
        }
        Ok(())
    });
}

#[test]
fn the_routers_refusals_become_codes_and_another_services_status_is_not_passed_on() {
    simulated(|| {
        let stream = |_: &mut http::Request<'_>| {
            Response::reader(&[0; 5][..], None).with_header("content-type", "application/grpc")
        };
        let (_upstream, relay) = start(Router::new())?;
        let service = service()
            .unary("Missing", |_, (): ()| Err::<(), _>(Error::not_found("no such order")))
            .unary("Relay", move |_, (): ()| Ok(*relay.unary::<i64>("/a.B/C", &())?));
        let router = Router::new().grpc(service).post("/a.Proxy/Any", stream).compress().wrap(
            |request, next| match request.bearer_token() {
                Some(_) => next.run(request).with_header("seen", "yes"),
                None => Error::unauthorized("log in").into_response(),
            },
        );
        let (site, stranger) = start(router)?;
        let refusal = stranger.unary::<()>("/test.Test/Echo", &()).unwrap_err();
        assert_eq!((refusal.code(), refusal.message()), (Code::Unauthenticated, "log in"));
        let channel = stranger.with_metadata("authorization", "Bearer 1")?;
        assert_eq!(channel.unary::<()>("/test.Test/Echo", &())?.metadata("seen").unwrap(), b"yes");
        for (path, code) in [
            ("/test.Test/Missing", Code::NotFound),
            ("/test.Test/Relay", Code::Internal),
            ("/a.Proxy/Any", Code::Internal),
            ("/test.Test/Other", Code::Unimplemented),
        ] {
            assert_eq!(code_of(channel.unary::<()>(path, &())), Some(code), "{path}");
        }
        assert_eq!(code_of(channel.unary::<()>("/test.Test/Echo", &1_i64)), Some(Code::Internal));
        let twice = channel.client_streaming::<(), ()>("/test.Test/Echo", [(), ()]);
        assert_eq!(code_of(twice), Some(Code::Unimplemented));
        let plain = types::Request::post(site.url("/test.Test/Echo"));
        let plain = plain.header("authorization", "Bearer 1").body("")?;
        assert_eq!(Client::new().send(plain)?.status(), 415);
        Ok(())
    });
}

#[test]
fn the_limit_on_size_is_for_each_message_at_either_end() {
    simulated(|| {
        let (_site, channel) = start(Router::new().grpc(service()).max_body_bytes(100))?;
        let echo = |channel: &Channel, length| {
            code_of(channel.unary::<Vec<u8>>("/test.Test/Echo", &pattern(length)))
        };
        let exhausted = Some(Code::ResourceExhausted);
        assert_eq!(
            [98, 99, 600_000].map(|size| echo(&channel, size)),
            [None, exhausted, exhausted]
        );
        assert_eq!(*channel.client_streaming::<i64, i64>("/test.Test/Sum", [1; 200])?, 200);
        assert_eq!(echo(&channel.max_message_bytes(50), 49), exhausted);
        Ok(())
    });
}

#[test]
fn the_callers_deadline_and_trace_reach_the_handler_and_cover_a_whole_stream() {
    simulated(|| {
        let service = service().unary("Context", |_, (): ()| {
            let left = (time::deadline().unwrap() - time::now()).as_secs_f64();
            Ok(format!("{left:.0} {}", trace::Trace::current().unwrap().request_id()))
        });
        let (site, channel) = start(Router::new().grpc(service))?;
        let trace = trace::Trace::new();
        let call = || channel.unary::<String>("/test.Test/Context", &());
        let context = trace.enter(|| time::timeout(700 * SECOND, call))?;
        assert_eq!(*context, format!("700 {}", trace.request_id()));

        let (started, late) = (time::now(), Some(Code::DeadlineExceeded));
        assert_eq!(code_of(channel.unary::<()>("/test.Test/Sleep", &99_u32)), late);
        let open = || channel.server_streaming::<i64>("/test.Test/Tick", &99_i64);
        let ticks = time::timeout(SECOND * 5 / 2, open)?;
        assert_eq!(Vec::from_iter(ticks.map(code_of)), [None, None, None, late]);
        assert!((32..=33).contains(&seconds_since(started)));
        assert_eq!(site.stats().requests, 0);
        Ok(())
    });
}

#[test]
fn a_server_that_never_answers_a_connection_is_unavailable_unless_the_deadline_comes_first() {
    simulated(|| {
        let _mute = plainsail::net::TcpListener::bind("127.0.0.1:50051")?;
        sim::partition(Host::current(), Host::new("far"));
        for url in ["http://far:50051", "http://127.0.0.1:50051"] {
            let (channel, started) = (Channel::new(url), time::now());
            let call = || code_of(channel.unary::<()>("/a.B/C", &()));
            assert_eq!((call(), seconds_since(started)), (Some(Code::Unavailable), 20), "{url}");
            assert_eq!(code_of(channel.streaming::<(), ()>("/a.B/C")), Some(Code::Unavailable));
            assert_eq!(time::timeout(SECOND, call), Some(Code::DeadlineExceeded), "{url}");
        }
        Ok(())
    });
}

#[test]
fn a_stream_may_pause_and_one_that_is_dropped_is_never_taken_for_whole() {
    simulated(|| {
        let failures = Counter::default();
        let counter = failures.clone();
        let service = service().client_streaming("Watched", move |call, numbers| {
            sum(call, numbers).inspect_err(|_| _ = counter.add())
        });
        let (_site, channel) = start(Router::new().grpc(service))?;
        let (mut numbers, mut total) = channel.streaming::<i64, i64>("/test.Test/Watched")?;
        numbers.send(&1)?;
        assert!(time::timeout(600 * SECOND, || total.next()).unwrap().is_err());
        numbers.send(&2)?;
        numbers.finish();
        assert_eq!(total.next().transpose()?, Some(3));

        let (mut numbers, mut total) = channel.streaming::<i64, i64>("/test.Test/Watched")?;
        numbers.send(&1)?;
        time::sleep(SECOND)?;
        drop(numbers);
        assert_eq!(code_of(total.next().unwrap()), Some(Code::Cancelled));
        wait_until(|| failures.get() == 1)
    });
}

#[test]
fn a_loop_that_ignores_errors_ends_and_its_call_fails() {
    simulated(|| {
        let careless = |_: &Call, numbers: Inputs<String>| {
            Ok(time::timeout(SECOND, || numbers.flatten().count() as u64))
        };
        let router = Router::new().grpc(service().client_streaming("Count", careless));
        let (_site, channel) = start(router.max_body_bytes(10))?;
        let long = channel.client_streaming::<String, u64>("/test.Test/Count", ["a".repeat(20)]);
        assert_eq!(code_of(long), Some(Code::ResourceExhausted));
        let (_silent, mut count) = channel.streaming::<String, u64>("/test.Test/Count")?;
        assert_eq!(code_of(count.next().unwrap()), Some(Code::DeadlineExceeded));

        let ticks = channel.server_streaming::<i64>("/test.Test/Tick", &9_i64)?;
        assert_eq!(time::timeout(SECOND * 3 / 2, || ticks.flatten().count()), 2);
        Ok(())
    });
}

#[test]
fn headers_can_go_ahead_of_any_reply() {
    simulated(|| {
        let quiet = service().server_streaming("Quiet", |call, (): (), _: &mut Sender<()>| {
            call.add_header("begun", "yes")?;
            call.send_headers()?;
            Ok(time::sleep(9 * SECOND)?)
        });
        let (_site, channel) = start(Router::new().grpc(quiet))?;
        let mut replies = channel.server_streaming::<()>("/test.Test/Quiet", &())?;
        assert!(time::timeout(SECOND, || replies.next()).unwrap().is_err());
        assert_eq!(replies.metadata("begun").unwrap(), b"yes");
        assert!(replies.next().is_none());
        Ok(())
    });
}

#[test]
fn a_call_that_is_repeated_does_not_take_its_readers_timeout_for_its_deadline() {
    simulated(|| {
        let stubborn = service()
            .unary("Stubborn", |_, (): ()| Ok(plainsail::shield(|| time::sleep(5 * SECOND))?));
        let limits = Limits { max_streams: 1, ..Limits::default() };
        let site = Site::limited(Router::new().grpc(stubborn), limits)?;
        let channel = Channel::new(&site.url(""));
        // These two use up the connection's handlers, so the next call is refused at first.
        for _ in 0..2 {
            let _abandoned = channel.server_streaming::<()>("/test.Test/Stubborn", &())?;
            time::sleep(SECOND)?;
        }
        let mut ticks = channel.server_streaming::<i64>("/test.Test/Tick", &3_i64)?;
        time::sleep(9 * SECOND)?;
        assert_eq!(time::timeout(SECOND / 2, || ticks.next()).transpose()?, Some(1));
        assert_eq!(Vec::from_iter(ticks.map(code_of)), [None, None]);
        Ok(())
    });
}

#[test]
fn health_follows_the_program_and_a_watcher_does_not_delay_a_stop() {
    simulated(|| {
        let faults = Counter::default();
        let counter = faults.clone();
        let router = Router::new()
            .grpc(service())
            .grpc_health(move |_| counter.get() != 1)
            .grpc_reflection();
        let (site, channel) = start(router)?;
        let check =
            |name: &str| channel.unary::<i32>("/grpc.health.v1.Health/Check", &name.to_owned());
        assert_eq!([*check("")?, *check("test.Test")?], [SERVING; 2]);
        assert_eq!(code_of(check("other")), Some(Code::NotFound));

        let reflection = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo";
        let _tool = channel.streaming::<(), ()>(reflection)?;
        let mut changes = channel.server_streaming::<i32>(WATCH, &())?;
        assert_eq!(changes.next().transpose()?, Some(SERVING));
        for expected in [NOT_SERVING, SERVING] {
            faults.add();
            assert_eq!(changes.next().transpose()?, Some(expected));
        }
        let started = time::now();
        site.running.stop()?;
        assert_eq!((changes.next().transpose()?, seconds_since(started)), (Some(NOT_SERVING), 0));
        assert_eq!(code_of(changes.next().unwrap()), Some(Code::Unavailable));
        assert_eq!(code_of(check("")), Some(Code::Unavailable));
        Ok(())
    });
}
