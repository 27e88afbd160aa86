//! The blocking file operations of the folder store.
//!
//! Paths are opened a segment at a time and symbolic links are not followed, so nothing outside the root is ever
//! reached. Only one thread makes folders, and it syncs their names at once: a folder found is a folder durable.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use rustix::fs::{AtFlags, OFlags, RenameFlags, linkat, mkdirat, openat, renameat, renameat_with, unlinkat};
use rustix::io::Errno;

use crate::model::{Id, RESERVED_PREFIX, Time};
use crate::store::backing::{Access, Fault, Mode, Outcome, Piece, Stat, is_plain};

/// Each process drafts in a folder of its own below this one, and keeps that folder locked while it lives.
pub const DRAFTS: &str = "_lakegate/tmp/";
const NAME_BYTES: usize = 255;
/// How often a write starts over because its folder was pruned just then.
const ATTEMPTS: usize = 16;

pub struct Tree {
    pub path: PathBuf,
    root: File,
    access: Access,
    drafts: Option<Arc<File>>,
    drafted: AtomicU64,
}

/// Open folders, by path.
pub type Folders = HashMap<String, Arc<File>>;

pub struct Draft {
    pub file: File,
    pub is_durable: bool,
    folder: Arc<File>,
    /// Empty once it has been renamed.
    name: String,
}

impl Draft {
    /// Follows the last write. The kernel's own stamp is coarse and inodes are reused, so two files could share an
    /// ETag.
    pub fn stamp(&self) -> io::Result<()> {
        self.file.set_modified(SystemTime::now())
    }

    /// For a draft that may be large: it is synced on its writer's time, and not in a round that others wait for.
    pub fn finish(mut self) -> Outcome<Self> {
        self.stamp()?;
        self.file.sync_all()?;
        self.is_durable = true;
        Ok(self)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if !self.name.is_empty() {
            // The next start removes whatever this misses.
            let _ = unlinkat(&*self.folder, &self.name, AtFlags::empty());
        }
    }
}

pub fn can_hold(path: &str) -> bool {
    let is_ours = |folder: &str| folder.strip_suffix('/') == Some(path);
    is_plain(path)
        && !(path.contains('\0') || path.starts_with(DRAFTS) || is_ours(DRAFTS) || is_ours(RESERVED_PREFIX))
        && path.split('/').all(|name| name.len() <= NAME_BYTES)
}

pub fn stat_of(metadata: &fs::Metadata) -> Stat {
    let modified = Time::new(metadata.mtime(), metadata.mtime_nsec() as i32).unwrap_or_default();
    let etag = format!("{:x}-{:x}-{:x}", metadata.ino(), metadata.len(), modified.as_nanosecond());
    Stat { size: metadata.len(), etag, modified }
}

impl Tree {
    pub fn open(path: &Path, access: Access) -> io::Result<Self> {
        if access == Access::Write && !path.exists() {
            fs::create_dir_all(path)?;
            File::open(path.join(".."))?.sync_all()?;
        }
        let root = File::open(path.join("."))?;
        let mut tree = Self { path: path.canonicalize()?, root, access, drafts: None, drafted: AtomicU64::new(0) };
        if access == Access::Write {
            tree.drafts = Some(Arc::new(tree.claim_drafts()?));
        }
        Ok(tree)
    }

    /// Removes the drafts of processes that have ended, and makes a folder for this one's.
    fn claim_drafts(&self) -> io::Result<File> {
        let all = self.make_folder(DRAFTS)?;
        all.lock()?;
        for entry in fs::read_dir(self.path.join(DRAFTS))? {
            let entry = entry?;
            if entry.file_type()?.is_dir() && File::open(entry.path())?.try_lock().is_ok() {
                fs::remove_dir_all(entry.path())?;
            }
        }
        let own = self.make_folder(&format!("{DRAFTS}{}", Id::new(Time::now())))?;
        own.lock()?;
        Ok(own)
    }

    fn folder(&self, path: &str) -> Result<File, Errno> {
        let mut names = path.split_terminator('/');
        let first = subfolder(&self.root, names.next().unwrap_or("."))?;
        names.try_fold(first, |folder, name| subfolder(&folder, name))
    }

    fn make_folder(&self, path: &str) -> Result<File, Errno> {
        let found = self.folder(path);
        if !matches!(found, Err(Errno::NOENT)) {
            return found;
        }
        let (mut folder, mut changed) = (self.folder("")?, Vec::new());
        let made = path.split_terminator('/').try_for_each(|name| {
            let is_new = match mkdirat(&folder, name, 0o777.into()) {
                Err(Errno::EXIST) => false,
                other => other.map(|()| true)?,
            };
            let child = subfolder(&folder, name)?;
            let parent = std::mem::replace(&mut folder, child);
            changed.extend(is_new.then_some(parent));
            Ok(())
        });
        changed.iter().try_for_each(rustix::fs::fsync)?;
        made.map(|()| folder)
    }

