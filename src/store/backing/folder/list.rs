//! Walks a folder in the byte order of whole paths, in bounded memory.
//!
//! A folder sorts as its name plus a slash, which puts its files where their paths belong. One with more names
//! than fit in memory is read again for each batch of them.

use std::collections::BinaryHeap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::{fs, io};

use super::tree::{DRAFTS, stat_of};
use crate::model::limits::PAGE;
use crate::store::backing::Listed;

pub const NAMES_AT_ONCE: usize = 100_000;

pub struct Walk {
    prefix: String,
    after: String,
    names_at_once: usize,
    open: Vec<Level>,
}

struct Level {
    place: PathBuf,
    /// Empty, or ending in a slash.
    path: String,
    /// Paths and names still to visit, last first.
    waiting: Vec<(String, OsString)>,
    /// The path after which to read more names; none once all are read.
    resume: Option<String>,
}

impl Level {
    fn new(place: PathBuf, path: String) -> Self {
        Self { place, path, waiting: Vec::new(), resume: Some(String::new()) }
    }
}

impl Walk {
    pub fn new(root: PathBuf, prefix: &str, after: Option<&str>, names_at_once: usize) -> Self {
        let (prefix, after) = (prefix.to_owned(), after.unwrap_or_default().to_owned());
        Self { prefix, after, names_at_once, open: vec![Level::new(root, String::new())] }
    }

    /// Empty at the end.
    pub fn next_page(&mut self) -> io::Result<Vec<Listed>> {
        let mut page = Vec::new();
        while page.len() < PAGE
            && let Some(mut level) = self.open.pop()
        {
            if level.waiting.is_empty() {
                unless_gone(self.read_names(&mut level))?;
            }
            let Some((path, name)) = level.waiting.pop() else { continue };
            let place = level.place.join(name);
            self.open.push(level);
            if path.ends_with('/') {
                self.open.push(Level::new(place, path));
            } else if let Some(metadata) = unless_gone(place.symlink_metadata())?.filter(fs::Metadata::is_file) {
                page.push(Listed { path, stat: stat_of(&metadata) });
            }
        }
        Ok(page)
    }

    fn read_names(&self, level: &mut Level) -> io::Result<()> {
        let Some(resume) = level.resume.take() else { return Ok(()) };
        let mut first = BinaryHeap::new();
        for entry in fs::read_dir(&level.place)? {
            let entry = entry?;
            let Some(kind) = unless_gone(entry.file_type())? else { continue };
            let name = entry.file_name();
            // A name that is not UTF-8 cannot be a key, but an audit must still hear of the file.
            let path = [level.path.as_str(), &*name.to_string_lossy(), if kind.is_dir() { "/" } else { "" }].concat();
            if path > resume && self.wants(&path) {
                first.push((path, name));
                if first.len() > self.names_at_once {
                    first.pop();
                }
            }
        }
        if first.len() == self.names_at_once {
            level.resume = first.peek().map(|(path, _)| path.clone());
        }
        level.waiting = first.into_sorted_vec();
        level.waiting.reverse();
        Ok(())
    }

    fn wants(&self, path: &str) -> bool {
        let leads_to = |bound: &str| path.ends_with('/') && bound.starts_with(path);
        path != DRAFTS
            && (path.starts_with(&self.prefix) || leads_to(&self.prefix))
            && (path > self.after.as_str() || leads_to(&self.after))
    }
}

fn unless_gone<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
        outcome => outcome.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folder_with_more_names_than_fit_is_listed_whole_and_in_order() {
        let root = tempfile::tempdir().unwrap();
        let paths = ["a!", "a-b", "a/1", "a/2", "a/3", "a/4/x", "a0", "b", "c"];
        for path in paths {
            fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), "").unwrap();
        }
        let listed = Walk::new(root.path().into(), "", None, 2).next_page().unwrap();
        assert_eq!(listed.iter().map(|listed| &listed.path).collect::<Vec<_>>(), paths);
    }
}
