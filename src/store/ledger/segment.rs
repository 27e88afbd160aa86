//! A ledger segment in the bucket: entries, one a line, then a seal. The seal makes a cut or an edited end show,
//! and its signature shows who wrote the segment.

use bytes::Bytes;
use ed25519_dalek::SigningKey;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::{FORMAT, Line, signing};
use crate::model::{Code, Error, Hash, Id, Result, Version};
use crate::store::backing::{Backing, Fault};
use crate::store::catalog::Head;

pub const FOLDER: &str = "_lakegate/ledger/";

/// What starts the seal's last field. The signature covers every byte of the file before this.
const SIGNATURE: &str = r#","signature":""#;
const AFTER_SIGNATURE: &str = "\"}\n";
/// More than any seal takes.
const SEAL_BYTES: usize = 1024;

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
    /// The key that signed it, in hex.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub public_key: Option<String>,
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
    /// The hash of what was signed, and the signature.
    signature: Option<(Hash, String)>,
}

impl Segment {
    /// `key` is the one that the seal names.
    pub fn spell(lines: Vec<Line>, seal: &Seal, key: Option<&SigningKey>) -> Result<Bytes> {
        let mut bytes = SEAL_BYTES + lines.len();
        lines.iter().for_each(|line| line.spell(|piece| bytes += piece.len()));
        let mut text = String::with_capacity(bytes);
        for line in lines {
            line.spell(|piece| text.push_str(piece));
            text.push('\n');
        }
        text += &serde_json::to_string(seal).map_err(|cause| broken("cannot be sealed").caused_by(cause))?;
        match key {
            Some(key) => {
                text.pop();
                let signature = signing::sign(key, &signed_text(Hash::of(text.as_bytes())));
                text.extend([SIGNATURE, &signature, AFTER_SIGNATURE]);
            }
            None => text.push('\n'),
        }
        Ok(text.into())
    }

    /// The segment with this number, or how the sentence "the segment ..." goes on.
    pub async fn fetch(backing: &dyn Backing, number: u64) -> Result<Result<Self, String>> {
        let Some(bytes) = fetch(backing, &path(number)).await? else { return Ok(Err("is missing".to_owned())) };
        Ok(Self::parse(&bytes).map_err(|how| how.message))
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
        let signed = text.strip_suffix(AFTER_SIGNATURE).and_then(|text| text.rsplit_once(SIGNATURE));
        let signature = signed.map(|(signed, signature)| (Hash::of(signed.as_bytes()), signature.to_owned()));
        Ok(Self { lines: lines.collect::<Result<_>>()?, seal, hash: Hash::of(bytes), signature })
    }

    /// Checks that `key`, the one in force, signed this segment, and leaves in it the key for the next. Before any
    /// is in force, a segment that announces or names a key must be signed by that.
    pub fn check_signature(&self, key: &mut Option<String>) -> Result<()> {
        let mut announced = Vec::new();
        for line in &self.lines {
            for announcement in line.announcements() {
                announced.extend(line.header().ok().map(|header| announcement.at(header.version)));
            }
        }
        let own = || announced.first().map(|it| &it.public_key).or(self.seal.public_key.as_ref()).cloned();
        let Some(required) = key.clone().or_else(own) else { return Ok(()) };
        let mut outcome = match &self.signature {
            None => Err(broken("is not signed, so no gateway of this lake wrote it")),
            Some((hash, signature)) if signing::verifies(&required, &signed_text(*hash), signature) => Ok(()),
            Some(_) => Err(broken("was edited or forged: it is not signed by the lake's key")),
        };
        let current = key.insert(required);
        for next in announced {
            if next.public_key == *current || next.is_endorsed_by(current) {
                *current = next.public_key;
            } else {
                outcome = outcome.and(Err(broken("announces a key that the lake's key has not endorsed")));
            }
        }
        outcome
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

fn signed_text(hash: Hash) -> String {
    format!("lakegate segment {hash}\n")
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
