//! The `migrate` and `backup` commands.

use std::io::{IsTerminal, Write, stderr, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use plainsail_objects::config::DATA_DEFAULT;
use plainsail_objects::migrate::{Place, Report, migrate};

use super::remote::Server;

/// Without a terminal, progress is this many lines.
const LINES: u64 = 10;

#[derive(Args)]
pub struct Migration {
    /// A data folder that no server is using, `embedded` for the one in --data, or a mongodb:// URL
    #[arg(long, value_name = "PLACE", env = "PLAINSAIL_OBJECTS_FROM", hide_env_values = true)]
    from: String,
    /// The same; it is created if need be
    #[arg(long, value_name = "PLACE", env = "PLAINSAIL_OBJECTS_TO", hide_env_values = true)]
    to: String,
    /// The data folder that `embedded` stands for
    #[arg(long, value_name = "DIR", default_value = DATA_DEFAULT)]
    data: PathBuf,
    /// Succeed even if a server of the source database cannot be asked about its spool
    #[arg(long)]
    without_spools: bool,
}

#[derive(Args)]
pub struct Backup {
    /// The folder to create or bring up to date, which `serve --data` can then use
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
    #[command(flatten)]
    server: Server,
}

impl Backup {
    pub fn run(self) -> anyhow::Result<()> {
        let from = Place::Server { url: self.server.base_url()?, key: self.server.key };
        copy(&from, &Place::Folder(self.to.clone()), &self.to).map(drop)
    }
}

impl Migration {
    pub fn run(self) -> anyhow::Result<()> {
        let from = Place::parse(&self.from, &self.data).context("--from")?;
        let to = Place::parse(&self.to, &self.data).context("--to")?;
        let unchecked = copy(&from, &to, &self.data)?;
        ensure!(
            unchecked.is_empty() || self.without_spools,
            "objects may be missing, as these servers have not reported an empty spool: {}. Start \
             them, on this release, and run this again. If they are gone for good, or you have copied \
             their folders with --from, give --without-spools",
            unchecked.join(", ")
        );
        Ok(())
    }
}

/// Returns the servers whose spools could not be checked.
fn copy(from: &Place, to: &Place, data: &Path) -> anyhow::Result<Vec<String>> {
    let style = ProgressStyle::with_template("{wide_bar} {percent}%, {eta} left")?;
    let bar = stderr().is_terminal().then(|| ProgressBar::no_length().with_style(style));
    let report = migrate(from, to, data, |done, total| match &bar {
        Some(bar) => {
            bar.set_length(total);
            bar.inc(1);
        }
        None if done <= total && done * LINES / total > (done - 1) * LINES / total => {
            let _ = writeln!(stderr(), "{}% done", done * 100 / total);
        }
        None => {}
    });
    bar.inspect(ProgressBar::finish_and_clear);
    let Report { copied, present, failed, unchecked_spools } = report?;
    writeln!(stdout(), "{copied} copied and {present} already there, all verified")?;
    ensure!(failed == 0, "{failed} could not be copied; the lines above say why");
    Ok(unchecked_spools)
}
