//! XML in and out, such that any key survives both ways.

use std::io::{self, Write as _};

use http::HeaderValue;
use http::header::CONTENT_TYPE;
use quick_xml::Writer;
use quick_xml::escape::escape;
use quick_xml::events::{BytesEnd, BytesStart, Event};

use super::error::{S3Error, S3Result, s3_error};
use super::reply::{Reply, Response};
use crate::model::{Element, Principal, Time};

pub const DECLARATION: &str = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n";
const NAMESPACE: &str = "http://s3.amazonaws.com/doc/2006-03-01/";

pub type SerResult = io::Result<()>;

pub struct Xml(Writer<Vec<u8>>);

impl Xml {
    pub fn element(&mut self, name: &str, content: impl FnOnce(&mut Self) -> SerResult) -> SerResult {
        // A listing has thousands of these, and the writer's events would take a tenth of its time.
        ["<", name, ">"].iter().for_each(|piece| self.0.get_mut().extend_from_slice(piece.as_bytes()));
        content(self)?;
        ["</", name, ">"].iter().for_each(|piece| self.0.get_mut().extend_from_slice(piece.as_bytes()));
        Ok(())
    }

    pub fn element_with_attrs(
        &mut self,
        name: &str,
        attributes: &[(&str, &str)],
        content: impl FnOnce(&mut Self) -> SerResult,
    ) -> SerResult {
        self.0.write_event(Event::Start(BytesStart::new(name).with_attributes(attributes.iter().copied())))?;
        content(self)?;
        self.0.write_event(Event::End(BytesEnd::new(name)))
    }

    pub fn content(&mut self, name: &str, text: &str) -> SerResult {
        self.element(name, |x| x.text(text))
    }

    pub fn text(&mut self, text: &str) -> SerResult {
        self.0.get_mut().write_all(escape(text).as_bytes())
    }

    /// For values in which nothing needs escaping.
    fn plain(&mut self, name: &str, value: std::fmt::Arguments) -> SerResult {
        self.element(name, |x| x.0.get_mut().write_fmt(value))
    }
}

/// A response whose body is the element `root` in S3's namespace.
pub fn document(root: &str, content: impl FnOnce(&mut Xml) -> SerResult) -> Reply {
    response(|x| x.element_with_attrs(root, &[("xmlns", NAMESPACE)], content))
}

pub fn response(root: impl FnOnce(&mut Xml) -> SerResult) -> Reply {
    let mut x = Xml(Writer::new(Vec::with_capacity(1024)));
    x.0.get_mut().extend_from_slice(DECLARATION.as_bytes());
    root(&mut x).map_err(|cause| s3_error!(InternalError, "the reply could not be written: {cause}"))?;
    let mut response = Response::new(escape_controls(x.0.into_inner()).into());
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
    x.plain(name, format_args!("{}", number.try_into().unwrap_or(i64::MAX)))
}

pub fn flag(x: &mut Xml, name: &str, flag: bool) -> SerResult {
    x.plain(name, format_args!("{flag}"))
}

pub fn time(x: &mut Xml, name: &str, time: Time) -> SerResult {
    x.plain(name, format_args!("{time:.3}"))
}

pub fn etag(x: &mut Xml, etag: &str) -> SerResult {
    x.plain("ETag", format_args!("&quot;{}&quot;", escape(etag)))
}

pub fn principal(x: &mut Xml, name: &str, principal: &Principal) -> SerResult {
    x.element(name, |x| principal_fields(x, principal))
}

pub fn principal_fields(x: &mut Xml, principal: &Principal) -> SerResult {
    x.content("ID", principal.as_str())?;
    x.content("DisplayName", principal.as_str())
}

pub fn parse(bytes: &[u8], root: &str) -> S3Result<Element> {
    let document = Element::parse(bytes).map_err(malformed)?;
    if document.name == root { Ok(document) } else { Err(malformed(format!("its root must be {root}"))) }
}

/// The children with these names. Any other, or one that comes twice, is refused: it may have been a condition.
pub fn fields<'e, const N: usize>(element: &'e Element, names: [&str; N]) -> S3Result<[Option<&'e Element>; N]> {
    let mut found = [None; N];
    for child in &element.children {
        let place = names.iter().position(|name| *name == child.name);
        if place.is_none_or(|place| found[place].replace(child).is_some()) {
            return Err(unexpected(element, child));
        }
    }
    Ok(found)
}

/// As `fields`, for children that hold only text.
pub fn texts<'e, const N: usize>(element: &'e Element, names: [&str; N]) -> S3Result<[Option<&'e str>; N]> {
    let found = fields(element, names)?;
    found.iter().flatten().try_for_each(|field| fields(field, []).map(drop))?;
    Ok(found.map(|field| Some(field?.text.as_str())))
}

/// The children, which must all have this name.
pub fn items<'e>(element: &'e Element, name: &str) -> S3Result<&'e [Element]> {
    let other = element.children.iter().find(|child| child.name != name);
    other.map_or(Ok(&element.children), |other| Err(unexpected(element, other)))
}

fn unexpected(parent: &Element, child: &Element) -> S3Error {
    malformed(format!("{:.100} does not belong in {} here", child.name, parent.name))
}

pub fn malformed(fault: impl std::fmt::Display) -> S3Error {
    s3_error!(MalformedXML, "the body is not the XML that this operation takes: {fault}")
}
