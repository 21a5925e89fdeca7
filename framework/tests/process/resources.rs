//! Signals, descriptors, idleness and settings.

use std::io::{self, Read, Write};
use std::time::Duration;
use std::{fs, thread};

use plainsail::net::{TcpListener, TcpStream};
use plainsail::process::{Signal, Signals};
use plainsail::{Runtime, WaitError, blocking, spawn, time};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use signal_hook::low_level::raise;

use crate::{field, in_children, isolated, passed};

const PAUSE: Duration = Duration::from_millis(100);

/// Context switches and CPU ticks so far, of every thread but the caller.
fn activity_of_other_threads() -> io::Result<(u64, u64)> {
    let own = fs::canonicalize("/proc/thread-self")?;
    let (mut switches, mut ticks) = (0, 0);
    for task in fs::read_dir("/proc/self/task")? {
        let task = task?.path();
        if task.file_name() != own.file_name() {
            let status = fs::read_to_string(task.join("status"))?;
            switches += field(&status, "voluntary_ctxt_switches:");
            switches += field(&status, "nonvoluntary_ctxt_switches:");
            let stat = fs::read_to_string(task.join("stat"))?;
            let times = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
            ticks += times.map(|time| time.parse::<u64>().unwrap()).sum::<u64>();
        }
    }
    Ok((switches, ticks))
}

fn start_echo(runtime: &Runtime) -> io::Result<std::net::SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    runtime.handle().spawn(move || {
        listener.incoming().try_for_each(|stream| {
            let stream = stream?;
            stream.set_read_timeout(Some(Duration::from_secs(3600)));
            spawn(move || io::copy(&mut &stream, &mut &stream)).map(drop)
        })
    })?;
    Ok(address)
}

fn ping(mut client: &TcpStream) -> io::Result<()> {
    client.write_all(b"x")?;
    client.read_exact(&mut [0])
}

#[test]
fn an_idle_runtime_never_wakes() {
    isolated(|| {
        let runtime = Runtime::builder().build()?;
        let address = start_echo(&runtime)?;
        let clients =
            (0..64).map(|_| TcpStream::connect(address)).collect::<io::Result<Vec<_>>>()?;
        for _ in 0..50 {
            clients.iter().try_for_each(|mut client| client.write_all(b"x"))?;
            clients.iter().try_for_each(|mut client| client.read_exact(&mut [0]))?;
        }
        runtime.run(|| io::Result::Ok(blocking(|| ())?))?;
        // A loaded machine may take a while to let every thread fall asleep.
        for _ in 0..10 {
            thread::sleep(PAUSE);
            let before = activity_of_other_threads()?;
            thread::sleep(Duration::from_millis(1100));
            if activity_of_other_threads()? == before {
                return clients.iter().try_for_each(ping);
            }
        }
        panic!("the runtime keeps waking")
    });
}

#[test]
fn a_dropped_runtime_leaves_no_thread_or_descriptor() {
    isolated(|| {
        let count = |folder| fs::read_dir(folder).unwrap().count();
        let held = || (count("/proc/self/task"), count("/proc/self/fd"));
        let serve_once = || {
            let runtime = Runtime::builder().build()?;
            ping(&TcpStream::connect(start_echo(&runtime)?)?)
        };
        serve_once()?;
        let (threads, descriptors) = held();
        (0..10).try_for_each(|_| serve_once())?;
        // The pool's threads end in their own time.
        while held().0 > threads || held().1 > descriptors {
            thread::sleep(PAUSE);
        }
        Ok(())
    });
}

