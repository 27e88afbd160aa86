//! Keys and prefixes as people type them. One that was misread would match nothing, and an empty answer looks like
//! evidence.

use super::LogQuery;
use crate::gate::Gate;
use crate::model::{Code, ObjectKey, Result};
use crate::rules::Resource;

/// For a command that acts on the main bucket, where a guess could touch the wrong files.
pub fn check_prefix(prefix: &str) -> Result<()> {
    if prefix.contains("://") || prefix.starts_with('/') || prefix.ends_with('*') || prefix.contains("*/") {
        let url = prefix.replacen("s3a://", "s3://", 1);
        let key = Resource::parse(&url).key.trim_start_matches('/');
        let meant = key.split('*').next().unwrap_or_default();
        return Err(Code::InvalidArgument
            .because(format!("{prefix:?} is not the start of a key in the main bucket; write it like {meant}")));
    }
    if prefix.is_empty() { Ok(()) } else { ObjectKey::new(prefix).map(drop) }
}

impl Gate {
    /// The text as `Resource::parse` takes it: a URL in the main bucket becomes a bare key.
    pub(in crate::gate) fn typed_key(&self, text: &str) -> String {
        let text = text.strip_prefix("s3a://").map_or_else(|| text.to_owned(), |rest| format!("s3://{rest}"));
        match Resource::parse(&text) {
            Resource { bucket: Some(bucket), key } if bucket == self.bucket() => key.to_owned(),
            _ => text,
        }
    }

    /// Like `typed_key`, and a final `*` means what a prefix means anyway.
    pub(in crate::gate) fn typed_prefix(&self, text: &str) -> Result<String> {
        let fault = if text.starts_with('/') {
            format!("keys have no leading slash; write it like {}", text.trim_start_matches('/'))
        } else if let Some((before, _)) = text.split_once("*/") {
            format!("a * can stand only at its end; name one folder, or widen it to {before:?}")
        } else {
            return Ok(self.typed_key(text.trim_end_matches('*')));
        };
        Err(Code::InvalidArgument.because(format!("{text:?} is not the start of a key: {fault}")))
    }

    pub(super) fn typed_query(&self, query: &LogQuery) -> Result<LogQuery> {
        let prefix = query.prefix.as_deref().map(|prefix| self.typed_prefix(prefix)).transpose()?;
        Ok(LogQuery { prefix, ..query.clone() })
    }
}
