//! Lists a bucket with every name exactly as stored.
//!
//! `object_store` signs and retries the request, but the reply is parsed here: it would fail a whole page for one
//! name such as `a//b`, and drop the slash from a folder marker.

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use object_store::list::PaginatedListOptions;
use percent_encoding::percent_decode_str;
use quick_xml::events::Event;

use super::tap::Capture;
use super::{Cloud, fault, unquoted};
use crate::model::Time;
use crate::store::backing::{Fault, Listed, Outcome, Stat};

/// An XML element. Serde would trim the spaces that a name may start or end with.
#[derive(Default)]
pub struct Element {
    pub name: String,
    pub text: String,
    /// Azure's mark on a name that XML could not carry.
    encoded: bool,
    pub children: Vec<Element>,
}

impl Element {
    /// Deeper than any reply of a store.
    const DEPTH: usize = 16;

    pub fn parse(xml: &[u8]) -> Outcome<Self> {
        Self::read(xml).map_err(|cause| Fault::unavailable(format!("the store sent malformed XML: {cause}")))
    }

    fn read(xml: &[u8]) -> Result<Self, Box<dyn std::error::Error>> {
        let mut reader = quick_xml::Reader::from_reader(xml);
        reader.config_mut().expand_empty_elements = true;
        let mut open: Vec<Self> = Vec::new();
        loop {
            let text = match reader.read_event()? {
                Event::Start(_) if open.len() == Self::DEPTH => return Err("it nests too deeply".into()),
                Event::Start(tag) => {
                    let name = String::from_utf8_lossy(tag.local_name().as_ref()).into_owned();
                    let encoded = tag.try_get_attribute("Encoded")?.is_some_and(|mark| *mark.value == *b"true");
                    open.push(Self { name, encoded, ..Self::default() });
                    continue;
                }
                Event::End(_) => {
                    let element = open.pop().ok_or("a tag closes nothing")?;
                    let Some(parent) = open.last_mut() else { return Ok(element) };
                    parent.children.push(element);
                    continue;
                }
                Event::Text(text) => text.decode()?.into_owned(),
                Event::CData(text) => text.decode()?.into_owned(),
                Event::GeneralRef(name) => quick_xml::escape::unescape(&format!("&{};", name.decode()?))?.into_owned(),
                Event::Eof => return Err("it ends early".into()),
                _ => continue,
            };
            if let Some(element) = open.last_mut() {
                element.text.push_str(&text);
            }
        }
    }

    /// The first child with one of these names.
    pub fn child(&self, names: &[&str]) -> Option<&Self> {
        self.children.iter().find(|child| names.contains(&child.name.as_str()))
    }

    pub fn field(&self, names: &[&str]) -> Option<&str> {
        self.child(names).map(|child| child.text.as_str()).filter(|text| !text.is_empty())
    }
}

pub fn list(cloud: Cloud, prefix: &str, after: Option<&str>) -> BoxStream<'static, Outcome<Listed>> {
    let (prefix, after) = (cloud.key(prefix), after.map(|after| cloud.key(after)));
    // The state is the next page's token: none after the last page, and `Some(None)` before the first.
    let pages = stream::try_unfold(Some(None), move |token: Option<Option<String>>| {
        let (cloud, prefix, after) = (cloud.clone(), prefix.clone(), after.clone());
        async move {
            let Some(token) = token else { return Ok::<_, Fault>(None) };
            let (mut page, next) = parse_page(&fetch(&cloud, &prefix, after.as_deref(), token).await?)?;
            // Azure starts at the offset, not after it, and its emulator ignores it.
            page.retain(|listed| Some(&listed.path) > after.as_ref() && listed.path.len() > cloud.root.len());
            let page = page.into_iter().filter_map(move |Listed { path, stat }| {
                Some(Ok(Listed { path: path.strip_prefix(&cloud.root)?.to_owned(), stat }))
            });
            Ok(Some((stream::iter(page), next.map(Some))))
        }
    });
    pages.try_flatten().boxed()
}