#[test]
fn accept_backs_off_without_descriptors_and_recovers() {
    isolated(|| {
        let runtime = Runtime::builder().build()?;
        let address = start_echo(&runtime)?;
        setrlimit(Resource::Nofile, Rlimit { current: Some(64), ..getrlimit(Resource::Nofile) })?;
        // An `accept` under way would hold a descriptor that the hoard then misses.
        let first = TcpStream::connect(address)?;
        ping(&first)?;
        thread::sleep(PAUSE);
        let before = activity_of_other_threads()?;
        let mut hoard: Vec<_> = std::iter::from_fn(|| fs::File::open("/dev/null").ok()).collect();
        hoard.pop();
        let client = TcpStream::connect(address)?;
        let unanswered = time::timeout(Duration::from_secs(1), || ping(&client)).unwrap_err();
        assert_eq!(unanswered.kind(), io::ErrorKind::TimedOut);

        drop(hoard);
        let (switches, ticks) = activity_of_other_threads()?;
        assert!(switches - before.0 < 300 && ticks - before.1 < 20, "the listener spins");
        (&client).read_exact(&mut [0])?;
        ping(&TcpStream::connect(address)?)
    });
}

#[test]
fn a_logger_that_panics_cannot_unwind_past_a_queued_blocking_job() {
    struct Touchy;
    impl log::Log for Touchy {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }
        fn log(&self, record: &log::Record<'_>) {
            assert!(!record.args().to_string().contains("blocking pool"), "on purpose");
        }
        fn flush(&self) {}
    }

    isolated(|| {
        log::set_logger(&Touchy).unwrap();
        log::set_max_level(log::LevelFilter::Warn);
        plainsail::run(|| {
            // The pool's one thread is kept busy, and it can start no other.
            time::sleep(PAUSE)?;
            let refused = [libc::SYS_clone, libc::SYS_clone3].map(|call| (call, Vec::new()));
            let (allow, refuse) = (SeccompAction::Allow, SeccompAction::Errno(libc::EAGAIN as u32));
            let arch = std::env::consts::ARCH.try_into().unwrap();
            let filter = SeccompFilter::new(refused.into(), allow, refuse, arch).unwrap();
            seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
            plainsail::spawn_blocking(|| thread::sleep(PAUSE * 3))?;

            let mut has_run = false;
            let call = std::panic::AssertUnwindSafe(|| blocking(|| has_run = true));
            assert!(std::panic::catch_unwind(call).is_err(), "the logger was not called");
            assert!(has_run, "the job outlived what it borrows");
            Ok(())
        })
    });
}

#[test]
fn a_signal_wakes_the_coroutine_that_waits_for_it() {
    isolated(|| {
        plainsail::run(|| {
            let mut signals = Signals::new(&[Signal::Terminate, Signal::Hangup])?;
            let silence = time::timeout(PAUSE, || signals.wait()).unwrap_err();
            assert_eq!(WaitError::of(&silence), Some(WaitError::TimedOut));
            for signal in [Signal::Hangup, Signal::Terminate, Signal::Hangup] {
                spawn(move || time::sleep(PAUSE / 10).map(|()| raise(signal as i32)))?;
                assert_eq!(signals.wait()?, signal);
            }
            Ok(())
        })
    });
}

#[test]
fn signals_that_arrive_together_are_all_delivered() {
    fn check() -> io::Result<()> {
        let mut signals = Signals::new(&[Signal::User1, Signal::User2])?;
        time::timeout(PAUSE, || signals.wait()).unwrap_err();
        raise(Signal::User1 as i32)?;
        raise(Signal::User2 as i32)?;
        let both = [signals.wait()?, signals.wait()?];
        assert!(both.contains(&Signal::User1) && both.contains(&Signal::User2));
        Ok(())
    }
    isolated(|| plainsail::run(check).and_then(|()| check()));
}

#[test]
fn a_bad_setting_in_the_environment_is_named() {
    for (name, value) in [("PLAINSAIL_THREADS", "0"), ("PLAINSAIL_REACTOR", "sideways")] {
        let build = || {
            println!("{}", Runtime::builder().build().unwrap_err());
            Ok(())
        };
        in_children(&[(name, value)], build, |status, output| {
            passed(status, output);
            assert!(output.contains(&format!("{name}={value:?}")), "{output}");
        });
    }
}
