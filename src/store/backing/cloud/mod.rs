//! S3, GCS and Azure as the backing store, through `object_store`.
//!
//! Paths go through `Path::parse` only when it leaves them as they are. What `object_store` cannot ask of S3 is
//! in `s3`.

mod connect;
mod list;
mod parts;
mod s3;
mod s3_copy;
mod s3_stream;
mod s3_versions;
mod tap;

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use object_store::list::PaginatedListStore;
use object_store::path::Path;
use object_store::{Attribute, Attributes, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};
use object_store::{PutMode, PutOptions, PutResult, UpdateVersion};

pub use self::connect::split_url;
use self::s3::S3;
use super::{Access, Backing, Fault, Listed, Mode, Outcome, Piece, Purge, Restore, Stat, Target, Writer};
use crate::model::{ByteStream, Metadata, Time, limits};

/// Bodies up to this size are sent from memory, which lets a failed request be retried.
const BUFFERED_BYTES: u64 = 1 << 20;
/// Whole names count, as at MinIO. AWS and the gateway leave out their prefix, and so accept a little more.
const METADATA_BYTES: usize = 2 << 10;

trait Bucket: ObjectStore + PaginatedListStore {}

impl<T: ObjectStore + PaginatedListStore> Bucket for T {}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Provider {
    S3,
    Google,
    Azure,
}

#[derive(Clone)]
pub struct Cloud {
    url: String,
    /// Empty, or ending in a slash.
    root: String,
    access: Access,
    provider: Provider,
    bucket: Arc<dyn Bucket>,
    s3: Option<Arc<S3>>,
}

impl Cloud {
    fn key(&self, path: &str) -> String {
        [&self.root, path].concat()
    }

    fn location(&self, path: &str) -> Outcome<Path> {
        if !self.can_hold(path) {
            return Err(Fault::Unholdable);
        }
        Path::parse(self.key(path)).map_err(|_| Fault::Unholdable)
    }

    /// The way to an object that somebody else stored under a name that `object_store` refuses.
    fn odd(&self, path: &str) -> Option<&S3> {
        self.s3.as_deref().filter(|_| !self.can_hold(path))
    }

    async fn head(&self, location: &Path) -> Outcome<Option<ObjectMeta>> {
        found(self.bucket.head(location).await.map_err(fault))
    }

    /// Checks the mode ahead of a call that has no conditional form.
    async fn look_first(&self, location: &Path, mode: &Mode) -> Outcome<Option<ObjectMeta>> {
        if *mode == Mode::Any {
            return Ok(None);
        }
        let present = self.head(location).await?;
        mode.admit(present.as_ref().map(stat_of).transpose()?.map(|stat| stat.etag).as_deref())?;
        Ok(present)
    }

    /// The target's place, once it is known that it may be written.
    async fn prepare(&self, target: Target<'_>) -> Outcome<(Path, PutMode)> {
        self.access.require_write()?;
        let location = self.location(target.path)?;
        let mode = match target.mode {
            Mode::Create => PutMode::Create,
            Mode::Any => PutMode::Overwrite,
            // GCS wants the object's generation, and MinIO ignores If-Match when the object is gone.
            Mode::Replace(_) => {
                let present = self.look_first(&location, target.mode).await?.ok_or(Fault::Changed)?;
                PutMode::Update(UpdateVersion { e_tag: present.e_tag, version: present.version })
            }
        };
        Ok((location, mode))
    }

    fn attributes(&self, metadata: &Metadata) -> Attributes {
        let attribute = |name: &str| match name {
            "cache-control" => Some(Attribute::CacheControl),
            "content-disposition" => Some(Attribute::ContentDisposition),
            // GCS would unzip the object for its readers, and the gateway needs the bytes as stored.
            "content-encoding" => (self.provider != Provider::Google).then_some(Attribute::ContentEncoding),
            "content-language" => Some(Attribute::ContentLanguage),
            "content-type" => Some(Attribute::ContentType),
            _ => {
                let name = name.strip_prefix("x-amz-meta-")?;
                let fits = self.provider != Provider::Azure || is_identifier(name);
                fits.then(|| Attribute::Metadata(name.to_owned().into()))
            }
        };
        portable(metadata).filter_map(|(name, value)| Some((attribute(name)?, value.to_owned()))).collect()
    }
}