async fn fetch(cloud: &Cloud, prefix: &str, after: Option<&str>, page_token: Option<String>) -> Outcome<bytes::Bytes> {
    // MinIO refuses an offset that is outside the prefix.
    let offset = after.filter(|after| page_token.is_none() && after.starts_with(prefix)).map(str::to_owned);
    let capture = Capture::default();
    let mut options = PaginatedListOptions { offset, page_token, ..PaginatedListOptions::default() };
    options.extensions.insert(capture.clone());
    let outcome = cloud.bucket.list_paginated(Some(prefix).filter(|prefix| !prefix.is_empty()), options).await;
    let body = capture.0.lock().take();
    body.ok_or_else(|| outcome.err().map_or_else(|| Fault::unavailable("the store sent no listing"), fault))
}

/// Reads a page in the form of S3 and GCS, or of Azure.
fn parse_page(xml: &[u8]) -> Outcome<(Vec<Listed>, Option<String>)> {
    let page = Element::parse(xml)?;
    if !matches!(page.name.as_str(), "ListBucketResult" | "EnumerationResults") {
        return Err(Fault::unavailable("the store's reply is not a listing"));
    }
    let entries = page.child(&["Blobs"]).unwrap_or(&page).children.iter();
    let objects = entries.filter(|entry| matches!(entry.name.as_str(), "Contents" | "Blob"));
    let files = objects.filter(|entry| properties(entry).field(&["ResourceType"]) != Some("directory"));
    let listed =
        files.map(|entry| parse_entry(entry).ok_or_else(|| Fault::unavailable("a listed object lacks a field")));
    Ok((listed.collect::<Outcome<_>>()?, page.field(&["NextContinuationToken", "NextMarker"]).map(str::to_owned)))
}

fn properties(entry: &Element) -> &Element {
    entry.child(&["Properties"]).unwrap_or(entry)
}

fn parse_entry(entry: &Element) -> Option<Listed> {
    let (name, facts) = (entry.child(&["Key", "Name"])?, properties(entry));
    let path = if name.encoded { percent_decode_str(&name.text).decode_utf8_lossy().into() } else { name.text.clone() };
    let stat = Stat {
        size: facts.field(&["Size", "Content-Length"])?.parse().ok()?,
        etag: unquoted(facts.field(&["ETag", "Etag"])).ok()?,
        modified: parse_time(facts.field(&["LastModified", "Last-Modified"])?)?,
    };
    Some(Listed { path, stat })
}

/// To the second, which is all that a HEAD tells.
pub fn parse_time(text: &str) -> Option<Time> {
    let time = text.parse::<Time>().or_else(|_| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text));
    Time::from_second(time.ok()?.as_second()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_names_are_listed_as_they_are() {
        let names = [("a//b", "a//b"), ("dir/", "dir/"), (" a &amp; b ", " a & b "), ("../x&#x1;&#13;", "../x\u{1}\r")];
        let facts = "<Size>1</Size><ETag>&quot;e&quot;</ETag><LastModified>2026-05-01T12:00:00.500Z</LastModified>";
        let entries = names.map(|(name, _)| format!("<Contents><Key>{name}</Key>{facts}</Contents>")).concat();
        let xml =
            format!("<ListBucketResult><NextContinuationToken>t</NextContinuationToken>{entries}</ListBucketResult>");
        let (page, next) = parse_page(xml.as_bytes()).unwrap();
        assert_eq!(page.iter().map(|listed| &listed.path).collect::<Vec<_>>(), names.map(|(_, name)| name));
        assert_eq!((page[0].stat.etag.as_str(), next.as_deref()), ("e", Some("t")));
    }

    #[test]
    fn cut_or_foreign_reply_is_not_an_empty_listing() {
        for xml in ["", "<ListBucketResult><Contents>", "<html></html>"] {
            assert!(parse_page(xml.as_bytes()).is_err(), "{xml}");
        }
    }
}
