//! Each fault of the disk occurs, and what was synced survives it.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::time::Duration;

use plainsail::fs::{self, File, OpenOptions};
use plainsail::sim::{DiskFaults, Host};
use plainsail::time;
use rustix::io::Errno;

use crate::{Result, SECOND, on, outcomes, under_many_seeds};

const SECTOR_BYTES: usize = 512;

fn set_faults(change: impl FnOnce(&mut DiskFaults)) {
    let mut faults = DiskFaults::default();
    change(&mut faults);
    Host::current().set_disk_faults(faults);
}

fn errno<T>(result: io::Result<T>) -> Option<Errno> {
    Errno::from_io_error(&result.err()?)
}

/// `/file`, durable, with `sectors` sectors of ones.
fn durable_file(sectors: usize) -> Result<File> {
    let file = OpenOptions::new().read(true).write(true).create(true).open("/file")?;
    file.write_all_at(&vec![1; sectors * SECTOR_BYTES], 0)?;
    file.sync_data()?;
    fs::sync_dir("/")?;
    Ok(file)
}

fn after_power_loss<T: 'static>(work: fn() -> Result, look: fn() -> Result<T>) -> Result<T> {
    let host = Host::new("server");
    on(host, work)?;
    host.lose_power();
    on(host, look)
}

/// The byte that fills each sector of `/file`.
fn sectors() -> Result<Vec<u8>> {
    let fill = |sector: &[u8]| {
        assert!(sector.iter().all(|&byte| byte == sector[0]), "a sector is torn");
        sector[0]
    };
    Ok(fs::read("/file")?.chunks(SECTOR_BYTES).map(fill).collect())
}

#[test]
fn power_loss_keeps_any_subset_of_unsynced_sectors() {
    let overwrite = || Ok(durable_file(4)?.write_all_at(&[2; 3 * SECTOR_BYTES], 0)?);
    let seen = outcomes(300, move || after_power_loss(overwrite, sectors));
    assert_eq!(seen.len(), 8);
    assert!(seen.iter().all(|sectors| sectors[3] == 1 && !sectors.contains(&0)));
}

#[test]
fn an_unsynced_append_may_be_lost_cut_short_or_zeros() {
    let append = || Ok(durable_file(1)?.write_all_at(&[2; 2 * SECTOR_BYTES], SECTOR_BYTES as u64)?);
    let seen = outcomes(200, move || after_power_loss(append, sectors));
    for expected in [&[1][..], &[1, 2], &[1, 0, 0], &[1, 0, 2], &[1, 2, 2]] {
        assert!(seen.contains(expected), "{expected:?} is not in {seen:?}");
    }
    assert!(seen.iter().all(|sectors| sectors[0] == 1));
}

#[test]
fn power_loss_keeps_any_subset_of_unsynced_folder_entries() {
    let change = || {
        fs::write("/renamed", "")?;
        fs::write("/removed", "")?;
        durable_file(1)?;
        File::create("/created")?.sync_all()?;
        fs::rename("/renamed", "/new name")?;
        Ok(fs::remove_file("/removed")?)
    };
    let seen = outcomes(100, move || after_power_loss(change, || Ok(fs::list_dir("/")?)));
    assert_eq!(seen.len(), 8);
    for names in seen {
        let has = |name: &str| names.contains(&name.into());
        assert!(has("file") && has("renamed") != has("new name"), "{names:?}");
    }
}

#[test]
fn a_synced_file_is_lost_with_its_unsynced_folder() {
    let save = || {
        fs::create_dir_all("/data")?;
        File::create("/data/file")?.sync_all()?;
        Ok(fs::sync_dir("/data")?)
    };
    let seen = outcomes(30, move || after_power_loss(save, || Ok(fs::exists("/data/file")?)));
    assert_eq!(seen.len(), 2);
}

