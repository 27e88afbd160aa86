//! Keeps a value of any size within one catalog row: compressed when it is large, with less detail if it must be.

use std::marker::PhantomData;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::dataset::{Reading, Schema, Tally};
use crate::model::{Code, Error, Result, limits};

const PLAIN_BYTES: usize = 16 << 10;
/// Leaves room for the row's other fields, however their text is escaped.
const ZIPPED_BYTES: usize = limits::VALUE_BYTES - 8 * limits::KEY_BYTES;
/// What a row may grow to when it is opened.
const OPENED_BYTES: usize = 2 << 20;

pub trait Shed: Clone + Serialize + DeserializeOwned {
    fn shed(&mut self);
}

impl Shed for Reading {
    fn shed(&mut self) {
        Reading::shed(self);
    }
}

impl Shed for Tally {
    fn shed(&mut self) {
        Tally::shed(self);
    }
}

impl Shed for Schema {
    fn shed(&mut self) {
        self.0.truncate(self.0.len() / 2);
    }
}

/// It is parsed only when opened.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent, bound = "")]
pub struct Packed<T>(Form, #[serde(skip)] PhantomData<fn() -> T>);

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Form {
    Json(Box<RawValue>),
    /// JSON, under zstd, in base64.
    Zstd(String),
}

impl<T: Shed> Packed<T> {
    pub fn new(value: &T) -> Result<Self> {
        let mut value = std::borrow::Cow::Borrowed(value);
        loop {
            let json = to_raw_value(&*value).map_err(damaged)?;
            if json.get().len() <= PLAIN_BYTES {
                return Ok(Self(Form::Json(json), PhantomData));
            }
            if json.get().len() <= OPENED_BYTES {
                let zipped = BASE64_STANDARD.encode(zstd::bulk::compress(json.get().as_bytes(), 3).map_err(damaged)?);
                if zipped.len() <= ZIPPED_BYTES {
                    return Ok(Self(Form::Zstd(zipped), PhantomData));
                }
            }
            value.to_mut().shed();
        }
    }

    pub fn open(&self) -> Result<T> {
        match &self.0 {
            Form::Json(json) => serde_json::from_str(json.get()).map_err(damaged),
            Form::Zstd(text) => {
                let json = zstd::decode_all(&BASE64_STANDARD.decode(text).map_err(damaged)?[..]).map_err(damaged)?;
                serde_json::from_slice(&json).map_err(damaged)
            }
        }
    }
}

fn damaged(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Code::InternalError.because("a dataset's record is damaged; rebuild the catalog from the bucket").caused_by(cause)
}
