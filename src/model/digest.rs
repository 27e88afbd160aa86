//! SHA-256 values, as the ledger records them.

use std::fmt;
use std::str::FromStr;

use sha2::{Digest as _, Sha256};

use super::id::as_text;
use super::{Code, Error};

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, utoipa::ToSchema)]
#[schema(value_type = String)]
pub struct Hash(pub [u8; 32]);

impl Hash {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }
}

impl From<Sha256> for Hash {
    fn from(hasher: Sha256) -> Self {
        Self(hasher.finalize().into())
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = [0; 64];
        hex::encode_to_slice(self.0, &mut text).map_err(|_| fmt::Error)?;
        f.write_str(str::from_utf8(&text).map_err(|_| fmt::Error)?)
    }
}

impl FromStr for Hash {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let fault = || Code::InvalidArgument.because(format!("{text:?} is not a SHA-256: it needs 64 hex digits"));
        super::id::from_hex(text).map(Self).ok_or_else(fault)
    }
}

as_text!(Hash);

/// What identifies a file's bytes: their SHA-256 or, for several parts, the SHA-256 of the parts' hashes, written
/// `HEX-N`. Parts arrive in any order and on any gateway, so no hash of the whole can be taken on the way in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Digest {
    hash: Hash,
    pieces: u32,
}

impl Digest {
    pub fn whole(hash: Hash) -> Self {
        Self { hash, pieces: 1 }
    }

    pub fn of_parts(hashes: &[Hash]) -> Self {
        match hashes {
            [only] => Self::whole(*only),
            _ => {
                let joined: Vec<u8> = hashes.iter().flat_map(|hash| hash.0).collect();
                Self { hash: Hash::of(&joined), pieces: hashes.len() as u32 }
            }
        }
    }

    pub fn is_whole(&self) -> bool {
        self.pieces == 1
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_whole() { self.hash.fmt(f) } else { write!(f, "{}-{}", self.hash, self.pieces) }
    }
}

impl FromStr for Digest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (hash, pieces) = text.split_once('-').unwrap_or((text, "1"));
        let pieces =
            pieces.parse().map_err(|_| Code::InvalidArgument.because(format!("{text:?} has no valid part count")))?;
        Ok(Self { hash: hash.parse()?, pieces })
    }
}

as_text!(Digest);
