//! A new data folder, which nothing accepts until it is finished.

use std::path::Path;

use plainsail::fs;

use crate::store::files::error::{FileResult, StoreError};
use crate::store::files::folder::{self, Folder, Name};

pub struct Target {
    pub folder: Folder,
}

impl Target {
    pub fn create(path: &Path, source: &Path) -> Result<Target, StoreError> {
        let absolute = |path| std::path::absolute(path).doing("find", path);
        if absolute(path)?.starts_with(absolute(source)?)
            || (fs::exists(path).doing("look for", path)?
                && !fs::list_dir(path).doing("list", path)?.is_empty())
        {
            return Err(StoreError::UnfitTarget(path.into()));
        }
        folder::create_durably(path)?;
        let folder = Folder::unlocked(path);
        // Of two tools that race for one folder, only one can create this.
        folder.create_new(Name::Unfinished)?;
        folder.sync()?;
        Ok(Target { folder: folder.locked()? })
    }

    pub fn write(&self, name: Name, contents: &[u8]) -> Result<(), StoreError> {
        let file = self.folder.create(name)?;
        file.write(contents, 0)?;
        file.sync()
    }

    pub fn finish(self) -> Result<(), StoreError> {
        self.folder.sync()?;
        self.folder.remove(Name::Unfinished)?;
        self.folder.sync()
    }
}
