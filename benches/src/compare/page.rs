//! The performance page, whose figures stand between `<!-- NAME -->` and `<!-- end -->`.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use plainsail_benches::{broker, cores};

use crate::chart;

const END: &str = "<!-- end -->";

/// Redraws the chart too, so that it agrees with the page whichever parts were run.
pub fn replace(page: &Path, name: &str, markdown: &str) -> Result<()> {
    let (text, start) = (fs::read_to_string(page)?, format!("<!-- {name} -->"));
    let parts =
        text.split_once(&start).and_then(|(before, rest)| Some((before, rest.split_once(END)?.1)));
    let (before, after) =
        parts.with_context(|| format!("{page:?} has no {start} with an {END}"))?;
    let text = format!("{before}{start}\n{}\n{END}{after}", markdown.trim());
    fs::write(page, &text)?;
    Ok(fs::write(page.with_extension("svg"), chart::draw(&text))?)
}

/// The first word of a program's output that looks like a version, if it is installed.
fn version(name: &str, program: &str, argument: &str) -> Option<String> {
    let output =
        String::from_utf8(Command::new(program).arg(argument).output().ok()?.stdout).ok()?;
    let mut words = output
        .split([' ', '/', '-', '\n'])
        .map(|word| word.trim_start_matches(char::is_alphabetic));
    let number = words.find(|word| {
        word.starts_with(|first: char| first.is_ascii_digit()) && word.contains('.')
    })?;
    Some(format!("{name} {number}"))
}

pub fn machine() -> Result<String> {
    let field = |file: &str, label: &str| -> Result<String> {
        let text = fs::read_to_string(file)?;
        let value = text.lines().find_map(|line| line.strip_prefix(label)?.split_once(':'));
        Ok(value.map_or("an unknown processor", |(_, value)| value.trim()).into())
    };
    let gigabytes =
        field("/proc/meminfo", "MemTotal")?.trim_end_matches(" kB").parse::<f64>()? / 1e6;
    let lock = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/peers/Cargo.lock"))?;
    let crates = ["tokio", "may", "may_minihttp", "axum", "hyper", "tonic"].map(|name| {
        let rest = lock.split_once(&format!("name = \"{name}\"\nversion = \""))?.1;
        Some(format!("{name} {}", rest.split_once('"')?.0))
    });
    let programs = [
        version("Linux", "uname", "-r"),
        version("Rust", "rustc", "--version"),
        version("RabbitMQ", broker::RABBITMQ_SCRIPT, "version"),
        version("NATS", crate::nats::PROGRAM, "--version"),
        version("Go", "go", "version"),
        version("wrk", "wrk", "--version"),
        version("h2load", "h2load", "--version"),
    ];
    let versions: Vec<_> = programs.into_iter().chain(crates).flatten().collect();
    Ok(format!(
        "Measured on {} cores of {}, with {gigabytes:.0} GB of memory.\n{}.",
        cores::allowed()?.len(),
        field("/proc/cpuinfo", "model name")?,
        versions.join(", ")
    ))
}
