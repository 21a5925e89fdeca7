//! Where lines go: standard error, or the file of the day that each line starts with.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::format::from_timestamp;

const DAY_BYTES: usize = "2020-04-19".len();

pub(super) enum Output {
    StandardError,
    Daily { folder: PathBuf, open: Option<(String, File)> },
}

fn day_of(line: &[u8]) -> &str {
    str::from_utf8(&from_timestamp(line)[..DAY_BYTES]).unwrap_or_default()
}

fn each_line(lines: &[u8]) -> impl Iterator<Item = &[u8]> {
    lines.split_inclusive(|&byte| byte == b'\n')
}

impl Output {
    pub fn open(folder: Option<PathBuf>, timestamp: &[u8]) -> io::Result<Output> {
        let Some(folder) = folder else { return Ok(Output::StandardError) };
        let open = Some(open_day(&folder, day_of(timestamp))?);
        Ok(Output::Daily { folder, open })
    }

    /// Returns how many lines may be lost.
    pub fn write(&mut self, lines: &[u8]) -> u64 {
        let Output::Daily { folder, open } = self else {
            return io::stderr()
                .write_all(lines)
                .map_or_else(|_| each_line(lines).count() as u64, |()| 0);
        };
        let lines: Vec<&[u8]> = each_line(lines).collect();
        let days = lines.chunk_by(|first, second| day_of(first) == day_of(second));
        let lost = days.filter(|day| write_day(folder, open, &day.concat()).is_err());
        lost.map(|day| day.len() as u64).sum()
    }
}

fn write_day(folder: &Path, open: &mut Option<(String, File)>, lines: &[u8]) -> io::Result<()> {
    // After a failure the file stays closed, so the next write opens it afresh.
    let (day, mut file) = match open.take().filter(|(day, _)| day == day_of(lines)) {
        Some(open) => open,
        None => open_day(folder, day_of(lines))?,
    };
    file.write_all(lines)?;
    *open = Some((day, file));
    Ok(())
}

fn open_day(folder: &Path, day: &str) -> io::Result<(String, File)> {
    let path = folder.join(format!("{day}.log"));
    let open = || {
        fs::create_dir_all(folder)?;
        let mut file = File::options().read(true).append(true).create(true).open(&path)?;
        // A crash or a full disk may have left half a line.
        if let Some(end) = file.metadata()?.len().checked_sub(1) {
            let mut last = [0];
            file.read_exact_at(&mut last, end)?;
            if last != *b"\n" {
                file.write_all(b"\n")?;
            }
        }
        Ok((day.to_owned(), file))
    };
    open().map_err(|error: io::Error| {
        io::Error::new(error.kind(), format!("cannot log to {}: {error}", path.display()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_day_has_a_file_that_a_restart_adds_to() {
        let folder = tempfile::tempdir().unwrap();
        let start = || Output::open(Some(folder.path().into()), b"2020-04-19T23").unwrap();
        let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
        assert_eq!(start().write(b"2020-04-19 one\n2020-04-20 two\n2020-04-19 torn"), 0);
        assert_eq!(start().write(b"2020-04-19 again\n"), 0);
        assert_eq!(read("2020-04-19.log"), "2020-04-19 one\n2020-04-19 torn\n2020-04-19 again\n");
        assert_eq!(read("2020-04-20.log"), "2020-04-20 two\n");
    }
}
