//! Many stacks, and one that overflows.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;
use std::{env, fs, io, thread};

use plainsail::sync::channel;
use plainsail::{Builder, JoinHandle, Runtime, RuntimeBuilder, spawn, time, yield_now};
use rustix::process::{Resource, Rlimit, setrlimit};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use crate::{field, in_children, isolated, passed};

/// More than fit in the default `vm.max_map_count` at two mappings each.
const CROWD: usize = 40_000;
const FEW_MAPPINGS: usize = 2000;
const MADV_GUARD_INSTALL: u64 = 102;

fn has_guard_regions() -> bool {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let version = release.split(['.', '-']).take(2).map(|part| part.parse::<u32>().unwrap());
    let has_them = version.ge([6, 13]);
    if !has_them {
        eprintln!("skipped: guard regions need Linux 6.13");
    }
    has_them
}

/// Makes this thread, and those that it starts, get an older kernel's answer.
fn refuse_guard_regions() {
    answer_guard_regions(libc::EINVAL);
}

fn answer_guard_regions(error_number: i32) {
    let advice =
        SeccompCondition::new(2, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, MADV_GUARD_INSTALL);
    let rule = SeccompRule::new(vec![advice.unwrap()]).unwrap();
    let filter = SeccompFilter::new(
        BTreeMap::from([(libc::SYS_madvise, vec![rule])]),
        SeccompAction::Allow,
        SeccompAction::Errno(error_number as u32),
        env::consts::ARCH.try_into().unwrap(),
    );
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

fn mappings() -> usize {
    fs::read_to_string("/proc/self/maps").unwrap().lines().count()
}

fn resident_kib() -> u64 {
    field(&fs::read_to_string("/proc/self/status").unwrap(), "VmRSS:")
}

/// Parks up to `count` coroutines that have each called `work`. Also returns the first refusal.
fn park_crowd(count: usize, work: fn()) -> (Vec<JoinHandle<()>>, Option<io::Error>) {
    let (report, reports) = channel(count);
    let (mut crowd, mut refusal) = (Vec::new(), None);
    while crowd.len() < count && refusal.is_none() {
        let report = report.clone();
        let member = move || {
            work();
            report.send(()).unwrap();
            drop(report);
            time::sleep(Duration::MAX).unwrap_err();
        };
        refusal = spawn(member).map(|member| crowd.push(member)).err();
    }
    drop(report);
    assert_eq!(reports.iter().count(), crowd.len(), "every accepted coroutine starts");
    (crowd, refusal)
}

fn dismiss(crowd: Vec<JoinHandle<()>>) -> io::Result<()> {
    crowd.iter().for_each(JoinHandle::cancel);
    crowd.into_iter().try_for_each(|member| Ok(member.join()?))
}

#[test]
fn a_crowd_of_coroutines_takes_few_mappings_even_with_every_other_one_gone() {
    if !has_guard_regions() {
        return;
    }
    isolated(|| {
        plainsail::run(|| {
            let (crowd, refusal) = park_crowd(CROWD, || ());
            assert!(refusal.is_none(), "{refusal:?}");
            assert!(mappings() < FEW_MAPPINGS, "{} mappings", mappings());

            let (gone, _kept): (Vec<_>, Vec<_>) =
                crowd.into_iter().enumerate().partition(|(index, _)| index % 2 == 0);
            dismiss(gone.into_iter().map(|(_, member)| member).collect())?;
            assert!(mappings() < FEW_MAPPINGS, "{} mappings after freeing", mappings());

            assert!(park_crowd(CROWD / 2, || ()).1.is_none());
            assert!(mappings() < FEW_MAPPINGS, "{} mappings after reuse", mappings());
            Ok(())
        })
    });
}

#[test]
fn ended_coroutines_give_their_pages_back() {
    isolated(|| {
        plainsail::run(|| {
            let before = resident_kib();
            let (crowd, _) = park_crowd(2000, || _ = black_box(&mut [1u8; 64 << 10]));
            let peak = resident_kib() - before;
            dismiss(crowd)?;
            let kept = resident_kib() - before;
            assert!(peak > 2000 * 60 && kept < peak / 2, "{kept} KiB kept of {peak}");
            Ok(())
        })
    });
}

fn check_refusal_and_recovery(setting: &'static str, at_least: usize) -> io::Result<()> {
    plainsail::run(move || {
        let (crowd, refusal) = park_crowd(CROWD, || ());
        let refusal = refusal.expect("a spawn is refused");
        assert_eq!(refusal.kind(), io::ErrorKind::OutOfMemory);
        assert!(refusal.to_string().contains(setting), "{refusal}");
        assert!(crowd.len() >= at_least, "only {}", crowd.len());
        dismiss(crowd)?;
        assert!(park_crowd(at_least / 2, || ()).1.is_none());
        Ok(())
    })
}

#[test]
fn without_guard_regions_spawn_fails_and_names_the_sysctl() {
    let limit = fs::read_to_string("/proc/sys/vm/max_map_count").unwrap();
    if !(65_000..2 * CROWD).contains(&limit.trim().parse().unwrap()) {
        return eprintln!("skipped: vm.max_map_count is far from its default");
    }
    isolated(|| {
        refuse_guard_regions();
        check_refusal_and_recovery("vm.max_map_count", 30_000)
    });
}

#[test]
fn without_address_space_spawn_fails_and_names_the_limit() {
    isolated(|| {
        setrlimit(Resource::As, Rlimit { current: Some(8 << 30), maximum: Some(8 << 30) })?;
        check_refusal_and_recovery("ulimit -v", 4000)
    });
}

fn recurse(depth: u64) -> u64 {
    let frame = black_box([depth; 64]);
    if black_box(true) { recurse(depth + 1) + black_box(frame)[1] } else { 0 }
}

fn forbid_core_file() -> io::Result<()> {
    Ok(setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?)
}

/// Overflows a stack that has been used before and has live neighbours.
fn overflow() -> io::Result<()> {
    forbid_core_file()?;
    plainsail::run(|| {
        dismiss(park_crowd(600, || ()).0)?;
        let _neighbours = park_crowd(400, || ());
        Builder::new().name("bottomless").spawn(|| yield_now().map(|()| recurse(0)))?.join()??;
        Ok(())
    })
}

fn aborted_saying(text: &str) -> impl Fn(ExitStatus, &str) {
    move |status, output| {
        assert_eq!(status.signal(), Some(libc::SIGABRT), "{status}, {output}");
        assert!(output.contains(text) && output.contains("has overflowed its stack"), "{output}");
    }
}

#[test]
fn an_overflow_aborts_and_names_the_coroutine() {
    in_children(&[], overflow, |status, output| {
        aborted_saying("coroutine 'bottomless'")(status, output);
        assert!(output.contains("stack_bytes"), "{output}");
    });
}

#[test]
fn an_overflow_is_caught_where_guard_regions_are_promised_and_not_made() {
    let body = || {
        answer_guard_regions(0);
        overflow()
    };
    in_children(&[], body, aborted_saying("coroutine 'bottomless'"));
}

#[test]
fn a_default_stack_holds_most_of_a_mebibyte() {
    isolated(|| {
        plainsail::run(|| {
            let mut room = std::mem::MaybeUninit::<[u8; 1000 << 10]>::uninit();
            black_box(&mut room);
            Ok(())
        })
    });
}

#[test]
fn an_overflow_is_caught_without_guard_regions_too() {
    let body = || {
        refuse_guard_regions();
        overflow()
    };
    in_children(&[], body, aborted_saying("coroutine 'bottomless'"));
}

#[test]
fn an_ordinary_threads_overflow_is_still_reported_by_std() {
    let body = || {
        forbid_core_file()?;
        let _runtime = Runtime::builder().build()?;
        thread::Builder::new().name("plain".into()).spawn(|| recurse(0))?.join().unwrap();
        Ok(())
    };
    in_children(&[], body, aborted_saying("thread 'plain'"));
}

#[test]
fn a_panic_with_a_backtrace_ends_one_coroutine_even_on_the_smallest_stack() {
    fn drop_the_teapot() {
        panic!("teapot");
    }

    let body = || {
        RuntimeBuilder::default().stack_bytes(0).build()?.run(|| {
            for _ in 0..3 {
                assert!(spawn(drop_the_teapot)?.join().is_err());
            }
            Ok(time::sleep(Duration::from_millis(1))?)
        })
    };
    in_children(&[("RUST_BACKTRACE", "1")], body, |status, output| {
        passed(status, output);
        assert_eq!(output.matches("stack backtrace:").count(), 3, "{output}");
    });
}
