//! A simulated file system: names, space, and which changes to folders survive power loss.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::ops::RangeInclusive;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use rustix::io::Errno;

use super::inode::Inode;
use super::world::Dice;
use crate::fs::OpenOptions;
use crate::runtime::WaitList;

/// How a simulated disk behaves. Probabilities are for each call, and are all 0 by default.
#[derive(Clone, Debug)]
pub struct DiskFaults {
    /// How long a call takes.
    pub latency: RangeInclusive<Duration>,
    /// How long a sync takes besides.
    pub sync_latency: RangeInclusive<Duration>,
    /// That a sync takes up to 10 seconds longer.
    pub slow_sync: f64,
    /// That a sync fails with `EIO`. Some of its sectors then never reach the disk, though they can
    /// still be read and a later sync succeeds.
    pub failed_sync: f64,
    /// That a write takes only part of its bytes.
    pub short_write: f64,
    /// That a call which needs space fails with `ENOSPC`, whatever the capacity.
    pub no_space: f64,
    /// That a read, a write or a change to a folder fails with `EIO`.
    pub io_error: f64,
    /// Syncs succeed and do nothing. No program survives this: it is for testing a test.
    pub ignores_syncs: bool,
}

impl Default for DiskFaults {
    fn default() -> Self {
        DiskFaults {
            latency: Duration::from_micros(5)..=Duration::from_micros(100),
            sync_latency: Duration::from_micros(200)..=Duration::from_millis(2),
            slow_sync: 0.0,
            failed_sync: 0.0,
            short_write: 0.0,
            no_space: 0.0,
            io_error: 0.0,
            ignores_syncs: false,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Node {
    Folder,
    File(u64),
}

impl Node {
    fn inode(&self) -> Option<u64> {
        match *self {
            Node::File(inode) => Some(inode),
            Node::Folder => None,
        }
    }
}

/// An atomic change to the names: a creation, a removal, or with both a rename.
struct Change {
    node: Node,
    from: Option<PathBuf>,
    to: Option<PathBuf>,
}

impl Change {
    fn apply(&self, names: &mut BTreeMap<PathBuf, Node>) {
        match (self.node, &self.from) {
            // Whatever name an earlier, lost rename has left it with.
            (Node::File(_), Some(_)) => names.retain(|_, node| *node != self.node),
            (Node::Folder, Some(from)) => drop(names.remove(from)),
            (_, None) => {}
        }
        names.extend(self.to.clone().map(|to| (to, self.node)));
    }

    fn is_in(&self, folder: &Path) -> bool {
        self.to.as_ref().or(self.from.as_ref()).and_then(|path| path.parent()) == Some(folder)
    }
}

struct OpenFile {
    inode: u64,
    holds_lock: bool,
}

pub(super) struct Disk {
    pub faults: DiskFaults,
    pub capacity: u64,
    pub calls: u64,
    pub watchers: WaitList,
    /// The root is always there, and is not listed.
    names: BTreeMap<PathBuf, Node>,
    durable_names: BTreeMap<PathBuf, Node>,
    unsynced: Vec<(u64, Change)>,
    inodes: BTreeMap<u64, Inode>,
    open_files: BTreeMap<u64, OpenFile>,
    /// Numbers inodes, handles and changes.
    last_number: u64,
}

impl Default for Disk {
    fn default() -> Self {
        Disk {
            faults: DiskFaults::default(),
            capacity: 1 << 40,
            calls: 0,
            watchers: WaitList::new(),
            names: BTreeMap::new(),
            durable_names: BTreeMap::new(),
            unsynced: Vec::new(),
            inodes: BTreeMap::new(),
            open_files: BTreeMap::new(),
            last_number: 0,
        }
    }
}

/// The working folder is the root.
fn absolute(path: &Path) -> PathBuf {
    let mut absolute = PathBuf::from("/");
    for component in path.components() {
        match component {
            Component::Normal(name) => absolute.push(name),
            Component::ParentDir => drop(absolute.pop()),
            _ => {}
        }
    }
    absolute
}

impl Disk {
    fn node(&self, path: &Path) -> io::Result<Node> {
        match path.parent() {
            None => Ok(Node::Folder),
            Some(_) => self.names.get(path).copied().ok_or(Errno::NOENT.into()),
        }
    }

    fn file(&self, path: &Path) -> io::Result<u64> {
        match self.node(path)? {
            Node::File(inode) => Ok(inode),
            Node::Folder => Err(Errno::ISDIR.into()),
        }
    }

    fn folder(&self, path: &Path) -> io::Result<()> {
        if self.node(path)? == Node::Folder { Ok(()) } else { Err(Errno::NOTDIR.into()) }
    }

    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    fn change(&mut self, change: Change, dice: &mut Dice) -> io::Result<()> {
        self.maybe_fail(dice)?;
        if let Some(to) = &change.to {
            self.folder(to.parent().ok_or(Errno::EXIST)?)?;
            if change.from.is_none() && dice.chance(self.faults.no_space) {
                return Err(Errno::NOSPC.into());
            }
        }
        change.apply(&mut self.names);
        let number = self.next_number();
        self.unsynced.push((number, change));
        Ok(())
    }

    pub fn count_call(&mut self) {
        self.calls += 1;
        self.watchers.wake_all();
    }

    pub fn maybe_fail(&self, dice: &mut Dice) -> io::Result<()> {
        if dice.chance(self.faults.io_error) { Err(Errno::IO.into()) } else { Ok(()) }
    }

    pub fn exists(&self, path: &Path) -> bool {
        self.node(&absolute(path)).is_ok()
    }

    pub fn list(&self, path: &Path) -> io::Result<Vec<OsString>> {
        let path = absolute(path);
        self.folder(&path)?;
        let children = self.names.keys().filter(|name| name.parent() == Some(&path));
        Ok(children.filter_map(|name| name.file_name()).map(OsString::from).collect())
    }

    pub fn create_folders(&mut self, path: &Path, dice: &mut Dice) -> io::Result<()> {
        let path = absolute(path);
        for level in path.ancestors().collect::<Vec<_>>().into_iter().rev() {
            if self.node(level).is_err() {
                self.change(
                    Change { node: Node::Folder, from: None, to: Some(level.into()) },
                    dice,
                )?;
            }
        }
        self.folder(&path)
    }

    pub fn rename(&mut self, from: &Path, to: &Path, dice: &mut Dice) -> io::Result<()> {
        let (from, to) = (absolute(from), absolute(to));
        let node = Node::File(self.file(&from)?);
        if self.folder(&to).is_ok() {
            return Err(Errno::ISDIR.into());
        }
        self.change(Change { node, from: Some(from), to: Some(to) }, dice)
    }

    pub fn remove_file(&mut self, path: &Path, dice: &mut Dice) -> io::Result<()> {
        let path = absolute(path);
        self.change(
            Change { node: Node::File(self.file(&path)?), from: Some(path), to: None },
            dice,
        )
    }

    pub fn remove_tree(&mut self, path: &Path, dice: &mut Dice) -> io::Result<()> {
        let path = absolute(path);
        self.folder(&path)?;
        let inside = self.names.iter().rev().filter(|(name, _)| name.starts_with(&path));
        let doomed: Vec<_> = inside.map(|(name, &node)| (name.clone(), node)).collect();
        (doomed.into_iter()).try_for_each(|(name, node)| {
            self.change(Change { node, from: Some(name), to: None }, dice)
        })
    }

    /// Returns the mark to pass to `finish_folder_sync`.
    pub fn begin_folder_sync(&self, path: &Path) -> io::Result<u64> {
        self.folder(&absolute(path)).map(|()| self.last_number)
    }

    pub fn finish_folder_sync(&mut self, path: &Path, mark: u64) {
        let path = absolute(path);
        let is_covered = |(number, change): &(u64, Change)| *number <= mark && change.is_in(&path);
        // A file's earlier changes in other folders go along, or it could end up with two names.
        let covered = self.unsynced.iter().filter(|entry| is_covered(entry));
        let latest: BTreeMap<_, _> =
            covered.filter_map(|(number, change)| Some((change.node.inode()?, *number))).collect();
        let is_due = |entry: &mut (u64, Change)| {
            let latest = entry.1.node.inode().and_then(|inode| latest.get(&inode));
            is_covered(entry) || latest.is_some_and(|&latest| entry.0 < latest)
        };
        for (_, change) in self.unsynced.extract_if(.., is_due) {
            change.apply(&mut self.durable_names);
        }
        self.collect_garbage();
    }

    /// Returns a handle.
    pub fn open(&mut self, path: &Path, options: &OpenOptions, dice: &mut Dice) -> io::Result<u64> {
        let path = absolute(path);
        let inode = match self.file(&path) {
            Ok(_) if options.create_new => return Err(Errno::EXIST.into()),
            Err(error)
                if error.kind() == io::ErrorKind::NotFound
                    && (options.create || options.create_new) =>
            {
                let inode = self.next_number();
                self.change(Change { node: Node::File(inode), from: None, to: Some(path) }, dice)?;
                inode
            }
            found => found?,
        };
        let contents = self.inodes.entry(inode).or_default();
        if options.truncate {
            contents.resize(0, dice);
        }
        let handle = self.next_number();
        self.open_files.insert(handle, OpenFile { inode, holds_lock: false });
        Ok(handle)
    }

    pub fn close(&mut self, handle: u64) {
        self.open_files.remove(&handle);
    }

    /// A handle from before a crash is no longer open.
    pub fn inode(&mut self, handle: u64) -> io::Result<&mut Inode> {
        let file = self.open_files.get(&handle).ok_or(Errno::BADF)?;
        Ok(self.inodes.get_mut(&file.inode).expect("an open file keeps its inode"))
    }

    pub fn try_lock(&mut self, handle: u64) -> io::Result<bool> {
        let inode = self.open_files.get(&handle).ok_or(Errno::BADF)?.inode;
        let mut others = self.open_files.iter().filter(|(other, _)| **other != handle);
        let is_free = !others.any(|(_, file)| file.inode == inode && file.holds_lock);
        self.open_files.entry(handle).and_modify(|file| file.holds_lock = is_free);
        Ok(is_free)
    }

    /// Those that have a name or are open.
    fn inodes_in_use(&self) -> BTreeSet<u64> {
        let open = self.open_files.values().map(|file| file.inode);
        self.names.values().filter_map(Node::inode).chain(open).collect()
    }

    pub fn used(&self) -> u64 {
        self.inodes_in_use().iter().map(|inode| self.inodes[inode].size).sum()
    }

    pub fn available(&self) -> u64 {
        self.capacity.saturating_sub(self.used())
    }

    pub fn files(&self) -> Vec<(PathBuf, u64)> {
        let size = |path| Some(self.inodes[&self.file(path).ok()?].size);
        self.names.keys().filter_map(|path| Some((path.clone(), size(path)?))).collect()
    }

    pub fn flip_bit(&mut self, path: &Path, bit: u64) -> io::Result<()> {
        let inode = self.file(&absolute(path))?;
        let contents = self.inodes.get_mut(&inode).filter(|contents| bit / 8 < contents.size);
        contents.ok_or(Errno::INVAL)?.flip_bit(bit);
        Ok(())
    }

    pub fn lose_process(&mut self, dice: &mut Dice) {
        self.open_files.clear();
        self.inodes.values_mut().for_each(|inode| inode.evict_some(dice));
    }

    pub fn lose_power(&mut self, dice: &mut Dice) {
        self.open_files.clear();
        for (_, change) in std::mem::take(&mut self.unsynced) {
            if dice.chance(0.5) {
                change.apply(&mut self.durable_names);
            }
        }
        // Parents sort first, so one pass drops everything under a folder that was lost.
        self.names.clear();
        for (path, node) in std::mem::take(&mut self.durable_names) {
            if path.parent().is_some_and(|parent| self.folder(parent).is_ok()) {
                self.names.insert(path, node);
            }
        }
        self.durable_names = self.names.clone();
        self.collect_garbage();
        self.inodes.values_mut().for_each(|inode| inode.lose_power(dice));
    }

    pub fn wipe(&mut self) {
        self.names.clear();
        self.durable_names.clear();
        self.unsynced.clear();
        self.collect_garbage();
    }

    fn collect_garbage(&mut self) {
        let mut needed = self.inodes_in_use();
        let changed = self.unsynced.iter().map(|(_, change)| &change.node);
        needed.extend(self.durable_names.values().chain(changed).filter_map(Node::inode));
        self.inodes.retain(|inode, _| needed.contains(inode));
    }
}
