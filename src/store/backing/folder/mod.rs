//! A folder on a local disk as the backing store. This file moves the work of `tree` off the async threads.

mod list;
mod publish;
mod sync;
mod tree;

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tokio::sync::Semaphore;

use self::publish::{Naming, Publisher, Work};
use self::tree::{Draft, Tree};
use super::{Access, Backing, Fault, Listed, Outcome, Piece, Remaining, Stat, Target, Writer};
use crate::model::{ByteStream, Code, Encryption, Metadata, Result, storage_class};

/// How much is read for each trip to a worker thread. Half of it is written.
const CHUNK_BYTES: usize = 512 << 10;
/// A body from this size on is not kept in the page cache.
const LARGE_BYTES: u64 = 4 << 20;

/// The threads that write streamed bodies. One for each upload would take more memory than the bodies do.
static WRITERS: Semaphore = Semaphore::const_new(16);

#[derive(Clone)]
pub struct Folder {
    tree: Arc<Tree>,
    publisher: Publisher,
    is_encrypted: bool,
}

impl Folder {
    pub fn open(root: &Path, access: Access, is_encrypted: bool) -> io::Result<Self> {
        let tree = Arc::new(Tree::open(root, access)?);
        Ok(Self { publisher: Publisher::start(&tree)?, tree, is_encrypted })
    }

    async fn at<T: Send + 'static>(
        &self,
        path: &str,
        work: impl FnOnce(&Tree, &str) -> Outcome<T> + Send + 'static,
    ) -> Outcome<T> {
        let (tree, path) = (self.tree.clone(), path.to_owned());
        blocking(move || work(&tree, &path)).await
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Outcome<T> + Send + 'static) -> Outcome<T> {
    tokio::task::spawn_blocking(work).await.map_err(Fault::unavailable)?
}

async fn writing<T: Send + 'static>(work: impl FnOnce() -> Outcome<T> + Send + 'static) -> Outcome<T> {
    let _thread = WRITERS.acquire().await;
    blocking(work).await
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::unavailable(error)
    }
}

#[async_trait]
impl Backing for Folder {
    fn describe(&self) -> String {
        self.tree.path.display().to_string()
    }

    fn can_hold(&self, path: &str) -> bool {
        tree::can_hold(path)
    }

    fn lands_late(&self) -> bool {
        false
    }

    /// A class that differs from STANDARD only in its price is just a label here.
    async fn honour(&self, metadata: &Metadata) -> Result<Option<Encryption>> {
        if let class @ ("GLACIER" | "DEEP_ARCHIVE") = storage_class(metadata) {
            return Err(Code::InvalidStorageClass
                .because(format!("the backing store is a folder, which has no archive for {class}; name no class")));
        }
        let why_not = match self.is_encrypted {
            true => "it is a folder on an encrypted disk, and has no KMS keys; ask for AES256",
            false => {
                "it is a folder, which takes only AES256, and only if the gateway runs with --encrypted-disk; \
                      leave the encryption out, or ask the operator"
            }
        };
        super::own_encryption_only(metadata, self.is_encrypted, why_not)
    }

    async fn stat(&self, path: &str) -> Outcome<Option<Stat>> {
        self.at(path, |tree, path| Ok(tree.file(path)?.map(|(_, stat)| stat))).await
    }

    async fn read(&self, path: &str, range: Option<Range<u64>>, etag: Option<&str>) -> Outcome<(Stat, ByteStream)> {
        let etag = etag.map(str::to_owned);
        let opening = self.at(path, move |tree, path| {
            let (mut file, stat) = tree.file(path)?.ok_or(Fault::Missing)?;
            let range = stat.select(range, etag.as_deref())?;
            if range.start > 0 {
                file.seek(SeekFrom::Start(range.start))?;
            }
            Ok((stat, next_chunk(file.take(range.end - range.start))?))
        });
        let (stat, (first, rest)) = opening.await?;
        let rest = stream::try_unfold(rest, |rest| async {
            match rest {
                Some(rest) => Ok(Some(blocking(|| next_chunk(rest)).await?)),
                None => Ok(None),
            }
        });
        Ok((stat, stream::iter([Ok(first)]).chain(rest).boxed()))
    }

    async fn put(&self, target: Target<'_>, body: Bytes) -> Outcome<String> {
        if body.len() <= CHUNK_BYTES {
            return self.publisher.run(Work::Bytes(body, target.into())).await;
        }
        let mut writer = self.writer(target, body.len() as u64).await?;
        writer.write(body).await?;
        writer.finish().await
    }

