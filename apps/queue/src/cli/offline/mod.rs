//! The commands that look after a data folder. Findings go to standard output, and progress to
//! standard error.

mod progress;
mod report;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use plainsail_queue::config::DATA_DEFAULT;
use plainsail_queue::salvage::Documents;
use plainsail_queue::store::repair::{self, Meter, Survey};

use self::progress::Progress;
use super::output;

#[derive(clap::Subcommand)]
pub enum Tool {
    /// Verify a stopped data folder, and name any damage
    Check(Source),
    /// Copy what is sound in a damaged data folder into a new one, and list what is not
    Salvage(Folders),
    /// Copy a data folder, even while a server is using it
    Backup(Folders),
}

#[derive(clap::Args)]
pub struct Source {
    /// The data folder, which is not changed
    #[arg(long, value_name = "DIR", env = "PLAINSAIL_QUEUE_DATA", default_value = DATA_DEFAULT)]
    data: PathBuf,
}

#[derive(clap::Args)]
pub struct Folders {
    #[command(flatten)]
    source: Source,
    /// A folder that is empty or does not exist yet
    #[arg(long, value_name = "NEW")]
    to: PathBuf,
}

impl Tool {
    /// Parks until the work is done.
    pub fn run(self) -> Result<()> {
        plainsail::blocking(|| {
            let mut progress = Progress::new();
            let meter = &mut |stage, done, total| progress.show(stage, done, total);
            let mut lines = Vec::new();
            let outcome = match &self {
                Tool::Check(Source { data }) => check(data, meter, &mut lines),
                Tool::Salvage(folders) => salvage(folders, meter, &mut lines),
                Tool::Backup(folders) => backup(folders, meter, &mut lines),
            };
            drop(progress);
            output::listing(&lines)?;
            outcome
        })?
    }
}

fn check(data: &Path, meter: Meter<'_>, lines: &mut Vec<String>) -> Result<()> {
    let survey = Survey::open(data, meter)?;
    let documents = Documents::new(survey.definitions());
    let findings = survey.check(meter)?;
    lines.extend(report::damage(&findings, &documents));
    lines.extend(report::losses(&findings, &documents));
    ensure!(
        findings.damage.is_empty(),
        "{data:?} is damaged; `plainsail-queue salvage` can copy {} sound messages",
        findings.sound
    );
    lines.push(format!("{data:?} is sound, and holds {} messages", findings.sound));
    Ok(())
}

fn salvage(
    Folders { source: Source { data }, to }: &Folders,
    meter: Meter<'_>,
    lines: &mut Vec<String>,
) -> Result<()> {
    let survey = Survey::open(data, meter)?;
    let mut documents = Documents::new(survey.definitions());
    let (has_gaps, mut changes) = (survey.has_gaps(), Vec::new());
    let define = |owners| {
        if has_gaps {
            changes = documents.mend(&owners);
        }
        documents.stored()
    };
    let findings = survey.salvage(to, define, meter)?;
    lines.extend(report::damage(&findings, &documents));
    lines.extend(report::losses(&findings, &documents));
    lines.extend(changes);
    if has_gaps {
        lines.push("part of the log is lost: what it published or declared may be missing, and what it acknowledged or deleted may be back, flagged as redelivered".into());
    }
    lines.push(format!("copied {} messages to {to:?}", findings.sound));
    Ok(())
}

fn backup(
    Folders { source: Source { data }, to }: &Folders,
    meter: Meter<'_>,
    lines: &mut Vec<String>,
) -> Result<()> {
    let findings = repair::backup(data, to, meter)?;
    lines.extend(report::damage(&findings, &Documents::default()));
    ensure!(
        findings.damage.is_empty(),
        "the copy is damaged, and stays marked as unfinished; run `plainsail-queue check` on {data:?}"
    );
    lines.push(format!("copied {} messages to {to:?}, and verified them", findings.sound));
    Ok(())
}
