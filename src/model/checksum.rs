//! The checksums that S3 clients send and ask for.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use crc_fast::CrcAlgorithm;
use serde::{Deserialize, Serialize};
use sha1::Digest as _;

use super::Hash;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Algorithm {
    Crc32,
    Crc32c,
    Crc64nvme,
    Sha1,
    Sha256,
}

impl Algorithm {
    pub const ALL: [Self; 5] = [Self::Crc32, Self::Crc32c, Self::Crc64nvme, Self::Sha1, Self::Sha256];
    /// What AWS computes for an upload that names none.
    pub const DEFAULT: Self = Self::Crc64nvme;

    pub fn name(self) -> &'static str {
        match self {
            Self::Crc32 => "CRC32",
            Self::Crc32c => "CRC32C",
            Self::Crc64nvme => "CRC64NVME",
            Self::Sha1 => "SHA1",
            Self::Sha256 => "SHA256",
        }
    }

    /// The length of a checksum in bytes.
    pub fn width(self) -> usize {
        match self {
            Self::Crc32 | Self::Crc32c => 4,
            Self::Crc64nvme => 8,
            Self::Sha1 => 20,
            Self::Sha256 => 32,
        }
    }

    fn crc(self) -> Option<CrcAlgorithm> {
        match self {
            Self::Crc32 => Some(CrcAlgorithm::Crc32IsoHdlc),
            Self::Crc32c => Some(CrcAlgorithm::Crc32Iscsi),
            Self::Crc64nvme => Some(CrcAlgorithm::Crc64Nvme),
            Self::Sha1 | Self::Sha256 => None,
        }
    }

    fn encode_crc(self, crc: u64) -> Checksum {
        Checksum { algorithm: self, value: BASE64.encode(&crc.to_be_bytes()[8 - self.width()..]) }
    }
}

/// A checksum as S3 writes it: base64, followed by `-N` when it is a checksum of N parts' checksums.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checksum {
    pub algorithm: Algorithm,
    pub value: String,
}

impl Checksum {
    pub fn is_composite(&self) -> bool {
        self.value.contains('-')
    }

    /// The checksum of the parts' checksums.
    pub fn composite(algorithm: Algorithm, parts: &[&Checksum]) -> Option<Self> {
        let mut joined = Vec::new();
        for part in parts {
            BASE64.decode_vec(&part.value, &mut joined).ok()?;
        }
        let mut summer = Checksummer::new(algorithm);
        summer.update(&joined);
        let value = format!("{}-{}", summer.finish(Hash::of(&joined)).value, parts.len());
        Some(Self { algorithm, value })
    }

    /// The checksum of the joined parts, from each part's checksum and size. Only CRCs can be joined.
    pub fn full_object(algorithm: Algorithm, parts: &[(&Checksum, u64)]) -> Option<Self> {
        let kind = algorithm.crc()?;
        let mut whole = None;
        for (part, size) in parts {
            let crc = BASE64.decode(&part.value).ok()?.iter().fold(0, |crc, byte| crc << 8 | u64::from(*byte));
            whole = Some(whole.map_or(crc, |before| crc_fast::checksum_combine(kind, before, crc, *size)));
        }
        Some(algorithm.encode_crc(whole?))
    }
}

/// Computes one checksum beside the SHA-256 that every upload gets anyway.
pub enum Checksummer {
    Crc(Algorithm, Box<crc_fast::Digest>),
    Sha1(sha1::Sha1),
    Sha256,
}

impl Checksummer {
    pub fn new(algorithm: Algorithm) -> Self {
        match algorithm.crc() {
            Some(kind) => Self::Crc(algorithm, Box::new(crc_fast::Digest::new(kind))),
            None if algorithm == Algorithm::Sha1 => Self::Sha1(sha1::Sha1::new()),
            None => Self::Sha256,
        }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Crc(_, crc) => crc.update(bytes),
            Self::Sha1(sha1) => sha1.update(bytes),
            Self::Sha256 => {}
        }
    }

    /// `sha256` is the hash of the same bytes.
    pub fn finish(self, sha256: Hash) -> Checksum {
        match self {
            Self::Crc(algorithm, crc) => algorithm.encode_crc(crc.finalize()),
            Self::Sha1(sha1) => Checksum { algorithm: Algorithm::Sha1, value: BASE64.encode(sha1.finalize()) },
            Self::Sha256 => Checksum { algorithm: Algorithm::Sha256, value: BASE64.encode(sha256.0) },
        }
    }
}
