//! Names of versions, buckets and anything identified at random.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Code, Error, Time};

/// The position of a commit in the lake's single order. The first commit is version 1.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, utoipa::ToSchema,
)]
pub struct Version(pub u64);

impl Version {
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

/// The main bucket is 0; a further bucket has the version that created it, so an id is never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BucketId(pub u64);

impl BucketId {
    pub const MAIN: Self = Self(0);

    pub fn is_main(&self) -> bool {
        *self == Self::MAIN
    }
}

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system supplies random bytes");
    bytes
}

/// 48 bits of time and 80 random bits, written as 32 hex digits. Ids sort by age, which keeps new rows together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, utoipa::ToSchema)]
#[schema(value_type = String)]
pub struct Id(pub [u8; 16]);

impl Id {
    pub fn new(now: Time) -> Self {
        let mut bytes = [0; 16];
        bytes[..6].copy_from_slice(&now.as_millisecond().to_be_bytes()[2..]);
        bytes[6..].copy_from_slice(&random::<10>());
        Self(bytes)
    }

    /// When it was made.
    pub fn time(self) -> Time {
        Time::from_millisecond((u128::from_be_bytes(self.0) >> 80) as i64).unwrap_or(Time::MAX)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl FromStr for Id {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let fault = || Code::NotFound.because(format!("{text:?} is not an id: an id has 32 hex digits"));
        from_hex(text).map(Self).ok_or_else(fault)
    }
}

/// A listing reads an id and a hash for each key, so this is the vectorised decoder.
pub(super) fn from_hex<const N: usize>(text: &str) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    (text.len() == 2 * N && faster_hex::hex_decode(text.as_bytes(), &mut bytes).is_ok()).then_some(bytes)
}

/// Gives a type with `Display` and `FromStr` that same text as its JSON and debug form.
macro_rules! as_text {
    ($type:ty) => {
        impl std::fmt::Debug for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self, f)
            }
        }

        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
                let text = <String as serde::Deserialize>::deserialize(deserializer)?;
                text.parse().map_err(|error: $crate::model::Error| serde::de::Error::custom(error.message))
            }
        }
    };
}
pub(super) use as_text;

as_text!(Id);
