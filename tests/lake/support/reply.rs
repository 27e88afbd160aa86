//! A gateway's answer, with the checks that tests make of one.

use std::io::Read as _;
use std::net::TcpStream;

use serde_json::Value;

pub struct Reply {
    pub status: u16,
    pub headers: http::HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    /// Reads a reply from a connection that the server then closes.
    #[track_caller]
    pub fn read(mut stream: TcpStream) -> Self {
        let mut bytes = Vec::new();
        stream.read_to_end(&mut bytes).unwrap();
        let end = bytes.windows(4).position(|four| four == b"\r\n\r\n").expect("a whole reply");
        let mut lines = str::from_utf8(&bytes[..end]).unwrap().lines();
        let status = lines.next().unwrap()[9..12].parse().unwrap();
        let headers = lines.map(|line| line.split_once(": ").unwrap());
        let headers = headers.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        Self { status, headers, body: bytes[end + 4..].to_vec() }
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        assert!((200..300).contains(&self.status), "wanted success, got {}: {}", self.status, self.text());
        self
    }

    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.text());
        self
    }

    /// Checks the status and the error code, in S3's form or the API's.
    #[track_caller]
    pub fn refused(self, status: u16, code: &str) -> Self {
        assert_eq!((self.status, &*self.error("code", "Code")), (status, code), "{}", self.text());
        self
    }

    /// Checks that the error's message contains `text`.
    #[track_caller]
    pub fn saying(self, text: &str) -> Self {
        assert!(self.error("message", "Message").contains(text), "wanted {text:?} in {}", self.text());
        self
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    /// Empty if there is no such header.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// The text of every XML element of this name.
    pub fn all(&self, element: &str) -> Vec<String> {
        let (text, open, close) = (self.text(), format!("<{element}>"), format!("</{element}>"));
        let inner = text.split(&open).skip(1).map(|rest| rest.split(&close).next().unwrap());
        inner.map(|inner| quick_xml::escape::unescape(inner).unwrap().into_owned()).collect()
    }

    fn error(&self, field: &str, element: &str) -> String {
        match serde_json::from_slice::<Value>(&self.body) {
            Ok(json) => json["error"][field].as_str().unwrap_or_default().to_owned(),
            Err(_) => self.all(element).pop().unwrap_or_default(),
        }
    }
}
