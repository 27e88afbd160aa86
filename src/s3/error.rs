//! Failures in S3's terms, and the one place where one becomes an error document.

use http::{HeaderName, HeaderValue, StatusCode};

use super::reply::Response;
use super::xml::{self, SerResult, Xml};
use crate::model::{Code, Error};

pub type S3Result<T> = Result<T, S3Error>;

#[derive(Debug)]
pub struct S3Error {
    code: &'static str,
    pub status: StatusCode,
    message: String,
    /// The failure in the model's terms, unless this layer refused the request by itself.
    cause: Option<Box<Error>>,
    pub header: Option<Box<(HeaderName, HeaderValue)>>,
}

/// An error with one of S3's codes, and a message as for `format!`.
macro_rules! s3_error {
    ($code:ident, $($message:tt)+) => {
        $crate::s3::error::S3Error::new(stringify!($code), format!($($message)+))
    };
}
pub(super) use s3_error;

impl S3Error {
    pub fn new(code: &'static str, message: String) -> Self {
        let status = match code {
            "NoSuchTagSet" | "ObjectLockConfigurationNotFoundError" => 404,
            "RestoreAlreadyInProgress" => 409,
            "MissingContentLength" => 411,
            "InvalidPartNumber" => 416,
            _ => Code::ALL.iter().find(|known| known.name() == code).map_or(400, |known| known.status()),
        };
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        Self { code, status, message, cause: None, header: None }
    }

    /// The same answer, which the logs have under `code`.
    pub fn logged_as(self, code: Code) -> Self {
        Self { cause: Some(Box::new(code.because(&self.message))), ..self }
    }
}

impl std::fmt::Display for S3Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.code, self.message)
    }
}

impl std::error::Error for S3Error {}

impl From<Error> for S3Error {
    fn from(error: Error) -> Self {
        let wire = Self::new(error.code.name(), error.message.clone());
        Self { cause: Some(Box::new(error)), ..wire }
    }
}

/// The failure in the model's terms, for logs. What this layer refuses by itself counts as an invalid request, unless it
/// is a feature that the gateway lacks.
pub fn as_model(error: &S3Error) -> Error {
    let lacks = [Code::NotImplemented, Code::AccessControlListNotSupported, Code::InvalidStorageClass];
    error.cause.as_deref().cloned().unwrap_or_else(|| match lacks.iter().find(|code| code.name() == error.code) {
        Some(code) => code.because(&error.message),
        None => Code::InvalidRequest.because(error.to_string()),
    })
}

/// The same for a failed sign-in, which keeps its code where the model has it.
pub fn as_sign_in(error: &S3Error) -> Error {
    let code = Code::ALL.iter().find(|known| known.name() == error.code);
    code.map_or_else(|| as_model(error), |code| code.because(&error.message))
}

pub fn write_fields(x: &mut Xml, error: &S3Error) -> SerResult {
    // A message may quote a key, and one character that XML forbids would make clients lose the code as well.
    let is_forbidden = |c: char| (c < ' ' && c != '\n' && c != '\t') || matches!(c, '\u{fffe}' | '\u{ffff}');
    x.content("Code", error.code)?;
    x.content("Message", &error.message.replace(is_forbidden, "\u{fffd}"))
}

pub fn response(error: &S3Error, request_id: &str) -> Response {
    let document = xml::response(|x| {
        x.element("Error", |x| {
            write_fields(x, error)?;
            x.content("RequestId", request_id)
        })
    });
    let mut response = document.unwrap_or_default();
    *response.status_mut() = error.status;
    response.headers_mut().extend(error.header.as_deref().cloned());
    response.extensions_mut().insert(as_model(error));
    response
}
