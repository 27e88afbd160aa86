//! Makes many files durable at once, with one sync of the file system where that is safe and cheap.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd as _, RawFd};
use std::time::{Duration, Instant};

use rustix::io::Errno;

use crate::store::backing::Outcome;

/// From this many files, one sync of the file system costs less than one for each.
const CROWD: usize = 4;
/// A sync of the file system that takes longer is writing other people's data, so it is left alone for a while.
const SLOW: Duration = Duration::from_millis(100);
/// That while is this many times as long as the sync took.
const REST_FACTOR: u32 = 100;
const THREADS: usize = 32;

pub struct Syncs {
    /// Open since before any file was written, so a sync through it reports the fault of any.
    root: File,
    /// From when the whole file system may be synced, if ever.
    whole_from: Option<Instant>,
}

/// The files that could not be synced.
pub struct Faults(Vec<(RawFd, Errno)>);

impl Faults {
    pub fn of(&self, file: &File) -> Outcome<()> {
        self.0.iter().find(|(fd, _)| *fd == file.as_raw_fd()).map_or(Ok(()), |(_, fault)| Err((*fault).into()))
    }
}

impl Syncs {
    pub fn new(root: File) -> Self {
        Self { whole_from: file_system::can_sync(&root).then(Instant::now), root }
    }

    pub fn sync(&mut self, files: &[&File]) -> Faults {
        let began = Instant::now();
        if files.len() < CROWD || self.whole_from.is_none_or(|from| began < from) {
            return Faults(sync_each(files));
        }
        if file_system::sync(&self.root).is_err() {
            // A fault is reported once and names no file, so from then on each file must ask for itself.
            self.whole_from = None;
            return Faults(sync_each(files));
        }
        if began.elapsed() > SLOW {
            self.whole_from = Some(Instant::now() + began.elapsed() * REST_FACTOR);
        }
        Faults(Vec::new())
    }
}

/// Has the disk begin on what was written, so that the file's sync finds little left to wait for, and gives up the
/// pages that are on the disk already, so that a large upload does not push the catalog out of the page cache.
pub fn write_behind(file: &File) {
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
    #[cfg(not(target_os = "linux"))]
    let _ = file;
}

/// Side by side, since a sync mostly waits.
fn sync_each(files: &[&File]) -> Vec<(RawFd, Errno)> {
    let in_turn = |files: &[&File]| -> Vec<_> {
        let fault = |error: io::Error| Errno::from_io_error(&error).unwrap_or(Errno::IO);
        files.iter().filter_map(|file| Some((file.as_raw_fd(), fault(file.sync_all().err()?)))).collect()
    };
    std::thread::scope(|scope| {
        let mut shares = files.chunks(files.len().div_ceil(THREADS).max(1));
        let own = shares.next().unwrap_or_default();
        let spawn = |share| (share, std::thread::Builder::new().spawn_scoped(scope, move || in_turn(share)));
        let others: Vec<_> = shares.map(spawn).collect();
        let mut faults = in_turn(own);
        for (share, thread) in others {
            faults.extend(thread.ok().and_then(|thread| thread.join().ok()).unwrap_or_else(|| in_turn(share)));
        }
        faults
    })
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
    fn a_file_that_cannot_be_synced_fails_alone() {
        let mut files: Vec<_> = (0..2 * THREADS).map(|_| tempfile::tempfile().unwrap()).collect();
        files.insert(THREADS + 1, std::os::fd::OwnedFd::from(io::pipe().unwrap().1).into());
        let faults = Faults(sync_each(&files.iter().collect::<Vec<_>>()));
        let failed = files.iter().enumerate().filter(|(_, file)| faults.of(file).is_err());
        assert!(failed.map(|(index, _)| index).eq([THREADS + 1]));
    }
}
