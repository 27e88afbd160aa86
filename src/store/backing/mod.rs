//! The owner's bucket or folder, reduced to what the gateway needs of it.
//!
//! Paths are relative to the lake's root and taken literally. A write that returned is durable, and a write is
//! never visible in part.

use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;

use crate::model::{ByteStream, Code, Error, Metadata, Time};

pub type Outcome<T> = Result<T, Fault>;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("the object is not there")]
    Missing,
    #[error("an object is already there")]
    Exists,
    #[error("the object has another ETag")]
    Changed,
    /// Nothing was written: a folder has a file where this path needs a folder, or the reverse.
    #[error("the store cannot hold this path")]
    Unholdable,
    #[error("the object is archived")]
    Archived,
    /// If this was a write, it may have landed, or may yet.
    #[error(transparent)]
    Unavailable(Box<dyn std::error::Error + Send + Sync>),
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Archived => Code::InvalidObjectState
                .because("the object is archived in the backing store; restore it with RestoreObject first"),
            fault => Code::ServiceUnavailable.because("the backing store failed; try again").caused_by(fault),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stat {
    pub size: u64,
    /// Unquoted, and the same text whether it comes from a write, a read, `stat` or `list`.
    pub etag: String,
    pub modified: Time,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub path: String,
    pub stat: Stat,
}

/// What a write may find at its path. Where the store has no conditional form of a call, it looks first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Nothing, or the write fails with `Exists`.
    Create,
    /// An object with this ETag, or the write fails with `Changed`.
    Replace(String),
    /// Anything. Only for names that belong to one writer.
    Any,
}

/// Where and how to write.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    pub path: &'a str,
    pub mode: &'a Mode,
    /// Kept with the object where the store can, for those who read the bucket directly.
    pub metadata: &'a Metadata,
}

/// One whole object to copy from.
#[derive(Clone, Debug)]
pub struct Piece {
    pub path: String,
    pub size: u64,
    /// The copy fails with `Changed` unless the object has this ETag.
    pub etag: Option<String>,
}

#[async_trait]
pub trait Backing: Send + Sync {
    /// The store's address, without secrets.
    fn describe(&self) -> String;

    /// Whether the store could keep an object at exactly this path.
    fn can_hold(&self, path: &str) -> bool;

    /// Whether a write that failed, or whose process died, can still take effect afterwards.
    fn lands_late(&self) -> bool;

    async fn stat(&self, path: &str) -> Outcome<Option<Stat>>;

    /// The whole object's facts, and the bytes of `range` (not empty) or of all of it.
    async fn read(&self, path: &str, range: Option<Range<u64>>, etag: Option<&str>) -> Outcome<(Stat, ByteStream)>;

    /// Writes a body that is already in memory, and gives its ETag.
    async fn put(&self, target: Target<'_>, body: Bytes) -> Outcome<String>;

    /// Starts a write of exactly `size` bytes in bounded memory.
    async fn writer(&self, target: Target<'_>, size: u64) -> Outcome<Box<dyn Writer>>;

    /// Joins the pieces into one object, inside the store where it can, and gives the ETag. With `moving`, the
    /// pieces are about to be deleted, so the result may share their storage.
    async fn compose(&self, target: Target<'_>, pieces: &[Piece], moving: bool) -> Outcome<String>;

    /// Succeeds when the object is already gone.
    async fn delete(&self, path: &str) -> Outcome<()>;

    /// Every object whose path starts with `prefix` (any string) and sorts after `after`, in byte order.
    fn list(&self, prefix: &str, after: Option<&str>) -> BoxStream<'static, Outcome<Listed>>;
}

/// A write in progress. Nothing shows at its path until `finish`, even after the last byte; dropping abandons it.
#[async_trait]
pub trait Writer: Send {
    async fn write(&mut self, bytes: Bytes) -> Outcome<()>;

    /// Gives the ETag.
    async fn finish(self: Box<Self>) -> Outcome<String>;
}
