//! A ledger segment in the bucket: entries, one a line, then a seal. The seal makes a cut or an edited end show.

use bytes::Bytes;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::{FORMAT, Line};
use crate::model::{Code, Error, Hash, Id, Result, Version};
use crate::store::backing::{Backing, Fault};
use crate::store::catalog::Head;

pub const FOLDER: &str = "_lakegate/ledger/";

pub fn path(number: u64) -> String {
    format!("{FOLDER}{number:020}.jsonl")
}

pub fn number(path: &str) -> Option<u64> {
    let number = path.strip_prefix(FOLDER)?.strip_suffix(".jsonl")?.parse().ok()?;
    (self::path(number) == path).then_some(number)
}

/// A segment's last line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seal {
    pub format: u32,
    pub segment: u64,
    /// The catalog that wrote it.
    pub catalog: Id,
    /// The ledger's last version so far, and that entry's hash.
    pub version: Version,
    pub head: Hash,
    /// The SHA-256 of the segment before; zeros in the first.
    pub prev_segment: Hash,
}

/// How far a chain has been followed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Link {
    pub segment: u64,
    pub segment_hash: Hash,
    pub version: Version,
    pub hash: Hash,
}

impl From<&Head> for Link {
    /// Only meaningful when every entry is shipped.
    fn from(head: &Head) -> Self {
        Self { segment: head.segment, segment_hash: head.segment_hash, version: head.version, hash: head.hash }
    }
}

pub struct Segment {
    pub lines: Vec<Line>,
    pub seal: Seal,
    /// Of the whole file.
    pub hash: Hash,
}

impl Segment {
    pub fn spell(lines: &[Line], seal: &Seal) -> Result<Bytes> {
        let mut text = String::new();
        for line in lines {
            line.spell(|piece| text.push_str(piece));
            text.push('\n');
        }
        text += &serde_json::to_string(seal).map_err(|cause| broken("cannot be sealed").caused_by(cause))?;
        text.push('\n');
        Ok(text.into())
    }

    /// An error's message continues the sentence "the segment ...".
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let text = str::from_utf8(bytes).map_err(|_| broken("is not text"))?;
        let mut texts = text.strip_suffix('\n').ok_or_else(|| broken("is cut short"))?.split('\n');
        let seal = texts.next_back().unwrap_or_default();
        if let Some(Versioned { format }) = serde_json::from_str(seal).ok().filter(|it: &Versioned| it.format > FORMAT)
        {
            return Err(broken(format!(
                "has format {format}, and this lakegate reads up to {FORMAT}; upgrade lakegate"
            )));
        }
        let seal = serde_json::from_str(seal).map_err(|_| broken("is cut short, or its seal was edited"))?;
        let lines = (1..)
            .zip(texts)
            .map(|(at, text)| Line::parse(text).map_err(|_| broken(format!("has a damaged line {at}"))));
        Ok(Self { lines: lines.collect::<Result<_>>()?, seal, hash: Hash::of(bytes) })
    }

    /// Checks that this is the segment after `link`, unedited.
    pub fn follows(&self, mut link: Link) -> Result<()> {
        for (at, line) in (1..).zip(&self.lines) {
            let header = line.header().map_err(|_| broken(format!("has a damaged line {at}")))?;
            if header.version != link.version.next() || header.prev != link.hash {
                return Err(broken(format!("has at line {at} an entry that does not follow {}", link.version)));
            }
            (link.version, link.hash) = (header.version, line.hash());
        }
        if (self.seal.version, self.seal.head) != (link.version, link.hash) {
            return Err(broken("has a seal that does not match its entries"));
        }
        if (self.seal.segment, self.seal.prev_segment) != (link.segment + 1, link.segment_hash) {
            return Err(broken("does not follow the segment before it"));
        }
        Ok(())
    }

    /// Where this segment says that the chain stands.
    pub fn end(&self) -> Link {
        Link { segment: self.seal.segment, segment_hash: self.hash, version: self.seal.version, hash: self.seal.head }
    }
}

fn broken(how: impl Into<String>) -> Error {
    Code::InternalError.because(how)
}

/// The bytes of one of the gateway's own small files, if it is there.
pub async fn fetch(backing: &dyn Backing, path: &str) -> Result<Option<Vec<u8>>> {
    match backing.read(path, None, None).await {
        Ok((_, body)) => Ok(Some(body.try_collect::<Vec<_>>().await?.concat())),
        Err(Fault::Missing) => Ok(None),
        Err(fault) => Err(fault.into()),
    }
}
