//! Lets concurrent writers share syncs. Each call returns only after a sync that began after the call did.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// From this many files waiting at once, one sync of the file system costs less than one for each file.
const CROWD: usize = 4;
/// A sync of the file system that takes longer is writing other people's data, so it is left alone for a while.
const SLOW: Duration = Duration::from_millis(100);
const REST: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Rounds {
    started: AtomicU64,
    finished: Mutex<u64>,
}

impl Rounds {
    fn share(&self, sync: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let too_early = self.started.load(Ordering::SeqCst);
        let mut finished = self.finished.lock();
        if *finished <= too_early {
            let round = self.started.fetch_add(1, Ordering::SeqCst) + 1;
            sync()?;
            *finished = round;
        }
        Ok(())
    }
}

pub struct Syncs {
    /// By inode.
    folders: Mutex<HashMap<u64, Weak<Rounds>>>,
    whole: Rounds,
    whole_works: AtomicBool,
    rest_until: Mutex<Instant>,
    waiting: AtomicUsize,
}

impl Syncs {
    pub fn new(root: &File) -> Self {
        Self {
            folders: Mutex::default(),
            whole: Rounds::default(),
            whole_works: AtomicBool::new(file_system::can_sync(root)),
            rest_until: Mutex::new(Instant::now()),
            waiting: AtomicUsize::new(0),
        }
    }

    pub fn folder(&self, folder: &File) -> io::Result<()> {
        let inode = folder.metadata()?.ino();
        let mut folders = self.folders.lock();
        folders.retain(|_, rounds| rounds.strong_count() > 0);
        let rounds: Arc<Rounds> = folders.get(&inode).and_then(Weak::upgrade).unwrap_or_default();
        folders.insert(inode, Arc::downgrade(&rounds));
        drop(folders);
        rounds.share(|| folder.sync_all())
    }

    /// `root` has been open since before `file` was written, so a sync through it reports any fault of `file`.
    pub fn file(&self, root: &File, file: &File) -> io::Result<()> {
        let is_crowded = self.waiting.fetch_add(1, Ordering::Relaxed) + 1 >= CROWD;
        let is_shared = is_crowded && self.may_sync_whole() && self.whole.share(|| self.sync_whole(root)).is_ok();
        let outcome = if is_shared { Ok(()) } else { file.sync_all() };
        self.waiting.fetch_sub(1, Ordering::Relaxed);
        outcome
    }

    fn may_sync_whole(&self) -> bool {
        self.whole_works.load(Ordering::SeqCst) && *self.rest_until.lock() <= Instant::now()
    }

    fn sync_whole(&self, root: &File) -> io::Result<()> {
        if !self.may_sync_whole() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let started = Instant::now();
        // A fault is reported once and names no file, so from then on each file must ask for itself.
        file_system::sync(root).inspect_err(|_| self.whole_works.store(false, Ordering::SeqCst))?;
        if started.elapsed() > SLOW {
            *self.rest_until.lock() = Instant::now() + REST;
        }
        Ok(())
    }
}

#[cfg(target_os = "linux")]
mod file_system {
    use std::fs::{self, File};

    /// ext4, XFS and Btrfs, on which `syncfs` is as good as an `fsync` of every file.
    const KINDS: [u32; 3] = [0xEF53, 0x5846_5342, 0x9123_683E];
    /// Before this release, `syncfs` reported no faults.
    const KERNEL: [u32; 2] = [5, 8];

    pub fn can_sync(root: &File) -> bool {
        let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        release.split(['.', '-']).map_while(|number| number.parse::<u32>().ok()).ge(KERNEL)
            && rustix::fs::fstatfs(root).is_ok_and(|facts| KINDS.contains(&(facts.f_type as u32)))
    }

    pub fn sync(root: &File) -> std::io::Result<()> {
        Ok(rustix::fs::syncfs(root)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod file_system {
    pub fn can_sync(_: &std::fs::File) -> bool {
        false
    }

    pub fn sync(_: &std::fs::File) -> std::io::Result<()> {
        Err(std::io::ErrorKind::Unsupported.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_write_is_covered_by_a_sync_that_began_before_it() {
        let (rounds, written, synced) = (Rounds::default(), AtomicU64::new(0), AtomicU64::new(0));
        let writer = || {
            for _ in 0..200 {
                let mine = written.fetch_add(1, Ordering::SeqCst) + 1;
                let sync = || {
                    let covered = written.load(Ordering::SeqCst);
                    std::thread::yield_now();
                    synced.store(covered, Ordering::SeqCst);
                    Ok(())
                };
                rounds.share(sync).unwrap();
                assert!(synced.load(Ordering::SeqCst) >= mine);
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(writer))));
    }
}
