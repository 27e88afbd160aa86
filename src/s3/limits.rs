//! The limits of the S3 protocol alone. `docs/s3.md` lists them for users.

use std::time::Duration;

pub const PRESIGNED_SECONDS: u32 = 7 * 24 * 3600;
/// Room for 10,000 parts with checksums, or 1,000 keys in which every character is escaped.
pub const DOCUMENT_BYTES: usize = 8 << 20;
/// All the documents that are arriving at one time.
pub const ARRIVING_DOCUMENT_BYTES: usize = 64 << 20;
pub const DELETE_KEYS: usize = 1000;

/// The names, without `x-amz-meta-`, and the values of an object's user metadata.
pub const USER_METADATA_BYTES: usize = 2 << 10;
/// Every header that is stored with an object.
pub const STORED_HEADER_BYTES: usize = 8 << 10;

pub const OBJECT_TAGS: usize = 10;
pub const BUCKET_TAGS: usize = 50;
pub const TAG_KEY_CHARS: usize = 128;
pub const TAG_VALUE_CHARS: usize = 256;

/// A chunk's header or a trailer, in an `aws-chunked` body. A chunk's data streams, so it has no limit.
pub const CHUNK_LINE_BYTES: usize = 1024;
pub const TRAILER_LINES: usize = 8;

/// How long a copy or a completion stays silent. Clients give up after 30 seconds or more.
pub const SILENCE: Duration = Duration::from_secs(10);