#[async_trait]
impl Backing for Cloud {
    fn describe(&self) -> String {
        self.url.clone()
    }

    fn can_hold(&self, path: &str) -> bool {
        let is_rewritten = match self.provider {
            Provider::S3 => false,
            Provider::Google => path.starts_with(".well-known/acme-challenge/"),
            Provider::Azure => path.contains('\\') || path.split('/').any(|segment| segment.ends_with('.')),
        };
        // MinIO keeps objects as files, so it has their limit on a name, and trims and splits names its own way.
        let suits_minio =
            |segment: &str| segment.len() <= 255 && segment.split('\\').all(|part| !matches!(part.trim(), "." | ".."));
        super::is_plain(path)
            && !is_rewritten
            && self.root.len() + path.len() <= limits::KEY_BYTES
            && !path.chars().any(|character| character.is_control() || matches!(character, '\u{FFFE}' | '\u{FFFF}'))
            && path.split('/').all(suits_minio)
    }

    fn lands_late(&self) -> bool {
        true
    }

    async fn stat(&self, path: &str) -> Outcome<Option<Stat>> {
        match (self.odd(path), self.location(path)) {
            (Some(s3), _) => found(s3.stat(&self.key(path)).await),
            (None, Ok(location)) => self.head(&location).await?.as_ref().map(stat_of).transpose(),
            (None, Err(_)) => Ok(None),
        }
    }

    async fn read(&self, path: &str, range: Option<Range<u64>>, etag: Option<&str>) -> Outcome<(Stat, ByteStream)> {
        if let Some(s3) = &self.s3 {
            return s3.read(self.key(path), range, etag).await;
        }
        let location = self.location(path).map_err(|_| Fault::Missing)?;
        let options = GetOptions { if_match: etag.map(quoted), range: range.map(Into::into), ..GetOptions::default() };
        let object = match self.bucket.get_opts(&location, options).await.map_err(fault) {
            // Azure fails If-Match also for a blob that is not there.
            Err(Fault::Changed) if self.provider == Provider::Azure && self.head(&location).await?.is_none() => {
                Err(Fault::Missing)
            }
            object => object,
        }?;
        let stat = stat_of(&object.meta)?;
        // Not every compatible store honours If-Match.
        stat.select(None, etag)?;
        Ok((stat, object.into_stream().map_err(|error| fault(error).into()).boxed()))
    }

    async fn put(&self, target: Target<'_>, body: Bytes) -> Outcome<String> {
        if body.len() as u64 > parts::PART_BYTES {
            let mut writer = self.writer(target, body.len() as u64).await?;
            writer.write(body).await?;
            return writer.finish().await;
        }
        let (location, mode) = self.prepare(target).await?;
        let options = PutOptions { mode, attributes: self.attributes(target.metadata), ..PutOptions::default() };
        etag_of(self.bucket.put_opts(&location, body.into(), options).await)
    }

    async fn writer(&self, target: Target<'_>, size: u64) -> Outcome<Box<dyn Writer>> {
        match &self.s3 {
            Some(s3) if size > BUFFERED_BYTES && size <= limits::PUT_BYTES => {
                let (location, _) = self.prepare(target).await?;
                Ok(Box::new(s3_stream::Streaming::start(s3.clone(), location.as_ref(), target, size).await?))
            }
            _ => Ok(Box::new(parts::InParts::start(self.clone(), target, size).await?)),
        }
    }

    async fn compose(&self, target: Target<'_>, pieces: &[Piece], _moving: bool) -> Outcome<String> {
        self.access.require_write()?;
        match self.s3.as_ref().zip(s3_copy::plan(pieces)) {
            Some((s3, spans)) => s3_copy::copy(self, s3, target, pieces, &spans).await,
            None => super::compose_by_streaming(self, target, pieces).await,
        }
    }

    async fn delete(&self, path: &str) -> Outcome<()> {
        self.access.require_write()?;
        let deleted = match self.odd(path) {
            Some(s3) => s3.delete(&self.key(path)).await,
            None => async { self.bucket.delete(&self.location(path)?).await.map_err(fault) }.await,
        };
        found(deleted).map(drop)
    }

