//! The files that a compaction chooses among, and what a merge keeps of their metadata.

use crate::model::{Copied, Entry, Id, Metadata, ObjectKey, Stamp, Tags, Time, Version, folder_of};
use crate::tabular::format::name::{extension, is_named_csv};

const USER_METADATA: &str = "x-amz-meta-";

#[derive(Clone, Debug)]
pub struct File {
    pub key: ObjectKey,
    pub content: Id,
    pub size: u64,
    pub version: Version,
    pub arrived: Time,
    pub metadata: Metadata,
    pub tags: Tags,
    /// Whether the catalog has its ancestors.
    pub is_merged: bool,
    pub stamp: Option<Box<Stamp>>,
    /// Why the rules keep it from being merged where it lies.
    pub barred: Option<&'static str>,
}

/// What files must share to be merged: the extension, the headers that say how to read or store them, and the tags.
pub(super) type Likeness = (String, Metadata, Tags);

impl File {
    pub fn of(key: ObjectKey, entry: Entry, stamp: Option<Stamp>) -> Self {
        let (arrived, version, object) = (entry.arrived(), entry.version, entry.object);
        Self {
            key,
            content: object.content,
            size: object.size,
            version,
            arrived,
            metadata: object.metadata,
            tags: object.tags,
            is_merged: object.merged.is_some(),
            stamp: stamp.map(Box::new),
            barred: None,
        }
    }

    pub fn folder(&self) -> &str {
        folder_of(&self.key)
    }

    pub fn copied(&self) -> Option<&Copied> {
        self.stamp.as_ref()?.copied.as_ref()
    }

    pub(super) fn likeness(&self) -> Likeness {
        let mut headers = self.metadata.clone();
        headers.retain(|name, _| !name.starts_with(USER_METADATA));
        (extension(&self.key).to_owned(), headers, self.tags.clone())
    }

    /// What its writer said of its rows. A merge in place takes the file away, and so must keep all of that.
    pub(super) fn remarks(&self) -> Metadata {
        let mut remarks = self.metadata.clone();
        remarks.retain(|name, _| name.starts_with(USER_METADATA) && !is_about_file(name));
        remarks
    }

    /// Without the headers that describe it as text.
    pub(super) fn converted(mut self) -> Self {
        self.metadata.retain(|name, _| !name.starts_with("content-"));
        self
    }

    /// Why its name rules it out.
    pub(super) fn unfit(&self, in_place: bool) -> Option<&'static str> {
        match self.key.name() {
            _ if is_named_csv(&self.key) => Some(super::json::CSV),
            _ if !in_place => None,
            name if is_bucketed(name) => Some("Spark finds a bucket by this file's name"),
            name if is_first_free(name) => {
                Some("its writer takes the first name that is free, so its next append would look like a rerun")
            }
            _ => self.barred,
        }
    }
}

/// Files that are rewritten together. Their outputs keep the folder and the extension, so every glob still matches.
#[derive(Debug)]
pub struct Pile {
    pub folder: String,
    pub extension: String,
    pub stamp: Stamp,
    pub files: Vec<File>,
}

impl Pile {
    /// The metadata and tags on which all of its files agree.
    pub fn description(&self) -> (Metadata, Tags) {
        let Some((first, others)) = self.files.split_first() else { return Default::default() };
        let mut metadata = first.metadata.clone();
        metadata.retain(|name, value| {
            !is_about_file(name) && others.iter().all(|other| other.metadata.get(name) == Some(value))
        });
        (metadata, first.tags.clone())
    }
}

/// Whether user metadata of this name could not be true of another file: a digest, as rclone's `md5chksum`, a time of
/// the local file, or the stamp of an early copy.
fn is_about_file(name: &str) -> bool {
    name.strip_prefix(USER_METADATA).is_some_and(|name| {
        ["md5", "sha1", "sha256", "digest", "checksum", "s3cmd-attrs", "mc-attrs"].iter().any(|it| name.contains(it))
            || ["atime", "btime", "ctime", "mtime"].contains(&name.trim_start_matches("file-"))
            || name.starts_with("lakegate-")
    })
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// As in `part-00000-UUID_00003.c000.snappy.parquet`.
fn is_bucketed(name: &str) -> bool {
    let bucket = name.split_once(".c0").and_then(|(stem, _)| stem.strip_prefix("part-")?.rsplit_once('_'));
    bucket.is_some_and(|(_, number)| number.len() == 5 && is_number(number))
}

/// Hive's `000000_0` and `000000_0_copy_1`; Dask's `part.3.parquet` and ClickHouse's `data.3.parquet`.
fn is_first_free(name: &str) -> bool {
    let (stem, rest) = name.split_once('.').unwrap_or((name, ""));
    let is_task = stem
        .split_once('_')
        .is_some_and(|(task, attempt)| task.len() == 6 && is_number(task) && attempt.len() <= 2 && is_number(attempt));
    let is_counted = rest.split_once('.').is_some_and(|(count, _)| count.len() <= 5 && is_number(count));
    is_task
        || stem.rsplit_once("_copy_").is_some_and(|(_, count)| is_number(count))
        || is_counted && !stem.ends_with(|c: char| c.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_a_tool_picks_because_they_are_free_are_told_from_fixed_ones() {
        for name in ["000000_0", "000012_1.gz", "000000_0_copy_2", "part-0_copy_1.parquet", "part.0.parquet"] {
            assert!(is_first_free(name), "{name}");
        }
        for name in ["part-0.parquet", "data_0.parquet", "00000000.parquet", "2026.05.01.json", "202605_1530.json"] {
            assert!(!is_first_free(name), "{name}");
        }
    }
}
