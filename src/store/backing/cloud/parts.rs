//! Writes a body of any size through `object_store`, holding at most two parts of it in memory.

use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use object_store::PutMultipartOptions;
use tokio_util::task::AbortOnDropHandle;

use super::{Cloud, etag_of, fault};
use crate::model::{Metadata, limits};
use crate::store::backing::{Backing, Fault, Mode, Outcome, Remaining, Target, Writer};

pub const PART_BYTES: u64 = 8 << 20;

pub struct InParts {
    cloud: Cloud,
    path: String,
    mode: Mode,
    metadata: Metadata,
    part_bytes: usize,
    buffer: BytesMut,
    remaining: Remaining,
    /// None for a body of one part, which is a plain PUT.
    upload: Option<Box<dyn object_store::MultipartUpload>>,
    sending: Option<AbortOnDropHandle<object_store::Result<()>>>,
    /// Set while a part may be missing.
    broken: bool,
}

impl InParts {
    pub async fn start(cloud: Cloud, target: Target<'_>, size: u64) -> Outcome<Self> {
        cloud.access.require_write()?;
        let location = cloud.location(target.path)?;
        let mut upload = None;
        if size > PART_BYTES {
            let options = PutMultipartOptions { attributes: cloud.attributes(target.metadata), ..Default::default() };
            upload = Some(cloud.bucket.put_multipart_opts(&location, options).await.map_err(fault)?);
        }
        Ok(Self {
            cloud,
            path: target.path.to_owned(),
            mode: target.mode.clone(),
            metadata: target.metadata.clone(),
            part_bytes: PART_BYTES.max(size.div_ceil(limits::PARTS.into())) as usize,
            buffer: BytesMut::new(),
            remaining: Remaining(size),
            upload,
            sending: None,
            broken: false,
        })
    }

    /// Waits for the part on its way, then starts on the buffer.
    async fn send(&mut self) -> Outcome<()> {
        if std::mem::replace(&mut self.broken, true) {
            return Err(Fault::unavailable("an earlier part failed"));
        }
        if let Some(sending) = self.sending.take() {
            sending.await.map_err(Fault::unavailable)?.map_err(Fault::unavailable)?;
        }
        if let (Some(upload), false) = (&mut self.upload, self.buffer.is_empty()) {
            let part = upload.put_part(std::mem::take(&mut self.buffer).freeze().into());
            self.sending = Some(AbortOnDropHandle::new(tokio::spawn(part)));
        }
        self.broken = false;
        Ok(())
    }
}

#[async_trait]
impl Writer for InParts {
    async fn write(&mut self, mut bytes: Bytes) -> Outcome<()> {
        self.remaining.take(&bytes)?;
        while !bytes.is_empty() {
            if self.buffer.len() == self.part_bytes {
                self.send().await?;
            }
            self.buffer.extend_from_slice(&bytes.split_to(bytes.len().min(self.part_bytes - self.buffer.len())));
        }
        Ok(())
    }

    async fn finish(mut self: Box<Self>) -> Outcome<String> {
        self.remaining.require_none()?;
        // The second call waits for the last part.
        self.send().await?;
        self.send().await?;
        let Some(upload) = &mut self.upload else {
            let body = self.buffer.split().freeze();
            return self.cloud.put(Target { path: &self.path, mode: &self.mode, metadata: &self.metadata }, body).await;
        };
        self.cloud.look_first(&self.cloud.location(&self.path)?, &self.mode).await?;
        let etag = etag_of(upload.complete().await)?;
        self.upload = None;
        Ok(etag)
    }
}

impl Drop for InParts {
    fn drop(&mut self) {
        if let (Some(mut upload), Ok(runtime)) = (self.upload.take(), tokio::runtime::Handle::try_current()) {
            // If this fails too, the bucket's lifecycle rule removes the parts.
            runtime.spawn(async move { upload.abort().await });
        }
    }
}