#[test]
fn a_synced_move_between_folders_leaves_one_name() {
    let save = || {
        fs::create_dir_all("/data")?;
        fs::sync_dir("/")?;
        fs::write("/data/draft", "")?;
        fs::rename("/data/draft", "/file")?;
        Ok(fs::sync_dir("/")?)
    };
    let seen = outcomes(30, move || after_power_loss(save, || Ok(Host::current().files())));
    assert_eq!(seen, [vec![("/file".into(), 0)]].into());
}

#[test]
fn a_slow_sync_does_not_undo_a_later_one() {
    let overlap = || {
        let file = durable_file(1)?;
        file.write_all_at(&[2; SECTOR_BYTES], 0)?;
        set_faults(|faults| faults.sync_latency = 2 * SECOND..=2 * SECOND);
        plainsail::scope(|scope| {
            scope.spawn(|| file.sync_data())?;
            time::sleep(SECOND)?;
            set_faults(|_| ());
            file.write_all_at(&[3; SECTOR_BYTES], 0)?;
            file.sync_data()?;
            Ok(file.write_all_at(&[4; SECTOR_BYTES], 0)?)
        })
    };
    let seen = outcomes(50, move || after_power_loss(overlap, sectors));
    assert_eq!(seen, [vec![3], vec![4]].into());
}

#[test]
fn a_process_crash_keeps_what_was_not_synced() {
    under_many_seeds(|| {
        let host = Host::new("server");
        on(host, || Ok(fs::write("/file", [2; SECTOR_BYTES])?))?;
        host.crash();
        assert_eq!(on(host, sectors)?, [2]);
        Ok(())
    });
}

#[test]
fn a_failed_sync_loses_sectors_that_a_second_sync_does_not_bring_back() {
    let retry = || {
        let file = durable_file(1)?;
        file.write_all_at(&[2; SECTOR_BYTES], 0)?;
        set_faults(|faults| faults.failed_sync = 1.0);
        assert_eq!(errno(file.sync_data()), Some(Errno::IO));
        set_faults(|_| ());
        file.sync_data()?;
        assert_eq!(sectors()?, [2]);
        Ok(())
    };
    assert_eq!(outcomes(30, move || after_power_loss(retry, sectors)), [vec![1], vec![2]].into());
}

#[test]
fn a_disk_that_ignores_syncs_loses_synced_data() {
    let save = || {
        let file = durable_file(1)?;
        set_faults(|faults| faults.ignores_syncs = true);
        file.write_all_at(&[2; SECTOR_BYTES], 0)?;
        Ok(file.sync_data()?)
    };
    assert!(outcomes(30, move || after_power_loss(save, sectors)).contains(&vec![1]));
}

#[test]
fn a_slow_sync_takes_seconds() {
    let waits = outcomes(30, || {
        set_faults(|faults| faults.slow_sync = 1.0);
        let started = time::now();
        fs::sync_dir("/")?;
        Ok((time::now() - started).as_secs())
    });
    assert!((5..=10).contains(waits.last().unwrap()), "{waits:?}");
}

#[test]
fn a_short_write_takes_a_prefix() {
    let counts = outcomes(30, || {
        set_faults(|faults| faults.short_write = 1.0);
        let count = File::create("/file")?.write(b"abcd")?;
        assert_eq!(fs::read("/file")?, b"abcd"[..count]);
        Ok(count)
    });
    assert_eq!(counts, BTreeSet::from([1, 2, 3]));
}

#[test]
fn calls_fail_with_eio_and_enospc_and_change_nothing() {
    under_many_seeds(|| {
        let file = durable_file(1)?;
        set_faults(|faults| faults.io_error = 1.0);
        assert_eq!(errno(file.read_exact_at(&mut [0], 0)), Some(Errno::IO));
        assert_eq!(errno(file.write_all_at(&[2], 0)), Some(Errno::IO));
        assert_eq!(errno(fs::remove_file("/file")), Some(Errno::IO));
        set_faults(|faults| faults.no_space = 1.0);
        assert_eq!(errno(file.write_all_at(&[2], 512)), Some(Errno::NOSPC));
        assert_eq!(errno(file.allocate(1000)), Some(Errno::NOSPC));
        assert_eq!(errno(File::create("/other")), Some(Errno::NOSPC));
        assert_eq!(sectors()?, [1]);
        Ok(())
    });
}

