//! The core use cases: who is asking, objects, uploads, transactions, history and administration. Each asks the rules
//! before it acts, and a write asks them again inside the `Tx` that publishes it. Features are built on these.

pub mod admin;
mod ahead;
mod background;
mod bucket;
pub mod cleanup;
pub mod history;
mod identity;
mod jobs;
mod keep;
mod lifecycle;
pub mod merged;
mod nearest;
mod object;
pub mod oidc;
mod pass;
mod preparation;
mod records;
mod secrets;
mod sign_in;
mod site;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
pub mod trail;
pub mod transaction;
pub mod typed;
mod upload;

use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::background::Background;
pub use self::background::Pace;
pub use self::bucket::BucketInfo;
pub use self::identity::{Caller, OwnCaller, Presented};
pub use self::nearest::nothing_under;
pub use self::object::{Description, Found, ListQuery, Listing, Recording};
pub use self::pass::{PASS_LIFETIME, Pass, Vended};
pub use self::records::{Committed, DiffLine, State, Transaction};
pub use self::sign_in::{Authorization, Credentials, ProviderInfo};
pub use self::site::{SNAPSHOT_MARK, version_named};
pub use self::trail::Visit;
pub use self::upload::{ChosenPart, Completion, UPLOADS, Upload, UploadChecksum, UploadQuery};
use crate::model::{Code, Error};
use crate::store::Store;
pub use crate::store::backing::Restore;

#[derive(Clone)]
pub struct Settings {
    /// The main bucket's name.
    pub bucket: String,
    pub master_key: [u8; 32],
    /// The master key that is being rotated out. Secrets made from it still work while it is given.
    pub previous_master_key: Option<[u8; 32]>,
    pub root_access_key: String,
    pub root_secret_key: String,
    /// The text of the file given with `--rules`.
    pub rules: Option<String>,
    /// The KMS keys that a write to an immutable zone may name, besides the store's own.
    pub kms_keys: Vec<String>,
}

#[derive(Clone)]
pub struct Gate(Arc<Shared>);

pub struct Shared {
    pub store: Store,
    settings: Settings,
    background: Background,
    refused: trail::RefusalQueue,
    access: trail::AccessLog,
    sign_ins: trail::SignIns,
    issuers: oidc::Issuers,
    tokens: secrets::OpenedTokens,
    trim_turns: merged::Turns,
    habits: ahead::Habits,
    vacancies: object::Vacancies,
    states: parking_lot::Mutex<http::Extensions>,
}

impl Deref for Gate {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

/// Part of a long list. Pass `next` back as `after` until there is none; a page before the end may be empty.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<String>,
}

pub fn bad_cursor() -> Error {
    Code::InvalidArgument.because("`after` must be the `next` of an earlier page of the same list")
}

impl Gate {
    pub fn bucket(&self) -> &str {
        &self.settings.bucket
    }

    /// What a feature keeps in this process's memory: one value of each type.
    pub fn state<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        self.states.lock().get_or_insert_default::<Arc<T>>().clone()
    }
}
