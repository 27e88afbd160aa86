//! A large body as one streamed PUT. The store cannot complete it early, because the last byte waits for `finish`.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream;
use http::Method;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::connect::SILENCE;
use super::s3::{Reply, S3, header};
use super::unquoted;
use crate::store::backing::{Fault, Mode, Outcome, Remaining, Target, Writer};

const QUEUED_CHUNKS: usize = 4;
/// The most that is queued as one chunk, so that `SILENCE` measures progress and not size.
const CHUNK_BYTES: usize = 1 << 20;
/// How long the store may take to make the object durable after its last byte.
const LAST_WAIT: Duration = Duration::from_secs(30);

pub struct Streaming {
    s3: Arc<S3>,
    key: String,
    mode: Mode,
    chunks: mpsc::Sender<Bytes>,
    /// Gone once the request has ended or a chunk was lost.
    request: Option<AbortOnDropHandle<reqwest::Result<Reply>>>,
    remaining: Remaining,
    last_byte: Bytes,
}

impl Streaming {
    pub async fn start(s3: Arc<S3>, key: &str, target: Target<'_>, size: u64) -> Outcome<Self> {
        let (chunks, queue) = mpsc::channel::<Bytes>(QUEUED_CHUNKS);
        // An abandoned body ends in an error, which makes the client drop the connection.
        let body = stream::try_unfold((queue, size), |(mut queue, left)| async move {
            if left == 0 {
                return Ok::<_, io::Error>(None);
            }
            let chunk = queue.recv().await.ok_or(io::ErrorKind::UnexpectedEof)?;
            let left = left - chunk.len() as u64;
            Ok(Some((chunk, (queue, left))))
        });
        let request = s3.sign(&s3.creating(Method::PUT, key, target.metadata).only_if(target.mode)).await?;
        let request = request.header("content-length", size).body(reqwest::Body::wrap_stream(body));
        let request = Some(AbortOnDropHandle::new(tokio::spawn(async { Reply::read(request.send().await?).await })));
        let (key, mode) = (key.to_owned(), target.mode.clone());
        Ok(Self { s3, key, mode, chunks, request, remaining: Remaining(size), last_byte: Bytes::new() })
    }

    async fn send(&mut self, chunk: Bytes) -> Outcome<()> {
        let mut request = self.request.take().ok_or_else(|| Fault::unavailable("an earlier write failed"))?;
        let ended = tokio::select! {
            biased;
            ended = &mut request => ended,
            sent = timeout(SILENCE, self.chunks.send(chunk)) => {
                if sent.map_err(Fault::unavailable)?.is_ok() {
                    self.request = Some(request);
                    return Ok(());
                }
                timeout(SILENCE, request).await.map_err(Fault::unavailable)?
            }
        };
        self.outcome(ended.map_err(Fault::unavailable)?).await?;
        Err(Fault::unavailable("the store answered before it had the whole body"))
    }

    async fn outcome(&self, reply: reqwest::Result<Reply>) -> Outcome<String> {
        match reply {
            Ok(reply) => unquoted(header(&reply.written(&self.mode)?.headers, "etag")),
            // A store that refuses early may close the connection before its answer is read.
            Err(_) if self.mode == Mode::Create && self.s3.stat(&self.key).await.is_ok() => Err(Fault::Exists),
            Err(error) => Err(Fault::unavailable(error)),
        }
    }
}

#[async_trait]
impl Writer for Streaming {
    async fn write(&mut self, mut bytes: Bytes) -> Outcome<()> {
        self.remaining.take(&bytes)?;
        if self.remaining.0 == 0 && !bytes.is_empty() {
            self.last_byte = bytes.split_off(bytes.len() - 1);
        }
        while !bytes.is_empty() {
            self.send(bytes.split_to(bytes.len().min(CHUNK_BYTES))).await?;
        }
        Ok(())
    }

    async fn finish(mut self: Box<Self>) -> Outcome<String> {
        self.remaining.require_none()?;
        self.send(self.last_byte.clone()).await?;
        let request = self.request.take().ok_or_else(|| Fault::unavailable("an earlier write failed"))?;
        let reply = timeout(LAST_WAIT, request).await.map_err(Fault::unavailable)?.map_err(Fault::unavailable)?;
        self.outcome(reply).await
    }
}