#[test]
fn a_full_disk_takes_overwrites_and_has_room_once_a_removed_file_is_closed() {
    under_many_seeds(|| {
        Host::current().set_disk_capacity(1000);
        let file = durable_file(1)?;
        assert_eq!(errno(fs::write("/other", [0; 600])), Some(Errno::NOSPC));
        file.write_all_at(&[2; SECTOR_BYTES], 0)?;
        fs::remove_file("/file")?;
        assert_eq!(fs::available_space("/")?, 0);
        drop(file);
        assert_eq!(fs::available_space("/")?, 512);
        Ok(())
    });
}

#[test]
fn a_flipped_bit_is_the_only_change_and_outlasts_power_loss() {
    under_many_seeds(|| {
        let decay = || {
            durable_file(2)?;
            Ok(Host::current().flip_bit("/file", 600 * 8 + 2)?)
        };
        let mut expected = [1; 2 * SECTOR_BYTES];
        expected[600] = 0b101;
        assert_eq!(after_power_loss(decay, || Ok(fs::read("/file")?))?, expected);
        Ok(())
    });
}

#[test]
fn a_crash_can_be_placed_after_any_disk_call() {
    under_many_seeds(|| {
        for count in 1..6 {
            let host = Host::new(&format!("host {count}"));
            host.spawn(|| (0..9).try_for_each(|name| File::create(format!("/{name}")).map(drop)))?;
            host.await_disk_calls(count, Duration::from_secs(9))?;
            host.crash();
            assert_eq!(host.files().len() as u64, count);
        }
        Ok(())
    });
}

#[test]
fn a_file_is_dated_by_its_last_change() {
    under_many_seeds(|| {
        let is_dated_by = |change: &dyn Fn() -> io::Result<()>| -> Result<bool> {
            time::sleep(SECOND)?;
            let before = time::wall_clock();
            change()?;
            let modified = File::open("/file")?.metadata()?.modified;
            Ok((before..=time::wall_clock()).contains(&modified))
        };
        let open = || OpenOptions::new().write(true).create(true).open("/file");
        assert!(is_dated_by(&|| open().map(drop))?, "creating");
        assert!(is_dated_by(&|| open()?.write_all(b"aaaa"))?, "writing");
        assert!(is_dated_by(&|| open()?.set_len(2))?, "cutting");
        assert!(is_dated_by(&|| File::create("/file").map(drop))?, "emptying");
        assert!(is_dated_by(&|| fs::write("/new", "bbbb").and(fs::rename("/new", "/file")))?);
        assert!(!is_dated_by(&|| open().and(fs::read("/file")).map(drop))?, "opening and reading");
        Ok(())
    });
}

#[test]
fn a_destructor_removes_its_file_after_a_panic_but_not_after_a_crash() {
    struct Temporary;
    impl Drop for Temporary {
        fn drop(&mut self) {
            let _ = fs::remove_file("/file");
        }
    }

    under_many_seeds(|| {
        fs::write("/file", "half")?;
        let unwound = std::panic::catch_unwind(|| {
            let _guard = Temporary;
            std::panic::resume_unwind(Box::new(()))
        });
        assert!(unwound.is_err() && !fs::exists("/file")?);

        let host = Host::new("server");
        host.spawn(|| {
            let _guard = Temporary;
            fs::write("/file", "half").map(|()| time::sleep(Duration::MAX))
        })?;
        time::sleep(SECOND)?;
        host.crash();
        assert!(on(host, || Ok(fs::exists("/file")?))?);
        Ok(())
    });
}
