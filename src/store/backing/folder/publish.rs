//! One thread gives every file its name, so that all the writers who are waiting share each sync.
//!
//! A file is synced as a draft, named, and answered for once its folder is synced. The thread works in rounds, and one
//! round's sync serves both the new drafts and the names that the round before gave.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write as _};
use std::sync::{Arc, mpsc};

use bytes::Bytes;
use tokio::sync::oneshot;

use super::sync::Syncs;
use super::tree::{Draft, Folders, Tree};
use crate::store::backing::{Fault, Mode, Outcome, Target};

/// Each holds a file open.
const TASKS_A_ROUND: usize = 256;

pub enum Work {
    /// Short enough to be written between two syncs.
    Bytes(Bytes, Naming),
    Draft(Draft, Naming),
    /// A folder that has lost a name.
    Folder(File),
}

pub struct Naming {
    path: String,
    mode: Mode,
}

impl From<Target<'_>> for Naming {
    fn from(target: Target<'_>) -> Self {
        Self { path: target.path.to_owned(), mode: target.mode.clone() }
    }
}

/// Gets the file's ETag.
type Answer = oneshot::Sender<Outcome<String>>;

struct Drafted {
    draft: Draft,
    naming: Naming,
    answer: Answer,
}

struct Named {
    folder: Arc<File>,
    etag: String,
    answer: Answer,
}

/// The thread ends with the last clone.
#[derive(Clone)]
pub struct Publisher(mpsc::Sender<(Work, Answer)>);

impl Publisher {
    pub fn start(tree: &Arc<Tree>) -> io::Result<Self> {
        let (sender, tasks) = mpsc::channel();
        let (tree, mut syncs) = (Arc::downgrade(tree), Syncs::new(File::open(&tree.path)?));
        std::thread::Builder::new().name("publisher".into()).spawn(move || {
            while let Some((first, tree)) = tasks.recv().ok().zip(tree.upgrade()) {
                let (mut first, mut named) = (Some(first), Vec::new());
                while first.is_some() || !named.is_empty() {
                    let waiting = first.take().into_iter().chain(tasks.try_iter()).take(TASKS_A_ROUND).collect();
                    named = round(&tree, &mut syncs, waiting, named);
                }
            }
        })?;
        Ok(Self(sender))
    }

    /// Returns once the work is durable.
    pub async fn run(&self, work: Work) -> Outcome<String> {
        let (answer, answered) = oneshot::channel();
        self.0.send((work, answer)).map_err(|_| Fault::unavailable("the folder's writer has stopped"))?;
        answered.await.map_err(Fault::unavailable)?
    }
}

fn round(tree: &Tree, syncs: &mut Syncs, waiting: Vec<(Work, Answer)>, mut named: Vec<Named>) -> Vec<Named> {
    let mut drafted = Vec::new();
    for (work, answer) in waiting {
        match work {
            Work::Bytes(bytes, naming) => match draft_of(tree, &bytes) {
                Ok(draft) => drafted.push(Drafted { draft, naming, answer }),
                Err(fault) => drop(answer.send(Err(fault))),
            },
            Work::Draft(draft, naming) => drafted.push(Drafted { draft, naming, answer }),
            Work::Folder(folder) => named.push(Named { folder: Arc::new(folder), etag: String::new(), answer }),
        }
    }

    let folders: HashMap<_, _> = named.iter().map(|it| (Arc::as_ptr(&it.folder), &*it.folder)).collect();
    let drafts = drafted.iter().filter(|it| !it.draft.is_durable).map(|it| &it.draft.file);
    let faults = syncs.sync(&drafts.chain(folders.into_values()).collect::<Vec<_>>());
    for Named { folder, etag, answer } in named {
        let _ = answer.send(faults.of(&folder).map(|()| etag));
    }

    let (mut named, mut folders) = (Vec::new(), Folders::new());
    for Drafted { draft, naming, answer } in drafted {
        match faults.of(&draft.file).and_then(|()| tree.name(draft, &naming.path, &naming.mode, &mut folders)) {
            Ok((folder, etag)) => named.push(Named { folder, etag, answer }),
            Err(fault) => drop(answer.send(Err(fault))),
        }
    }
    named
}

fn draft_of(tree: &Tree, bytes: &[u8]) -> Outcome<Draft> {
    let mut draft = tree.draft()?;
    draft.file.write_all(bytes)?;
    draft.stamp()?;
    Ok(draft)
}
