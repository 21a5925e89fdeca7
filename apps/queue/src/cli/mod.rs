//! Every command but `serve`. `remote` and `shell` talk to a server, and `offline` works on a data
//! folder. The other modules serve those three.

mod cluster;
mod input;
mod interrupt;
mod listing;
mod offline;
mod output;
mod remote;
mod shell;
mod trial;

use anyhow::Result;

pub use cluster::Cluster;
pub use offline::Tool;
pub use output::complain;
pub use remote::Remote;

pub fn print_completions(shell: clap_complete::Shell, mut command: clap::Command) -> Result<()> {
    // The generator panics if a write fails, as it does on a closed pipe.
    let (name, mut script) = (command.get_name().to_owned(), Vec::new());
    clap_complete::generate(shell, &mut command, name, &mut script);
    // For bash it spells a name with a hyphen in two ways, so that no command's options are found.
    let script = String::from_utf8(script)?.replace("plainsail__subcmd__queue", "plainsail__queue");
    Ok(output::listing(&[script])?)
}
