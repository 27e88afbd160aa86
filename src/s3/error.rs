//! The one place where a failure becomes an S3 error document.

use std::borrow::Cow;

use http::StatusCode;
use s3s::{S3Error, S3ErrorCode};

use super::reply::Response;
use super::xml;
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

/// The gate's error behind `error`, unless the request never got that far.
fn cause(error: &S3Error) -> Option<&Error> {
    error.source()?.downcast_ref()
}

/// The failure in the gate's terms. What this layer refuses by itself counts as an invalid request.
pub fn as_model(error: &S3Error) -> Cow<'_, Error> {
    let invalid = || Code::InvalidRequest.because(error.message().unwrap_or_default());
    cause(error).map_or_else(|| Cow::Owned(invalid()), Cow::Borrowed)
}

pub fn response(error: &S3Error, request_id: &str) -> Response {
    let status = error.status_code().unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let document = xml::response(|x| {
        x.element("Error", |x| {
            x.content("Code", error.code().as_str())?;
            x.content("Message", error.message().unwrap_or_default())?;
            x.content("RequestId", request_id)
        })
    });
    let mut response = document.unwrap_or_default();
    *response.status_mut() = status;
    response.headers_mut().extend(error.headers().cloned().unwrap_or_default());
    if let Some(cause) = cause(error) {
        response.extensions_mut().insert(cause.code);
        if status.is_server_error() {
            tracing::error!(request_id, code = cause.code.name(), cause = ?cause.chain(), "an S3 request failed");
        }
    }
    response
}
