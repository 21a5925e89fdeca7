//! A logger for the `log` crate that never blocks a business thread.
//!
//! ```
//! let _log = plainsail::logging::init()?;
//! log::info!(port = 8080; "ready");
//! # std::io::Result::Ok(())
//! ```
//!
//! It is `env_logger`, so `RUST_LOG` chooses what is logged; the default is `info`. Each record is one
//! line of text or [JSON](Builder::json), with the time in UTC and with control characters escaped. A
//! thread of its own writes the lines. While it is too far behind, further lines are dropped, and the
//! log then says how many.

mod fields;
mod format;
#[doc(hidden)]
pub mod limit;
mod output;
mod queue;

use std::path::PathBuf;
use std::{env, io, thread};

use log::{Level, Log, Metadata, Record};

pub use self::fields::with_field;
use self::format::Format;
use self::output::Output;
pub use self::queue::{dropped_lines, flush};

const QUEUE_BYTES_DEFAULT: usize = 4 << 20;
const FORMAT_VARIABLE: &str = "PLAINSAIL_LOG_FORMAT";

/// Starts logging to standard error. Fails if the process has a logger. Never parks.
pub fn init() -> io::Result<Guard> {
    Builder::new().init()
}

/// [Flushes](flush) the log when it is dropped, which parks. Logging goes on without it.
#[derive(Debug)]
#[must_use = "keep it until the end of main, so that the last lines are written"]
pub struct Guard(());

impl Drop for Guard {
    fn drop(&mut self) {
        flush();
    }
}

/// Settings for the logger. None of its calls park.
#[derive(Clone, Debug, Default)]
pub struct Builder {
    filter: Option<String>,
    folder: Option<PathBuf>,
    queue_bytes: Option<usize>,
    format: Format,
}

impl Builder {
    /// The settings that [`init`] uses.
    pub fn new() -> Self {
        Builder::default()
    }

    /// What to log if `RUST_LOG` is not set, such as `warn,shop=debug`.
    pub fn filter(mut self, filter: impl Into<String>) -> Self {
        self.filter = Some(filter.into());
        self
    }

    /// Writes each record as a JSON object with `time`, `level`, `target`, `message` and its fields.
    /// `PLAINSAIL_LOG_FORMAT`, which is `json` or `text`, overrides this.
    pub fn json(mut self) -> Self {
        self.format = Format::Json;
        self
    }

    /// Logs to one file for each day in UTC, such as `2020-04-19.log`, in place of standard error.
    /// The folder is created if need be. A restart adds to the day's file, and nothing is deleted.
    pub fn folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folder = Some(folder.into());
        self
    }

    /// How much may wait to be written before lines are dropped; 4 MiB by default.
    pub fn queue_bytes(mut self, bytes: usize) -> Self {
        self.queue_bytes = Some(bytes.max(1));
        self
    }

    /// Starts logging. Fails if the process has a logger, or the day's file cannot be opened. Never
    /// parks, but blocks its thread while it opens that file.
    pub fn init(self) -> io::Result<Guard> {
        let format = format_from_environment()?.unwrap_or(self.format);
        let output = Output::open(self.folder, format::timestamp().as_ref())?;
        let filter = env::var("RUST_LOG").ok().or(self.filter);
        let pipe = queue::Pipe { bytes_max: self.queue_bytes.unwrap_or(QUEUE_BYTES_DEFAULT) };
        let logger = env_logger::Builder::new()
            .parse_filters(filter.as_deref().unwrap_or("info"))
            .format(move |line, record| format.write(line, record))
            .target(env_logger::Target::Pipe(Box::new(pipe)))
            .build();
        let level = logger.filter();
        log::set_boxed_logger(Box::new(Logger(logger)))
            .map_err(|_| io::Error::other("this process has a logger already"))?;
        let write = move || queue::write_for_ever(output, format);
        thread::Builder::new().name("log".into()).spawn(write)?;
        log::set_max_level(level);
        Ok(Guard(()))
    }
}

fn format_from_environment() -> io::Result<Option<Format>> {
    match env::var(FORMAT_VARIABLE).unwrap_or_default().as_str() {
        "" => Ok(None),
        "json" => Ok(Some(Format::Json)),
        "text" => Ok(Some(Format::Text)),
        other => Err(io::Error::other(format!("{FORMAT_VARIABLE}={other:?} is not json or text"))),
    }
}

/// `env_logger`'s, with a flush that waits for the writer, and without `may`'s chatter. A filter
/// cannot do the latter, as it would take `mayor` for `may`.
struct Logger(env_logger::Logger);

fn is_chatter(metadata: &Metadata<'_>) -> bool {
    let target = metadata.target();
    metadata.level() > Level::Warn && (target == "may" || target.starts_with("may::"))
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        !is_chatter(metadata) && self.0.enabled(metadata)
    }

    fn log(&self, record: &Record<'_>) {
        if !is_chatter(record.metadata()) {
            self.0.log(record);
        }
    }

    fn flush(&self) {
        flush();
    }
}
