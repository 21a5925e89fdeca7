//! The server among the machine's other users: the modes of its files, and stray signals.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::harness::*;

/// The program, under a umask that hides nothing. `words` may redirect its output.
fn command(server: &Server, words: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("umask 0 && exec \"$0\" {words}")]);
    command.arg(env!("CARGO_BIN_EXE_plainsail-queue")).current_dir(server.path(""));
    command.env_remove("RUST_LOG");
    command
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[track_caller]
fn assert_files_are_private(folder: &Path) {
    let files: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(files.len() >= 3, "{files:?}");
    for file in files.iter().filter(|file| file.exists() && !file.ends_with("README")) {
        assert_eq!(mode(file), 0o600, "{file:?}");
    }
}

#[test]
fn data_copies_and_exports_are_private_in_folders_that_are_not() {
    run(|| {
        let mut server = Server::prepare(json!({"segment_bytes": 16 << 10}));
        for folder in ["data", "backup", "salvaged"] {
            fs::create_dir(server.path(folder))?;
            fs::set_permissions(server.path(folder), Permissions::from_mode(0o755))?;
        }
        server.resume();
        fill(&server.channel()?, "q", 0..100, 1000)?;
        let url = format!("--url http://{}", server.address_of("HTTP"));
        fs::write(server.path("old.json"), " ".repeat(10_000) + "left over")?;
        for (words, file) in [("> ", "shell.json"), ("--to ", "new.json"), ("--to ", "old.json")] {
            assert!(command(&server, &format!("export {url} {words}{file}")).status()?.success());
            assert_eq!(mode(&server.path(file)), 0o600, "{file}");
            let export: serde_json::Value = serde_json::from_slice(&fs::read(server.path(file))?)?;
            assert_eq!(export["queues"][0]["name"], "q");
        }
        server.stop();
        for words in ["backup --data data --to backup", "salvage --data data --to salvaged"] {
            assert!(command(&server, words).output()?.status.success());
        }
        for folder in ["data", "backup", "salvaged"] {
            assert_files_are_private(&server.path(folder));
        }

        // As a copy by hand leaves them, beside a file that is not ours.
        fs::write(server.path("data/README"), "")?;
        for entry in fs::read_dir(server.path("data"))? {
            fs::set_permissions(entry?.path(), Permissions::from_mode(0o644))?;
        }
        server.resume();
        server.stop();
        assert_files_are_private(&server.path("data"));
        assert_eq!(["data", "data/README"].map(|name| mode(&server.path(name))), [0o755, 0o644]);
        Ok(())
    });
}

#[test]
fn signals_that_ask_for_a_reload_leave_it_serving() {
    struct Running(std::process::Child);
    impl Drop for Running {
        fn drop(&mut self) {
            let _ = self.0.kill().and_then(|()| self.0.wait());
        }
    }

    run(|| {
        let mut server = Server::prepare(json!({}));
        let mut child = Running(command(&server, "serve --config config.json 2> stderr").spawn()?);
        server.address = server.address_of("AMQP");
        let channel = server.channel()?;
        for signal in [Signal::HUP, Signal::USR1, Signal::USR2] {
            kill_process(Pid::from_child(&child.0), signal)?;
            fill(&channel, "q", 0..1, 100)?;
        }
        kill_process(Pid::from_child(&child.0), Signal::TERM)?;
        assert!(eventually("the exit", || child.0.try_wait().unwrap()).success());
        Ok(())
    });
}
