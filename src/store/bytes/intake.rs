//! Takes in a body: counts it, hashes each byte once for each algorithm, and holds it to what was promised.

use std::sync::LazyLock;
use std::thread::available_parallelism;

use bytes::{Bytes, BytesMut};
use futures::TryStreamExt;
use sha2::{Digest as _, Sha256};
use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, spawn_blocking};

use super::Opening;
use crate::model::{Checksum, Checksummer, Code, Hash, Payload, Result, limits};

/// A body of up to this size is handed on as one block, and written with one call.
/// Unit tests get tiny blocks, so that they reach the streaming path with little data.
pub(super) const BLOCK_BYTES: usize = if cfg!(test) { 64 } else { 512 << 10 };
/// Below this, hashing costs less than handing it to another thread.
pub(super) const INLINE_BYTES: usize = 32 << 10;
/// What MD5 and SHA-256 each take in one step.
const ROUND_BYTES: usize = 64;

/// Further threads would hash no faster, and each has a stack.
static CORES: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(2 * available_parallelism().map_or(1, usize::from)));

#[derive(Clone, Debug)]
pub struct Hashes {
    pub size: u64,
    /// In hex.
    pub md5: String,
    pub sha256: Hash,
    pub checksum: Option<Checksum>,
    pub opening: Opening,
}

struct Hashers {
    md5: fast_md5::Md5,
    sha256: Sha256,
    checksum: Option<Checksummer>,
    hashed: usize,
}

impl Hashers {
    /// Each hash waits on its own last step and leaves most of the processor idle, so they take turns.
    fn update(mut self: Box<Self>, bytes: &[u8]) -> Box<Self> {
        let (odd, even) = bytes.split_at((self.hashed.wrapping_neg() % ROUND_BYTES).min(bytes.len()));
        for round in [odd].into_iter().chain(even.chunks(ROUND_BYTES)) {
            self.md5.update(round);
            self.sha256.update(round);
        }
        self.checksum.iter_mut().for_each(|checksum| checksum.update(bytes));
        self.hashed = self.hashed.wrapping_add(bytes.len());
        self
    }
}

/// The hashers work on one block in the background while the next arrives.
enum Lane {
    Idle(Box<Hashers>),
    Busy(JoinHandle<Box<Hashers>>),
}

impl Lane {
    async fn hashers(self) -> Result<Box<Hashers>> {
        match self {
            Self::Idle(hashers) => Ok(hashers),
            Self::Busy(job) => Ok(job.await?),
        }
    }

    async fn feed(self, block: Bytes) -> Result<Self> {
        let hashers = self.hashers().await?;
        Ok(match block.len() {
            0..=INLINE_BYTES => Self::Idle(hashers.update(&block)),
            _ => {
                let core = CORES.acquire().await;
                Self::Busy(spawn_blocking(move || {
                    let _core = core;
                    hashers.update(&block)
                }))
            }
        })
    }
}

pub struct Intake {
    payload: Payload,
    seen: u64,
    opening: Opening,
    ended: bool,
    /// None after a failure.
    lane: Option<Lane>,
}

impl Intake {
    pub fn new(payload: Payload) -> Result<Self> {
        limits::check_put_size(payload.size)?;
        let checksum = payload.algorithm.map(Checksummer::new);
        let lane =
            Lane::Idle(Box::new(Hashers { md5: fast_md5::Md5::new(), sha256: Sha256::new(), checksum, hashed: 0 }));
        Ok(Self { payload, seen: 0, opening: Opening::default(), ended: false, lane: Some(lane) })
    }

    pub fn size(&self) -> u64 {
        self.payload.size
    }

    /// The next block. The last one comes only after the body has ended cleanly.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        let (mut chunks, mut size) = (Vec::new(), 0);
        // A streamed body's chunks mostly reach this size alone, and are then not copied.
        let enough = if self.payload.size > BLOCK_BYTES as u64 { BLOCK_BYTES / 4 } else { BLOCK_BYTES };
        while !self.ended && (size < enough || self.seen == self.payload.size) {
            match self.payload.body.try_next().await? {
                Some(chunk) => {
                    let unfilled = self.opening.iter_mut().skip(self.seen.try_into().unwrap_or(usize::MAX));
                    unfilled.zip(&chunk).for_each(|(kept, byte)| *kept = *byte);
                    size += chunk.len();
                    self.seen += chunk.len() as u64;
                    chunks.push(chunk);
                }
                None => self.ended = true,
            }
            if self.seen > self.payload.size || self.ended && self.seen < self.payload.size {
                let (declared, how) = (self.payload.size, if self.ended { "fewer" } else { "more" });
                return Err(
                    Code::IncompleteBody.because(format!("the body has {how} than the {declared} bytes declared"))
                );
            }
        }
        let block = match chunks.as_slice() {
            _ if size == 0 => return Ok(None),
            [only] => only.clone(),
            several => several
                .iter()
                .fold(BytesMut::with_capacity(size), |mut block, chunk| {
                    block.extend_from_slice(chunk);
                    block
                })
                .freeze(),
        };
        if let Some(lane) = self.lane.take() {
            self.lane = Some(lane.feed(block.clone()).await?);
        }
        Ok(Some(block))
    }

    /// Reads whatever is left, and checks the whole against the client's digests.
    pub async fn finish(mut self) -> Result<Hashes> {
        while self.next().await?.is_some() {}
        let lane = self.lane.ok_or_else(|| Code::InternalError.because("hashing failed"))?;
        let Hashers { md5, sha256, checksum, .. } = *lane.hashers().await?;
        let (md5, sha256) = (md5.finalize(), Hash::from(sha256));
        let checksum = checksum.map(|checksum| checksum.finish(sha256));
        let mismatch =
            |name: &str| Code::BadDigest.because(format!("the body does not match its {name}; send it again"));
        if self.payload.sha256.is_some_and(|promised| promised != sha256) {
            return Err(Code::XAmzContentSHA256Mismatch.because("the body does not match its x-amz-content-sha256"));
        }
        if self.payload.md5.is_some_and(|promised| promised != md5) {
            return Err(mismatch("Content-MD5"));
        }
        if let (Some(promised), Some(actual)) = ((self.payload.promised)()?, &checksum)
            && promised != actual.value
        {
            return Err(mismatch(&format!("{} checksum", actual.algorithm.name())));
        }
        Ok(Hashes { size: self.seen, md5: hex::encode(md5), sha256, checksum, opening: self.opening })
    }
}
