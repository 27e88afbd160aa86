//! A request's body as it comes off the wire.
//!
//! Closing a connection with bytes unread resets it, and a client that is still sending then loses the answer. So
//! whatever an operation leaves unread is read and dropped, once the answer is on its way.

use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use http::HeaderValue;
use http::header::{CONNECTION, EXPECT};
use http_body::Body as _;
use http_body_util::BodyExt as _;
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::limits;
use super::reply::Response;
use crate::model::{Code, Result};

/// Clones share the one body.
#[derive(Clone)]
pub struct Inbound(Arc<Mutex<State>>);

struct State {
    /// Gone once it has ended or failed.
    body: Option<Incoming>,
    /// The client holds the body back until the first read makes hyper send `100 Continue`.
    held_back: bool,
}

impl Inbound {
    pub fn new(body: Incoming, headers: &http::HeaderMap) -> Self {
        let body = (!body.is_end_stream()).then_some(body);
        Self(Arc::new(Mutex::new(State { body, held_back: headers.contains_key(EXPECT) })))
    }

    /// The next bytes, never none at all, or `None` at the end.
    pub async fn next(&self) -> Result<Option<Bytes>> {
        loop {
            let frame = std::future::poll_fn(|cx| {
                let mut state = self.0.lock();
                state.held_back = false;
                state.body.as_mut().map_or(std::task::Poll::Ready(None), |body| Pin::new(body).poll_frame(cx))
            });
            let end = match timeout(limits::BODY_PAUSE, frame).await {
                Ok(Some(Ok(frame))) => match frame.into_data() {
                    Ok(bytes) if !bytes.is_empty() => return Ok(Some(bytes)),
                    _ => continue,
                },
                Ok(None) => Ok(None),
                Ok(Some(Err(cause))) => {
                    Err(Code::IncompleteBody.because("the body broke off; send it again").caused_by(cause))
                }
                Err(_) => Err(Code::RequestTimeout.because(format!(
                    "no part of the body arrived for {} seconds; send it again",
                    limits::BODY_PAUSE.as_secs()
                ))),
            };
            self.0.lock().body = None;
            return end;
        }
    }

    /// Arranges for the rest of the body to be drained after `response` has started.
    pub fn finish(&self, response: &mut Response) {
        let mut state = self.0.lock();
        let Some(body) = state.body.take() else { return };
        if state.held_back {
            // The body may or may not follow, so nobody can tell where a next request would start.
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response.extensions_mut().insert(Arc::new(Drain(Some(body))));
    }
}

/// Drains when dropped, which hyper does as it writes the response's head. Any sooner would invite the body.
struct Drain(Option<Incoming>);

impl Drop for Drain {
    fn drop(&mut self) {
        let (Some(mut body), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) else { return };
        runtime.spawn(timeout(limits::DRAIN, async move {
            while let Ok(Some(Ok(_))) = timeout(limits::DRAIN_PAUSE, body.frame()).await {}
        }));
    }
}
