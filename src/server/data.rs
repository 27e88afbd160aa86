//! The data folder, which one server holds at a time. The kernel drops the lock when its holder dies.

use std::fs::{self, File, TryLockError};
use std::io::Write as _;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};

pub struct DataFolder {
    path: PathBuf,
    _lock: File,
}

impl DataFolder {
    pub fn claim(path: &Path) -> Result<Self> {
        let shown = path.display();
        let unwritable =
            || format!("cannot write to the data folder {shown}; make it writable, or pass another --data");
        create_durably(path).with_context(unwritable)?;
        let lock_path = path.join("lock");
        let mut lock = File::options().create(true).append(true).open(&lock_path).with_context(unwritable)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                let holder = fs::read_to_string(&lock_path).unwrap_or_default();
                bail!(
                    "the data folder {shown} is locked: it is in use by another lakegate (process {}); \
                     stop that one, or pass another --data",
                    holder.trim()
                );
            }
            Err(TryLockError::Error(cause)) => {
                return Err(cause).context(format!("cannot lock the data folder {shown}"));
            }
        }
        // The number only improves the message above, so a full disk need not stop the start.
        let _ = lock.set_len(0).and_then(|()| writeln!(lock, "{}", std::process::id()));
        Ok(Self { path: path.to_owned(), _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Within a backing folder, the secrets and the catalog would count as files of the lake.
    pub fn refuse_inside(&self, backing: &str) -> Result<()> {
        if let (Ok(data), Ok(backing)) = (self.path.canonicalize(), Path::new(backing).canonicalize()) {
            ensure!(
                !data.starts_with(&backing),
                "the data folder {} holds secrets and lies inside the backing folder; pass a --data outside it",
                data.display()
            );
        }
        Ok(())
    }
}

/// A new folder outlasts a power cut only once its parent is synced.
fn create_durably(path: &Path) -> std::io::Result<()> {
    let path = std::path::absolute(path)?;
    let new: Vec<_> = path.ancestors().take_while(|folder| !folder.exists()).collect();
    fs::create_dir_all(&path)?;
    new.iter().filter_map(|folder| folder.parent()).try_for_each(|parent| File::open(parent)?.sync_all())
}