    /// The folder that would hold `path`, and the name in it.
    fn parent<'p>(&self, path: &'p str) -> Outcome<Option<(File, &'p str)>> {
        if !can_hold(path) {
            return Ok(None);
        }
        let (folder, name) = split(path);
        Ok(present(self.folder(folder))?.map(|folder| (folder, name)))
    }

    pub fn file(&self, path: &str) -> Outcome<Option<(File, Stat)>> {
        self.parent(path)?.map_or(Ok(None), |(folder, name)| file_in(&folder, name))
    }

    fn draft_name(&self) -> Outcome<(Arc<File>, String)> {
        self.access.require_write()?;
        let folder = self.drafts.clone().ok_or(Fault::Unholdable)?;
        Ok((folder, self.drafted.fetch_add(1, Ordering::Relaxed).to_string()))
    }

    pub fn draft(&self) -> Outcome<Draft> {
        let (folder, name) = self.draft_name()?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = openat(&*folder, &name, flags, 0o666.into())?.into();
        Ok(Draft { file, is_durable: false, folder, name })
    }

    /// A draft that shares the piece's storage; none if the file system will not link it.
    pub fn link(&self, piece: &Piece) -> Outcome<Option<Draft>> {
        let (source, source_name) = self.parent(&piece.path)?.ok_or(Fault::Missing)?;
        let (folder, name) = self.draft_name()?;
        if linkat(&source, source_name, &*folder, &name, AtFlags::empty()).is_err() {
            return Ok(None);
        }
        let (file, stat) = file_in(&folder, &name)?.ok_or(Fault::Missing)?;
        let draft = Draft { file, is_durable: false, folder, name };
        piece.require_size(stat.select(None, piece.etag.as_deref())?.end)?;
        Ok(Some(draft))
    }

    /// Gives a synced draft its name. Gives the folder, which has yet to be synced, and the ETag.
    pub fn name(&self, mut draft: Draft, path: &str, mode: &Mode, open: &mut Folders) -> Outcome<(Arc<File>, String)> {
        if !can_hold(path) {
            return Err(Fault::Unholdable);
        }
        let etag = stat_of(&draft.file.metadata()?).etag;
        let (parent, name) = split(path);
        for _ in 0..ATTEMPTS {
            let folder = match open.get(parent).cloned().map_or_else(|| self.make_folder(parent).map(Arc::new), Ok) {
                Err(Errno::NOENT) => continue,
                Err(Errno::NOTDIR | Errno::LOOP | Errno::NAMETOOLONG) => return Err(Fault::Unholdable),
                folder => folder?,
            };
            if give_name(&mut draft, &folder, name, mode)? {
                open.insert(parent.to_owned(), folder.clone());
                return Ok((folder, etag));
            }
            open.remove(parent);
        }
        Err(Fault::unavailable("the file's folder keeps disappearing"))
    }

    /// Gives the folder to sync, if the file was there.
    pub fn unlink(&self, path: &str) -> Outcome<Option<File>> {
        self.access.require_write()?;
        let Some((folder, name)) = self.parent(path)? else { return Ok(None) };
        if file_in(&folder, name)?.is_none() {
            return Ok(None);
        }
        present(unlinkat(&folder, name, AtFlags::empty()))?;
        Ok(Some(folder))
    }

    /// Removes the folders above `path` while they are empty. The gateway's busy top folders stay.
    pub fn prune(&self, path: &str) {
        let mut folder = if can_hold(path) { split(path).0 } else { "" };
        while !folder.is_empty() {
            let (parent, name) = split(folder);
            let is_busy = RESERVED_PREFIX.strip_suffix('/') == Some(parent);
            if is_busy || self.folder(parent).and_then(|parent| unlinkat(parent, name, AtFlags::REMOVEDIR)).is_err() {
                return;
            }
            folder = parent;
        }
    }
}

/// False if the caller must find the folder again and repeat.
fn give_name(draft: &mut Draft, folder: &File, name: &str, mode: &Mode) -> Outcome<bool> {
    let (drafts, from) = (&*draft.folder, draft.name.as_str());
    let moved = if *mode == Mode::Create {
        match renameat_with(drafts, from, folder, name, RenameFlags::NOREPLACE) {
            // Network file systems have no such rename, but a link is exclusive everywhere.
            Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => linkat(drafts, from, folder, name, AtFlags::empty()),
            moved => moved.inspect(|()| draft.name.clear()),
        }
    } else {
        // The lock makes looking and renaming one step, also between processes.
        folder.lock()?;
        let admitted = file_in(folder, name).and_then(|there| mode.admit(there.map(|(_, stat)| stat.etag).as_deref()));
        let moved = admitted.map(|()| renameat(drafts, from, folder, name));
        folder.unlock()?;
        moved?
    };
    match moved {
        Ok(()) => Ok(true),
        Err(Errno::NOENT) => Ok(false),
        Err(Errno::EXIST) if file_in(folder, name)?.is_some() => Err(Fault::Exists),
        Err(Errno::EXIST | Errno::ISDIR) => match unlinkat(folder, name, AtFlags::REMOVEDIR) {
            Ok(()) | Err(Errno::NOENT) => Ok(false),
            Err(_) => Err(Fault::Unholdable),
        },
        Err(Errno::NAMETOOLONG | Errno::ILSEQ) => Err(Fault::Unholdable),
        Err(error) => Err(error.into()),
    }
}

impl From<Errno> for Fault {
    fn from(error: Errno) -> Self {
        io::Error::from(error).into()
    }
}

fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

fn open_in(folder: &File, name: &str, flags: OFlags) -> Result<File, Errno> {
    let flags = flags | OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(openat(folder, name, flags, rustix::fs::Mode::empty())?.into())
}

fn subfolder(folder: &File, name: &str) -> Result<File, Errno> {
    open_in(folder, name, OFlags::DIRECTORY)
}

fn file_in(folder: &File, name: &str) -> Outcome<Option<(File, Stat)>> {
    // Without NONBLOCK, opening a named pipe would hang.
    let Some(file) = present(open_in(folder, name, OFlags::NONBLOCK))? else { return Ok(None) };
    let metadata = file.metadata()?;
    Ok(metadata.is_file().then(|| (file, stat_of(&metadata))))
}

fn present<T>(outcome: Result<T, Errno>) -> Result<Option<T>, Errno> {
    match outcome {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NAMETOOLONG) => Ok(None),
        outcome => outcome.map(Some),
    }
}
