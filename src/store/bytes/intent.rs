//! Intents: the record, made before any byte is sent, of what to clean up if the writer never comes back.

use serde::{Deserialize, Serialize};

use crate::model::{Address, Code, Error, Id, Result};
use crate::store::catalog::Table;
use crate::store::{Store, Tx};

/// By id, until fulfilled or revoked.
pub(super) const INTENTS: Table<Intent> = Table::new("intent");

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Intent {
    pub id: Id,
    pub node: Id,
    pub aim: Aim,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Aim {
    Blob(String),
    Own(Address),
}

/// Keeps an intent from the sweeper for as long as it lives.
pub(super) struct Writing {
    pub id: Id,
    store: Store,
}

impl Store {
    pub(super) fn start_writing(&self) -> Writing {
        let id = self.new_id();
        self.writing.lock().insert(id);
        Writing { id, store: self.clone() }
    }
}

impl Writing {
    pub fn declare(&self, tx: &mut Tx, aim: Aim) -> Result<()> {
        self.store.require_writable(tx.head())?;
        INTENTS.of(self.id).put(tx, &Intent { id: self.id, node: self.store.node, aim })
    }

    pub async fn require_unrevoked(&self, tx: &Tx) -> Result<()> {
        if INTENTS.of(self.id).exists(tx).await? {
            return Ok(());
        }
        Err(given_up())
    }

    /// From here on, the caller's own rows answer for the bytes.
    pub async fn fulfil(&self, tx: &mut Tx) -> Result<()> {
        self.require_unrevoked(tx).await?;
        INTENTS.of(self.id).set(tx, None)
    }
}

pub(super) fn given_up() -> Error {
    Code::ServiceUnavailable.because("this gateway stalled, and the upload was given up; send it again")
}

impl Drop for Writing {
    fn drop(&mut self) {
        self.store.writing.lock().remove(&self.id);
    }
}
