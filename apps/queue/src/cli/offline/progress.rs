//! A bar on a terminal, and a line now and then anywhere else. Short work shows neither.

use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use plainsail::time;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LINE_PAUSE: Duration = Duration::from_secs(5);

pub struct Progress {
    due: Instant,
    bar: Option<ProgressBar>,
}

impl Progress {
    pub fn new() -> Progress {
        let bar = stderr().is_terminal().then(|| {
            let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len} segments");
            let style = style.expect("the template is valid");
            ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear)
        });
        Progress { due: time::now() + FIRST_PAUSE, bar }
    }

    pub fn show(&mut self, stage: &'static str, done: usize, total: usize) {
        if time::now() < self.due {
            return;
        }
        if let Some(bar) = &self.bar {
            bar.set_length(total as u64);
            bar.set_position(done as u64);
            bar.set_message(stage);
            return;
        }
        self.due = time::now() + LINE_PAUSE;
        // The work matters more than that somebody is watching it.
        let _ = match total {
            0 => writeln!(stderr(), "{stage}"),
            _ => writeln!(stderr(), "{stage}: {done} of {total} segments"),
        };
    }
}
