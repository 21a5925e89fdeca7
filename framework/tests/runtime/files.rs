//! The blocking pool, and files on it.

use std::collections::HashSet;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::{panic, thread};

use plainsail::fs::{self, File};
use plainsail::sync::{Semaphore, channel};
use plainsail::{JoinError, WaitError, blocking, scope, spawn_blocking, spawn_local, time};

use crate::{Counter, FOR_EVER, MOMENT, OnDrop, on_both, with_each_builder};

#[test]
fn files_are_written_renamed_listed_and_removed() {
    on_both(|| {
        let root = tempfile::tempdir()?;
        let folder = root.path().join("a/b");
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("z"), "last")?;
        fs::write(folder.join("draft"), "first")?;
        fs::rename(folder.join("draft"), folder.join("final"))?;
        fs::sync_dir(&folder)?;
        assert_eq!(fs::list_dir(&folder)?, ["final", "z"]);
        assert_eq!(fs::read_to_string(folder.join("final"))?, "first");
        fs::remove_file(folder.join("z"))?;
        assert_eq!(fs::read(folder.join("z")).unwrap_err().kind(), ErrorKind::NotFound);
        fs::remove_dir_all(&folder)?;
        assert!(!fs::exists(&folder)?);
        Ok(())
    });
}

#[test]
fn an_open_file_has_a_cursor_offsets_and_a_lock() {
    on_both(|| {
        let root = tempfile::tempdir()?;
        let path = root.path().join("file");
        let mut file = File::create(&path)?;
        file.write_all(b"plain sailing")?;
        file.write_all_at(b"S", 6)?;
        file.set_len(10)?;
        file.sync_data()?;
        assert_eq!(file.size()?, 10);
        assert_eq!(
            file.read_exact_at(&mut [0; 4], 7).unwrap_err().kind(),
            ErrorKind::UnexpectedEof
        );
        let mut tail = Vec::new();
        file.seek(SeekFrom::Start(6))?;
        file.read_to_end(&mut tail)?;
        assert_eq!(tail, b"Sail");
        assert!(file.try_lock()? && !File::open(&path)?.try_lock()?);
        Ok(())
    });
}

#[test]
fn a_full_pool_parks_callers_and_never_grows_past_its_bound() {
    with_each_builder(|builder| {
        builder.blocking_threads(3).build()?.run(|| {
            let (gate, started) = (Semaphore::new(1), Counter::default());
            let job = || {
                started.add();
                gate.acquire().map(|_| thread::current().id())
            };
            scope(|scope| {
                let closed = gate.acquire()?;
                let callers: Vec<_> = (0..20).map(|_| scope.spawn(|| blocking(job))).collect();
                started.wait_for(3)?;
                assert_eq!(time::timeout(MOMENT * 3, || blocking(job)), Err(WaitError::TimedOut));
                assert_eq!(started.get(), 3);
                drop(closed);
                let threads = callers.into_iter().map(|caller| Ok(caller?.join()???));
                assert_eq!(threads.collect::<io::Result<HashSet<_>>>()?.len(), 3);
                Ok(())
            })
        })
    });
}

#[test]
fn a_jobs_panic_reaches_its_caller_and_the_pool_goes_on() {
    with_each_builder(|builder| {
        builder.blocking_threads(1).build()?.run(|| {
            let payload = panic::catch_unwind(|| blocking(|| panic!("job"))).unwrap_err();
            assert_eq!(payload.downcast_ref(), Some(&"job"));
            let joined = spawn_blocking(|| panic!("job"))?.join();
            assert!(matches!(joined, Err(JoinError::Panicked(_))));
            assert_eq!(blocking(|| 7), Ok(7));
            Ok(())
        })
    });
}

#[test]
fn a_borrowing_job_is_waited_for_despite_cancellation() {
    on_both(|| {
        let (started, (release, released)) = (Counter::default(), channel(1));
        let report = started.clone();
        let caller = spawn_local(move || {
            blocking(|| {
                report.add();
                released.recv()
            })
        })?;
        started.wait_for(1)?;
        caller.cancel();
        assert_eq!(time::timeout(MOMENT, || caller.wait()), Err(WaitError::TimedOut));
        release.send(7)?;
        assert_eq!(caller.join()?, Ok(Ok(7)));
        Ok(())
    });
}

#[test]
fn an_abandoned_job_runs_on_and_its_result_is_dropped() {
    on_both(|| {
        let (dropped, (release, released)) = (Counter::default(), channel(1));
        let result = dropped.add_on_drop();
        let job = spawn_blocking(move || released.recv().map(|()| result))?;
        assert!(matches!(time::timeout(MOMENT, || job.join()), Err(JoinError::Wait(_))));
        assert_eq!(dropped.get(), 0);
        release.send(())?;
        dropped.wait_for(1)
    });
}

#[test]
fn a_destructor_removes_its_files_after_a_deadline_a_cancellation_or_a_panic() {
    on_both(|| {
        let root = tempfile::tempdir()?;
        let (file, folder) = (root.path().join("upload"), root.path().join("parts"));
        for ending in ["deadline", "cancellation", "panic"] {
            fs::write(&file, "half")?;
            fs::create_dir_all(folder.join("first"))?;
            let (file, folder) = (file.clone(), folder.clone());
            let upload = move || {
                let _guard = OnDrop(|| _ = fs::remove_file(&file).and(fs::remove_dir_all(&folder)));
                assert_ne!(ending, "panic");
                time::sleep(FOR_EVER)
            };
            let limit = if ending == "deadline" { MOMENT } else { FOR_EVER };
            let upload = time::timeout(limit, || spawn_local(upload))?;
            if ending == "cancellation" {
                upload.cancel();
            }
            assert!(!matches!(upload.join(), Ok(Ok(()))));
            assert!(fs::list_dir(root.path())?.is_empty(), "after a {ending}");
        }
        Ok(())
    });
}
