//! Building the examples and the peers, and finding what was built.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

const BENCHES: &str = env!("CARGO_MANIFEST_DIR");

/// Where a built example is.
pub fn example(name: &str) -> Result<PathBuf> {
    Ok(target()?.join("release/examples").join(name))
}

/// Where a built peer is.
pub fn peer(name: &str) -> Result<PathBuf> {
    Ok(target()?.join("peers/release").join(name))
}

/// Where a built program of this workspace is, such as one of `contenders/`.
pub fn contender(name: &str) -> Result<PathBuf> {
    Ok(target()?.join("release").join(name))
}

/// Builds one program of `contenders/`.
pub fn build_contender(name: &str) -> Result<()> {
    build_program("contenders", name)
}

/// Builds one program of the package at this path from `benches/`.
pub fn build_program(package: &str, name: &str) -> Result<()> {
    build(cargo(package, &target()?).args(["--bin", name]))
}

/// Builds one example.
pub fn build_example(name: &str) -> Result<()> {
    build(cargo("../examples", &target()?).args(["--example", name]))
}

/// Builds some of the peers that are written in Rust.
pub fn build_peers(names: &[&str]) -> Result<()> {
    let choices = names.iter().flat_map(|name| ["--bin", name]);
    build(cargo("peers", &target()?.join("peers")).arg("--locked").args(choices))
}

/// Builds the peer that is written in Go, as `name`.
pub fn build_go_peer(name: &str) -> Result<()> {
    build_go_peer_in(".", name)
}

/// Builds the one in a folder of `peers/go`, as `name`.
pub fn build_go_peer_in(folder: &str, name: &str) -> Result<()> {
    let mut go = Command::new("go");
    go.current_dir(Path::new(BENCHES).join("peers/go").join(folder));
    build(go.args(["build", "-buildvcs=false", "-o"]).arg(peer(name)?))
}

/// Builds and runs another of this package's programs, and returns what it prints.
pub fn output_of(name: &str, arguments: impl Iterator<Item = OsString>) -> Result<String> {
    build_program(".", name)?;
    let mut command = Command::new(target()?.join("release").join(name));
    let output = command.args(arguments).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "{command:?} failed");
    Ok(String::from_utf8(output.stdout)?)
}

fn cargo(package: &str, target: &Path) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(Path::new(BENCHES).join(package));
    cargo.args(["build", "--release", "--target-dir"]).arg(target);
    cargo
}

fn build(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(status.success(), "{command:?} failed");
    Ok(())
}

/// The target folder that this program was built in.
fn target() -> Result<PathBuf> {
    let mut folder = env::current_exe()?;
    folder.pop();
    folder.pop();
    Ok(folder)
}
