//! What a grant can allow or deny.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Code, Error};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    List,
    Read,
    Write,
    Delete,
    Backfill,
    Describe,
    Maintain,
    Audit,
    Erase,
    Admin,
}

impl Action {
    pub const ALL: [Self; 10] = [
        Self::List,
        Self::Read,
        Self::Write,
        Self::Delete,
        Self::Backfill,
        Self::Describe,
        Self::Maintain,
        Self::Audit,
        Self::Erase,
        Self::Admin,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::List => "list",
            Self::Read => "read",
            Self::Write => "write",
            Self::Delete => "delete",
            Self::Backfill => "backfill",
            Self::Describe => "describe",
            Self::Maintain => "maintain",
            Self::Audit => "audit",
            Self::Erase => "erase",
            Self::Admin => "admin",
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Action {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::ALL.into_iter().find(|action| action.name().eq_ignore_ascii_case(text)).ok_or_else(|| {
            let all = Self::ALL.map(Self::name).join(", ");
            Code::InvalidArgument.because(format!("{text:?} is not an action; use one of {all}"))
        })
    }
}
