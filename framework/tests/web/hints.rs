//! What the compiler tells somebody whose handler or controller has a mistake.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// Each mistake, and a part of what should be said of it.
const MISTAKES: [(&str, &str); 7] = [
    ("controller(\"/\", |_: &mut Request, n: u8| n)", "takes `&Request`, not `&mut Request`"),
    ("controller(\"/\", || 1)", "use `()` for none"),
    ("controller(\"/\", |a: u8, b: u8, c: u8| a + b + c)", "exactly one owned input"),
    ("controller(\"/\", |_: Bare| 1)", "`Bare: serde::de::DeserializeOwned`"),
    ("controller(\"/\", |_: u8| Bare)", "add `#[derive(serde::Serialize)]`"),
    ("controller(\"/\", |_: u8| Err::<u8, Bare>(Bare))", "or implement `IntoResponse`"),
    ("get(\"/\", |_| Bare)", "wrap a `Serialize` value in `Json`"),
];

/// The last build of the framework among this test's dependencies.
fn library(folder: &Path) -> PathBuf {
    let files = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let is_ours = |path: &PathBuf| {
        let name = path.file_name().unwrap().to_string_lossy();
        name.starts_with("libplainsail-") && name.ends_with(".rlib")
    };
    files.filter(is_ours).max_by_key(|path| path.metadata().unwrap().modified().unwrap()).unwrap()
}

#[test]
fn each_mistake_gets_a_hint_of_its_own() {
    let folder = std::env::current_exe().unwrap().with_file_name("");
    let output = tempfile::tempdir().unwrap();
    let mut compiler = Command::new(Path::new(env!("CARGO")).with_file_name("rustc"))
        .args(["-", "--edition=2024", "--crate-type=lib", "--emit=metadata", "--error-format=json"])
        .arg(format!("--extern=plainsail={}", library(&folder).display()))
        .arg(format!("-Ldependency={}", folder.display()))
        .current_dir(&output)
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut source = compiler.stdin.take().unwrap();
    for (index, (mistake, _)) in MISTAKES.iter().enumerate() {
        writeln!(source, "fn case_{index}() {{ Router::new().{mistake}; }}").unwrap();
    }
    writeln!(source, "use plainsail::http::{{Request, Router}}; struct Bare;").unwrap();
    drop(source);

    let report = String::from_utf8(compiler.wait_with_output().unwrap().stderr).unwrap();
    for (index, (mistake, hint)) in MISTAKES.iter().enumerate() {
        let mut errors = report.lines().filter(|line| line.contains(&format!("fn case_{index}(")));
        assert!(errors.any(|error| error.contains(hint)), "{mistake}: {report}");
    }
}
