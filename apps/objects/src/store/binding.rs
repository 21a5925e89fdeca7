//! Which database a spool is for. A URL does not say: hosts are renamed, and databases replaced.

use serde::{Deserialize, Serialize};

use super::ids;
use super::local::{Local, Note};
use crate::error::Result;
use crate::shelf::Shelf;
use crate::shelf::format::{CONTROL, Kind};

#[derive(PartialEq, Serialize, Deserialize)]
struct Binding {
    identity: u64,
    /// For messages.
    name: String,
}

/// The name of the database that the folder last used, unless that is `shelf`. Writes nothing. Parks.
pub fn other_database(local: &Local, shelf: &Shelf, name: &str) -> Result<Option<String>> {
    match local.get::<Binding>(Note::Binding)? {
        Some(bound) => Ok((shelf.identity()? != Some(bound.identity)).then_some(bound.name)),
        // A folder of format 1 has only its lease to show.
        None => ids::other_grantor(local, shelf, name),
    }
}

/// Makes `shelf` the database that the spool is for. Parks.
pub fn bind(local: &Local, shelf: &Shelf, name: &str) -> Result<()> {
    let identity = loop {
        if let Some(identity) = shelf.identity()? {
            break identity;
        }
        shelf.swap(CONTROL, Kind::Identity.key(0), None::<&()>, Some(&plainsail::random::u64()))?;
    };
    let binding = Binding { identity, name: name.into() };
    match local.get::<Binding>(Note::Binding)? {
        Some(bound) if bound == binding => Ok(()),
        _ => local.set(Note::Binding, &binding),
    }
}
