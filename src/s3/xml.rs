//! XML in and out, through s3s, mended so that any key survives both ways.

use std::borrow::Cow;
use std::io::Write as _;

use http::HeaderValue;
use http::header::CONTENT_TYPE;
use quick_xml::events::{BytesText, Event};
use s3s::xml::{Deserialize, Deserializer, SerResult, Serializer};
use s3s::{S3Error, S3Result, s3_error};

use super::reply::{Reply, Response};
use crate::model::{Principal, Time};

pub const DECLARATION: &str = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n";
const NAMESPACE: &str = "http://s3.amazonaws.com/doc/2006-03-01/";

pub type Xml<'a> = Serializer<&'a mut Vec<u8>>;

/// A response whose body is the element `root` in S3's namespace.
pub fn document(root: &str, content: impl FnOnce(&mut Xml) -> SerResult) -> Reply {
    response(|x| x.element_with_ns(root, NAMESPACE, content))
}

pub fn response(root: impl FnOnce(&mut Xml) -> SerResult) -> Reply {
    let mut bytes = Vec::with_capacity(1024);
    bytes.extend_from_slice(DECLARATION.as_bytes());
    root(&mut Serializer::new(&mut bytes)).map_err(S3Error::internal_error)?;
    let mut response = Response::new(escape_controls(bytes).into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/xml"));
    Ok(response)
}

/// A parser would read a bare carriage return as a line feed, and so name another key.
fn escape_controls(bytes: Vec<u8>) -> Vec<u8> {
    let is_control = |byte: u8| byte < b' ' && byte != b'\n' && byte != b'\t';
    // Without an early exit, the scan is vectorised.
    if !bytes.iter().fold(false, |found, byte| found | is_control(*byte)) {
        return bytes;
    }
    let mut escaped = Vec::with_capacity(bytes.len());
    for byte in bytes {
        if is_control(byte) {
            escaped.extend_from_slice(format!("&#{byte};").as_bytes());
        } else {
            escaped.push(byte);
        }
    }
    escaped
}

pub fn optional(x: &mut Xml, name: &str, text: Option<impl AsRef<str>>) -> SerResult {
    text.map_or(Ok(()), |text| x.content(name, text.as_ref()))
}

pub fn number(x: &mut Xml, name: &str, number: impl TryInto<i64>) -> SerResult {
    x.content(name, &number.try_into().unwrap_or(i64::MAX))
}

pub fn time(x: &mut Xml, name: &str, time: Time) -> SerResult {
    x.element(name, |x| x.write_raw_text(&format!("{time:.3}")))
}

pub fn etag(x: &mut Xml, etag: &str) -> SerResult {
    x.element("ETag", |x| {
        x.write_raw_text("&quot;")?;
        x.event(Event::Text(BytesText::new(etag)))?;
        x.write_raw_text("&quot;")
    })
}

pub fn principal(x: &mut Xml, name: &str, principal: &Principal) -> SerResult {
    x.element(name, |x| principal_fields(x, principal))
}

pub fn principal_fields(x: &mut Xml, principal: &Principal) -> SerResult {
    x.content("ID", principal.as_str())?;
    x.content("DisplayName", principal.as_str())
}

pub fn parse<T: for<'x> Deserialize<'x>>(bytes: &[u8]) -> S3Result<T> {
    let read = || -> Result<T, s3s::StdError> {
        let plain = without_cdata(bytes)?;
        let mut reader = Deserializer::new(&plain);
        let document = T::deserialize(&mut reader)?;
        reader.expect_eof()?;
        Ok(document)
    };
    read().map_err(|fault| s3_error!(MalformedXML, "the body is not the XML that this operation takes: {fault}"))
}

/// Rewrites CDATA and character references as plain text. s3s drops the first, which would turn the key
/// `a<![CDATA[b]]>` into `a`, and refuses some of the second, such as an emoji's.
fn without_cdata(bytes: &[u8]) -> Result<Cow<'_, [u8]>, s3s::StdError> {
    if !bytes.windows(2).any(|pair| pair == b"<!" || pair == b"&#") {
        return Ok(bytes.into());
    }
    let mut reader = quick_xml::Reader::from_reader(bytes);
    let mut writer = quick_xml::Writer::new(Vec::with_capacity(bytes.len()));
    loop {
        match reader.read_event()? {
            Event::Eof => return Ok(writer.into_inner().into()),
            Event::CData(text) => writer.write_event(Event::Text(text.escape()?))?,
            Event::GeneralRef(reference) => match reference.resolve_char_ref()? {
                Some(c @ ('<' | '>' | '&')) => write!(writer.get_mut(), "&#{};", u32::from(c))?,
                Some(c) => write!(writer.get_mut(), "{c}")?,
                None => writer.write_event(Event::GeneralRef(reference))?,
            },
            other => writer.write_event(other)?,
        }
    }
}
