//! `import` and `export`: RabbitMQ's definitions file.

use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use plainsail::http::Method;
use plainsail::{fs, time};
use plainsail_queue::client::{Client, Error};
use serde_json::{Value, json};

use super::accounts;
use crate::cli::output;

/// Each plain password in a file takes a slow hash.
const IMPORT_TIME_MAX: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
pub struct Import {
    /// As written by `rabbitmqctl export_definitions` or by `export`
    file: PathBuf,
    /// Put its queues, exchanges, bindings and policies in this virtual host, and leave out the rest
    #[arg(long, value_name = "NAME")]
    vhost: Option<String>,
    /// Only list what cannot be imported
    #[arg(long)]
    dry_run: bool,
    /// Import the rest, instead of nothing, if some of it cannot be
    #[arg(long, conflicts_with = "dry_run")]
    skip_unsupported: bool,
}

#[derive(clap::Args)]
pub struct Export {
    /// Write them to this file, which only you can read
    #[arg(long, value_name = "FILE")]
    to: Option<PathBuf>,
}

fn texts(list: &Value) -> Vec<&str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).collect()
}

impl Import {
    pub fn run(self, client: &Client, json: bool) -> Result<()> {
        let Import { file, vhost, dry_run, skip_unsupported } = self;
        let contents = fs::read(&file).with_context(|| format!("cannot read {file:?}"))?;
        let path = accounts::path("definitions", vhost.as_deref().as_slice());
        let path =
            format!("{path}?report=true&dry_run={dry_run}&skip_unsupported={skip_unsupported}");
        let send = || client.manage(Method::POST, &path, &contents);
        let findings = match time::timeout(IMPORT_TIME_MAX, send) {
            Err(Error::Refused(refusal))
                if refusal.detail("problems").is_some_and(Value::is_array) =>
            {
                json!({"problems": refusal.detail("problems"), "is_blocked": refusal.detail("is_blocked")})
            }
            reply => reply.with_context(|| format!("cannot import {file:?}"))?,
        };
        let problems = texts(&findings["problems"]);
        output::lines(problems.iter().map(|problem| match json {
            true => output::json(&json!({"problem": problem})),
            false => output::escaped(problem),
        }))?;
        for notice in texts(&findings["notices"]) {
            output::note(&format!("notice: {notice}"));
        }
        output::note(match (problems.is_empty(), dry_run, skip_unsupported) {
            (true, true, _) => "all of it can be imported",
            (true, false, _) => "imported all of it",
            _ if findings["is_blocked"] == true => {
                bail!("nothing was imported; mend what cannot be skipped")
            }
            (false, _, true) => "imported all but what is listed",
            (false, ..) => {
                bail!("nothing was imported; mend what is listed, or add --skip-unsupported")
            }
        });
        Ok(())
    }
}

impl Export {
    pub fn run(self, client: &Client) -> Result<()> {
        let definitions = client.manage(Method::GET, "definitions", b"")?;
        let text = output::json(&definitions);
        if let Some(file) = &self.to {
            write_privately(file, &text).with_context(|| format!("cannot write {file:?}"))?;
        } else {
            // The shell has created the file, if it is one.
            close_to_others(Path::new("/dev/stdout"));
            output::lines([text])?;
        }
        let users = texts(&definitions["users_needing_new_password_on_rabbitmq"]);
        if !users.is_empty() {
            output::note(&format!(
                "notice: RabbitMQ cannot check the passwords of {users:?}; set them again there"
            ));
        }
        Ok(())
    }
}

/// It may be a pipe or a device, which only the standard library's files can write to.
fn write_privately(path: &Path, text: &str) -> io::Result<()> {
    close_to_others(path);
    plainsail::blocking(|| {
        let mut options = std::fs::OpenOptions::new();
        writeln!(options.write(true).create(true).truncate(true).mode(0o600).open(path)?, "{text}")
    })?
}

/// An export holds password hashes. A terminal, a pipe or a device is left as it is.
fn close_to_others(path: &Path) {
    if path.is_file()
        && let Err(error) = fs::make_private(path)
    {
        output::note(&format!("warning: others may be able to read the export: {error}"));
    }
}
