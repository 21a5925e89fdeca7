//! The commands other than `serve`.

mod migration;
mod remote;

use std::io::{Write, stdout};

pub use migration::{Backup, Migration};
pub use remote::Remote;

pub fn print_completions(
    shell: clap_complete::Shell,
    mut command: clap::Command,
) -> anyhow::Result<()> {
    // The generator panics if a write fails, as it does on a closed pipe.
    let (name, mut script) = (command.get_name().to_owned(), Vec::new());
    clap_complete::generate(shell, &mut command, name, &mut script);
    // For bash it spells a name with a hyphen in two ways, so that no command's options are found.
    let script =
        String::from_utf8(script)?.replace("plainsail__subcmd__objects", "plainsail__objects");
    Ok(stdout().write_all(script.as_bytes())?)
}
