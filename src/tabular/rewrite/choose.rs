//! Decides from names, sizes and stamps which files of a partition to rewrite. What a run leaves is never chosen by
//! the next one.

use std::collections::BTreeMap;

use super::file::{File, Pile};
use super::{identity, limits};
use crate::model::{Copied, ObjectKey, Stamp, Version};
use crate::tabular::format::name::extension;
use crate::tabular::small_below;

const UNLIKE: &str = "its content type, encoding, storage, metadata or tags are not those of the other small files";

#[derive(Debug, Default)]
pub struct Choice {
    pub piles: Vec<Pile>,
    /// Files of a copy that go unread, because it is made again from its source.
    pub dropped: Vec<File>,
    pub left: Vec<(ObjectKey, String)>,
}

/// What a partition should look like.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Aim {
    pub target_size: u64,
    pub cluster_by: Vec<String>,
}

impl Aim {
    pub fn in_place(&self, files: Vec<File>) -> Choice {
        let (mut choice, mut piles) = (Choice::default(), BTreeMap::<_, Vec<File>>::new());
        for file in files {
            let origin = file.copied().map(|it| (it.of.clone(), it.by.clone()));
            piles.entry((file.folder().to_owned(), extension(&file.key).to_owned(), origin)).or_default().push(file);
        }
        let mut room = limits::SWAP_FILES;
        for ((folder, extension, _), files) in piles {
            let stands_apart = identity::stands_apart(&mut files.iter().map(|file| file.key.as_str()));
            let mut files = self.unfinished(files, 0);
            if files.len() == 1 && self.is_in_order(&files[0]) {
                continue;
            }
            files = choice.without_unfit(files, true);
            // A stray file among a table's parts is read with them, so that it is named if it is damaged.
            let has_parts = files.iter().any(|file| !stands_apart(&file.key));
            let is_stray = |key: &str| has_parts && !identity::is_numbered(key);
            let apart = files.extract_if(.., |file| stands_apart(&file.key) && !is_stray(&file.key));
            choice.left.extend(apart.map(|file| (file.key, identity::BY_NAME.into())));
            let mut alike = BTreeMap::<_, Vec<File>>::new();
            files.into_iter().for_each(|file| alike.entry((file.likeness(), file.remarks())).or_default().push(file));
            let differ = alike.len() > 1;
            for mut files in alike.into_values() {
                if files.len() == 1 && self.is_in_order(&files[0]) {
                    choice.left.extend(differ.then(|| (files[0].key.clone(), UNLIKE.into())));
                    continue;
                }
                files.truncate(room);
                room -= files.len();
                if !files.is_empty() {
                    let stamp = self.stamp(files.iter().filter_map(File::copied).max().cloned());
                    choice.piles.push(Pile { folder: folder.clone(), extension: extension.clone(), stamp, files });
                }
            }
        }
        choice
    }

    /// Brings one folder of a copy up to date. `own` are its files. If it `is_stale`, it is made again.
    pub fn copy(
        &self,
        folder: &str,
        copied: &Copied,
        mut sources: Vec<File>,
        mut own: Vec<File>,
        is_stale: bool,
        to_parquet: bool,
    ) -> Choice {
        let mut choice = Choice::default();
        match own.iter().filter_map(File::copied).map(|it| it.through).max() {
            Some(_) if is_stale => choice.dropped = std::mem::take(&mut own),
            Some(through) => sources.retain(|file| file.version > through),
            None => {}
        }
        let mut piles = BTreeMap::<_, (Vec<File>, Vec<File>)>::new();
        let sources = match to_parquet {
            true => sources.into_iter().map(File::converted).collect(),
            false => choice.without_unfit(sources, false),
        };
        let likeness = |file: &File| match file.likeness() {
            (_, headers, tags) if to_parquet => (".parquet".to_owned(), headers, tags),
            likeness => likeness,
        };
        for file in sources {
            piles.entry(likeness(&file)).or_default().1.push(file);
        }
        for file in own {
            piles.entry(likeness(&file)).or_default().0.push(file);
        }
        for ((extension, ..), (own, new)) in piles {
            let mut files = self.unfinished(own, new.iter().map(|file| file.size).sum());
            if !new.is_empty() || !files.iter().all(|file| self.is_in_order(file)) {
                files.extend(new);
                let stamp = self.stamp(Some(copied.clone()));
                choice.piles.push(Pile { folder: folder.to_owned(), extension, stamp, files });
            }
        }
        choice
    }

    fn stamp(&self, copied: Option<Copied>) -> Stamp {
        Stamp { clustered_by: (!self.cluster_by.is_empty()).then(|| Stamp::list(&self.cluster_by)), copied }
    }

    fn is_in_order(&self, file: &File) -> bool {
        let wanted = self.stamp(None).clustered_by;
        wanted.is_none() || file.stamp.as_ref().is_some_and(|stamp| stamp.clustered_by == wanted)
    }

    /// The files that are small or out of order, given that `arriving` more bytes will join them.
    fn unfinished(&self, mut files: Vec<File>, arriving: u64) -> Vec<File> {
        let is_small = |file: &File| file.size < small_below(self.target_size);
        if self.cluster_by.is_empty() {
            files.retain(is_small);
            return files;
        }
        // The files of one commit were sorted together, so their ranges do not overlap.
        let mut runs = BTreeMap::<Version, u64>::new();
        for file in files.iter().filter(|file| self.is_in_order(file)) {
            *runs.entry(file.version).or_default() += file.size;
        }
        let (run, sorted) = runs.into_iter().max_by_key(|(_, size)| *size).unwrap_or_default();
        let added = files.iter().map(|file| file.size).sum::<u64>() + arriving - sorted;
        let is_one_small_file = sorted < small_below(self.target_size) && added > 0;
        if added * 100 < sorted * limits::RESORT_PERCENT && !is_one_small_file {
            files.retain(|file| !self.is_in_order(file) || file.version != run && is_small(file));
        }
        files
    }
}

impl Choice {
    /// Sets aside the files whose names rule them out.
    fn without_unfit(&mut self, mut files: Vec<File>, in_place: bool) -> Vec<File> {
        files.retain(|file| {
            let why = file.unfit(in_place);
            self.left.extend(why.map(|why| (file.key.clone(), why.into())));
            why.is_none()
        });
        files
    }
}
