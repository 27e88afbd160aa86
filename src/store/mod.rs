//! The catalog, the ledger and the bytes.

pub mod backing;
pub mod kv;