    async fn writer(&self, target: Target<'_>, size: u64) -> Outcome<Box<dyn Writer>> {
        let _thread = WRITERS.acquire().await;
        Ok(Box::new(Drafting {
            draft: Some(self.at(target.path, |tree, _| tree.draft()).await?),
            publisher: self.publisher.clone(),
            naming: target.into(),
            waiting: Vec::new(),
            waiting_bytes: 0,
            remaining: Remaining(size),
            is_large: size >= LARGE_BYTES,
        }))
    }

    async fn compose(&self, target: Target<'_>, pieces: &[Piece], moving: bool) -> Outcome<String> {
        let (tree, pieces) = (self.tree.clone(), pieces.to_vec());
        let drafting = blocking(move || {
            if let ([piece], true) = (&pieces[..], moving)
                && let Some(draft) = tree.link(piece)?
            {
                return Ok(draft);
            }
            let mut draft = tree.draft()?;
            for piece in &pieces {
                let (mut file, stat) = tree.file(&piece.path)?.ok_or(Fault::Missing)?;
                stat.select(None, piece.etag.as_deref())?;
                piece.require_size(io::copy(&mut file, &mut draft.file)?)?;
            }
            if pieces.iter().map(|piece| piece.size).sum::<u64>() > CHUNK_BYTES as u64 {
                return draft.finish();
            }
            draft.stamp()?;
            Ok(draft)
        });
        self.publisher.run(Work::Draft(drafting.await?, target.into())).await
    }

    async fn delete(&self, path: &str) -> Outcome<()> {
        if let Some(folder) = self.at(path, Tree::unlink).await? {
            self.publisher.run(Work::Folder(folder)).await?;
        }
        self.at(path, |tree, path| {
            tree.prune(path);
            Ok(())
        })
        .await
    }

    fn list(&self, prefix: &str, after: Option<&str>) -> BoxStream<'static, Outcome<Listed>> {
        let walk = list::Walk::new(self.tree.path.clone(), prefix, after, list::NAMES_AT_ONCE);
        let pages = stream::try_unfold(walk, |mut walk| {
            blocking(move || {
                let page = walk.next_page()?;
                Ok((!page.is_empty()).then(|| (stream::iter(page).map(Ok), walk)))
            })
        });
        pages.try_flatten().boxed()
    }
}

/// The next bytes, and the rest of the range unless these were its last.
fn next_chunk(mut rest: io::Take<File>) -> Outcome<(Bytes, Option<io::Take<File>>)> {
    let wanted = rest.limit().min(CHUNK_BYTES as u64);
    let mut chunk = Vec::with_capacity(wanted as usize);
    while (chunk.len() as u64) < wanted {
        let read =
            rustix::io::retry_on_intr(|| rustix::io::read(rest.get_ref(), rustix::buffer::spare_capacity(&mut chunk)));
        if read.map_err(io::Error::from)? == 0 {
            return Err(Fault::Changed);
        }
    }
    rest.set_limit(rest.limit() - wanted);
    Ok((chunk.into(), (rest.limit() > 0).then_some(rest)))
}

struct Drafting {
    publisher: Publisher,
    /// Gone after a failed write, so that a file with a hole cannot be published.
    draft: Option<Draft>,
    naming: Naming,
    waiting: Vec<Bytes>,
    waiting_bytes: usize,
    remaining: Remaining,
    is_large: bool,
}

impl Drafting {
    async fn flush(&mut self) -> Outcome<Draft> {
        let mut draft = self.draft.take().ok_or_else(|| Fault::unavailable("an earlier write failed"))?;
        let (waiting, is_large) = (std::mem::take(&mut self.waiting), self.is_large);
        self.waiting_bytes = 0;
        writing(move || {
            waiting.iter().try_for_each(|bytes| draft.file.write_all(bytes))?;
            if is_large {
                sync::write_behind(&draft.file);
            }
            Ok(draft)
        })
        .await
    }
}

#[async_trait]
impl Writer for Drafting {
    async fn write(&mut self, bytes: Bytes) -> Outcome<()> {
        self.remaining.take(&bytes)?;
        self.waiting_bytes += bytes.len();
        self.waiting.push(bytes);
        if self.waiting_bytes >= CHUNK_BYTES / 2 {
            self.draft = Some(self.flush().await?);
        }
        Ok(())
    }

    async fn finish(mut self: Box<Self>) -> Outcome<String> {
        self.remaining.require_none()?;
        let (draft, is_large) = (self.flush().await?, self.is_large);
        let finish = move || {
            let draft = draft.finish()?;
            if is_large {
                sync::write_behind(&draft.file);
            }
            Ok(draft)
        };
        self.publisher.run(Work::Draft(writing(finish).await?, self.naming)).await
    }
}
