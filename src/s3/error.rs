//! The one place where a failure becomes an S3 error document.

use http::StatusCode;
use s3s::xml::SerResult;
use s3s::{S3Error, S3ErrorCode};

use super::reply::Response;
use super::xml::{self, Xml};
use crate::model::{Code, Error};

impl From<Error> for S3Error {
    fn from(error: Error) -> Self {
        let mut wire = S3Error::with_message(code_named(error.code.name()), error.message.clone());
        wire.set_status_code(StatusCode::from_u16(error.code.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR));
        wire.set_source(Box::new(error));
        wire
    }
}

pub fn code_named(name: &str) -> S3ErrorCode {
    let Ok(code) = name.parse();
    code
}

/// The failure in the model's terms, for logs. What this layer refuses by itself counts as an invalid request.
pub fn as_model(error: &S3Error) -> Error {
    let (code, message) = (error.code().as_str(), error.message().unwrap_or_default());
    let cause = error.source().and_then(|source| source.downcast_ref::<Error>());
    cause.cloned().unwrap_or_else(|| Code::InvalidRequest.because(format!("{code}: {message}")))
}

pub fn write_fields(x: &mut Xml, error: &S3Error) -> SerResult {
    // A message may quote a key, and one character that XML forbids would make clients lose the code as well.
    let is_forbidden = |c: char| (c < ' ' && c != '\n' && c != '\t') || matches!(c, '\u{fffe}' | '\u{ffff}');
    x.content("Code", error.code().as_str())?;
    x.content("Message", &error.message().unwrap_or_default().replace(is_forbidden, "\u{fffd}"))
}

pub fn response(error: &S3Error, request_id: &str) -> Response {
    let status = error.status_code().unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let document = xml::response(|x| {
        x.element("Error", |x| {
            write_fields(x, error)?;
            x.content("RequestId", request_id)
        })
    });
    let mut response = document.unwrap_or_default();
    *response.status_mut() = status;
    response.headers_mut().extend(error.headers().cloned().unwrap_or_default());
    response.extensions_mut().insert(as_model(error));
    response
}