    fn list(&self, prefix: &str, after: Option<&str>) -> BoxStream<'static, Outcome<Listed>> {
        list::list(self.clone(), prefix, after)
    }

    async fn purge_versions(&self, path: &str, keep_current: bool) -> Outcome<Purge> {
        self.access.require_write()?;
        if let Some(s3) = &self.s3 {
            return s3.purge_versions(&self.key(path), keep_current).await;
        }
        if !keep_current {
            self.delete(path).await?;
        }
        Ok(Purge::Incomplete(
            "lakegate cannot see this store's old versions or soft-deleted objects; remove them with its own tools"
                .to_owned(),
        ))
    }

    async fn purge_old_versions(&self, prefix: &str) -> Outcome<Purge> {
        self.access.require_write()?;
        match &self.s3 {
            Some(s3) => s3.purge_old_versions(&self.key(prefix)).await,
            None => self.purge_versions(prefix, true).await,
        }
    }

    async fn restore(&self, path: &str, request: Bytes) -> Outcome<Restore> {
        match &self.s3 {
            Some(s3) => s3.restore(&self.key(path), request).await,
            // GCS reads every class at once. An archived Azure blob fails here, and needs Azure's own tools.
            None => self.read(path, None, None).await.map(|_| Restore::NotArchived),
        }
    }
}

/// The headers that every store takes and signs alike. The catalog keeps all of them in any case.
fn portable(metadata: &Metadata) -> impl Iterator<Item = (&str, &str)> {
    let is_text = |value: &str| !value.is_empty() && value.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    let headers = metadata.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let plain = headers.filter(move |(_, value)| is_text(value) && !value.contains("  ") && value.trim() == *value);
    let mut room = METADATA_BYTES;
    plain.filter(move |(name, value)| room.checked_sub(name.len() + value.len()).inspect(|left| room = *left).is_some())
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn quoted(etag: &str) -> String {
    format!("\"{etag}\"")
}

fn unquoted(etag: Option<&str>) -> Outcome<String> {
    etag.map(|etag| etag.trim_matches('"').to_owned()).ok_or_else(|| Fault::unavailable("the store sent no ETag"))
}

fn etag_of(written: object_store::Result<PutResult>) -> Outcome<String> {
    match written.map_err(fault) {
        Ok(written) => unquoted(written.e_tag.as_deref()),
        Err(Fault::Missing) => Err(Fault::unavailable("the bucket, or the upload in it, does not exist")),
        Err(fault) => Err(fault),
    }
}

fn stat_of(meta: &ObjectMeta) -> Outcome<Stat> {
    let modified = Time::from_second(meta.last_modified.timestamp()).map_err(Fault::unavailable)?;
    Ok(Stat { size: meta.size, etag: unquoted(meta.e_tag.as_deref())?, modified })
}

fn found<T>(outcome: Outcome<T>) -> Outcome<Option<T>> {
    match outcome {
        Err(Fault::Missing) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// The fault that an error document's code stands for, where the status alone would mislead.
fn fault_in(reply: &str) -> Option<Fault> {
    let code = reply.split_once("<Code>")?.1.split_once('<')?.0;
    match code {
        "InvalidObjectState" | "BlobArchived" => Some(Fault::Archived),
        "InvalidRange" => Some(Fault::Changed),
        "XMinioInvalidObjectName" | "XMinioObjectExistsAsDirectory" | "XMinioParentIsObject" | "KeyTooLongError" => {
            Some(Fault::Unholdable)
        }
        "NoSuchBucket" | "ContainerNotFound" => Some(Fault::unavailable("the bucket does not exist")),
        "ConditionalRequestConflict" => Some(Fault::unavailable("another write to the object was in progress")),
        _ => None,
    }
}

fn fault(error: object_store::Error) -> Fault {
    fault_in(&error.to_string()).unwrap_or_else(|| match error {
        object_store::Error::NotFound { .. } => Fault::Missing,
        object_store::Error::AlreadyExists { .. } => Fault::Exists,
        object_store::Error::Precondition { .. } => Fault::Changed,
        error => Fault::unavailable(error),
    })
}
