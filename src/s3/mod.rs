//! The S3 protocol: this layer parses, bounds and translates, and the gate decides.
//!
//! s3s verifies signatures and reads and writes XML. Routing, headers and bodies are handled here, because its router
//! takes an unknown sub-resource for a plain PUT or DELETE, it refuses headers that AWS ignores, and it holds each
//! chunk of a body in memory. No operation runs before `guard` has passed the request and its signature has held.

mod auth;
mod body;
mod bucket;
mod call;
mod checksum;
mod chunked;
mod conditions;
mod copy;
mod delete;
mod error;
#[cfg(test)]
mod fuzz;
mod guard;
mod head;
mod limits;
mod list;
mod metadata;
mod multipart;
mod payload;
mod read;
mod reply;
mod route;
mod service;
mod tagging;
mod write;
mod xml;

pub use service::{Operation, Service};
