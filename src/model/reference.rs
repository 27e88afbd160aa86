//! Ways to name a point in the lake's history, and the names that must not be mistaken for one.

use std::fmt;
use std::str::FromStr;

use super::id::as_text;
use super::{Code, Error, Result, Time, Version, limits};

#[derive(Clone, PartialEq, Eq)]
pub enum Ref {
    Version(Version),
    Time(Time),
    Tag(String),
}

impl FromStr for Ref {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = || {
            Code::InvalidArgument.because(format!(
                "{text:?} is not a version (v42), an RFC 3339 time (2026-05-01T12:00:00Z) or a tag's name"
            ))
        };
        if is_version(text) {
            text[1..].parse().map(|number| Self::Version(Version(number))).map_err(|_| invalid())
        } else if is_compact_time(text) {
            let civil = jiff::civil::DateTime::strptime("t%Y%m%dt%H%M%S", text).map_err(|_| invalid())?;
            jiff::tz::Offset::UTC.to_timestamp(civil).map(Self::Time).map_err(|_| invalid())
        } else if let Ok(time) = text.parse() {
            Ok(Self::Time(time))
        } else {
            check_tag_name(text).map(|()| Self::Tag(text.to_owned())).map_err(|_| invalid())
        }
    }
}

impl fmt::Display for Ref {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Version(version) => version.fmt(f),
            Self::Time(time) => time.fmt(f),
            Self::Tag(name) => name.fmt(f),
        }
    }
}

as_text!(Ref);

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_version(text: &str) -> bool {
    text.strip_prefix('v').is_some_and(is_number)
}

fn is_compact_time(text: &str) -> bool {
    let halves = text.strip_prefix('t').and_then(|rest| rest.split_once('t'));
    halves.is_some_and(|(date, time)| date.len() == 8 && time.len() == 6 && is_number(date) && is_number(time))
}

/// Whether clients accept `name` within a bucket's name.
fn is_host_like(name: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.split('.')
        .all(|label| label.starts_with(plain) && label.ends_with(plain) && label.chars().all(|c| plain(c) || c == '-'))
}

/// A tag must fit in a bucket's name, as `lake--TAG`, and must not read as a version or a time.
pub fn check_tag_name(name: &str) -> Result<()> {
    let fault = if is_version(name) || is_compact_time(name) || name.parse::<Time>().is_ok() {
        "it reads as a version or a time; choose a name such as before-backfill".to_owned()
    } else if !is_host_like(name) || name.len() > limits::TAG_NAME_BYTES {
        format!(
            "it becomes part of a bucket's name, so use up to {} lowercase letters, digits, hyphens and dots, \
             with a letter or digit at each end",
            limits::TAG_NAME_BYTES
        )
    } else {
        return Ok(());
    };
    Err(Code::InvalidArgument.because(format!("{name:?} cannot be a tag: {fault}")))
}

/// AWS's rules for a bucket's name.
pub fn check_bucket_name(name: &str) -> Result<()> {
    if (3..=63).contains(&name.len()) && is_host_like(name) && name.parse::<std::net::Ipv4Addr>().is_err() {
        return Ok(());
    }
    Err(Code::InvalidBucketName.because(format!(
        "{name:?} cannot be a bucket's name: use 3 to 63 lowercase letters, digits, hyphens and dots, \
         with a letter or digit at each end, and not an IP address"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_reference_is_told_apart() {
        let noon = Ref::Time("2026-05-01T12:00:00Z".parse().unwrap());
        assert_eq!("v42".parse::<Ref>().unwrap(), Ref::Version(Version(42)));
        assert_eq!("t20260501t120000".parse::<Ref>().unwrap(), noon);
        assert_eq!("2026-05-01T14:00:00+02:00".parse::<Ref>().unwrap(), noon);
        assert_eq!("v1.2".parse::<Ref>().unwrap(), Ref::Tag("v1.2".into()));
        for bad in ["", "t20260230t120000", "v99999999999999999999", "Q1", "a/b", "2026-05-01T12:00:00"] {
            assert!(bad.parse::<Ref>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_tag_cannot_pose_as_a_version_or_a_time() {
        for name in ["v42", "t20260501t120000", "t20269999t999999", "20260501t120000z"] {
            assert!(check_tag_name(name).unwrap_err().message.contains("version or a time"), "{name}");
        }
    }
}
