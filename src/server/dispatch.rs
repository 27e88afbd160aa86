//! The path of one request: it gets an id and a place, goes to its front end, and leaves one line in the log.

use axum::body::Body;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use http::header::{CONNECTION, CONTENT_LENGTH, RETRY_AFTER, SERVER, USER_AGENT};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body::Body as _;
use hyper::body::Incoming;

use tokio::sync::SetOnce;
use tower::ServiceExt as _;
use tracing::Instrument as _;

use super::admission::{Admission, Download, Place};
use super::metrics::{self, Metrics};
use super::timeouts::Upload;
use super::{Options, health, proxies};
use crate::gate::Gate;
use crate::gate::trail::Sender;
use crate::model::{Code, Error, Result, random};
use crate::{api, iceberg, s3};

const REQUEST_ID: &str = "x-amz-request-id";
const OWN_PATHS: &str = "/_lakegate/";
const STARTING: &str = "the gateway is starting; try again shortly";
const START_WAIT: Duration = Duration::from_secs(25);

pub struct FrontEnds {
    pub gate: Gate,
    pub s3: s3::Service,
    /// Everything under `/_lakegate/`.
    pub own: axum::Router,
}

#[derive(Clone, Copy)]
pub struct Client {
    pub address: IpAddr,
    /// It connected beyond the limit on connections.
    pub is_surplus: bool,
}

pub struct Dispatcher {
    front_ends: SetOnce<FrontEnds>,
    pub metrics: Arc<Metrics>,
    admission: Admission,
    client_timeout: Duration,
    trusted_proxies: Vec<ipnet::IpNet>,
    next_id: AtomicU64,
}

impl Dispatcher {
    pub fn new(options: &Options) -> Self {
        Self {
            front_ends: SetOnce::new(),
            metrics: Arc::new(Metrics::new()),
            admission: Admission::new(options.max_transfers),
            client_timeout: options.client_timeout,
            trusted_proxies: options.trusted_proxies.clone(),
            // A random start keeps ids apart across restarts and gateways.
            next_id: u64::from_be_bytes(random()).into(),
        }
    }

    pub fn open(&self, front_ends: FrontEnds) {
        let _ = self.front_ends.set(front_ends);
    }

    pub async fn answer(&self, request: Request<Incoming>, client: Client) -> Response<Download> {
        let started = Instant::now();
        let address = proxies::client_address(client.address, request.headers(), &self.trusted_proxies);
        let client = Client { address, ..client };
        let id = format!("{:016X}", self.next_id.fetch_add(1, Ordering::Relaxed));
        let (method, uri, is_own) = (request.method().clone(), request.uri().clone(), self.is_own(&request));
        let span = tracing::error_span!("request", request_id = id);
        let outcome = self.serve(request, client, is_own, &id).instrument(span).await;
        let (mut response, place) = outcome.unwrap_or_else(|error| (turn_away(error, is_own, &id), None));

        // The query stays out of the log, since a presigned one holds a signature.
        let seen = Seen { id: &id, peer: client.address, method: &method, path: uri.path(), took: started.elapsed() };
        seen.record(&response, &self.metrics);
        let headers = response.headers_mut();
        headers.insert(SERVER, HeaderValue::from_static("lakegate"));
        headers.extend(HeaderValue::try_from(id).map(|id| (http::HeaderName::from_static(REQUEST_ID), id)));
        response.map(|body| Download { body, sent: self.metrics.sent.clone(), _place: place })
    }

    async fn serve(
        &self,
        request: Request<Incoming>,
        client: Client,
        is_own: bool,
        id: &str,
    ) -> Result<(Response<Body>, Place)> {
        if is_own && [health::HEALTH, health::READY, metrics::PATH].contains(&request.uri().path()) {
            return Ok((self.probe(request, client).await, None));
        }
        if client.is_surplus {
            let message = "the gateway is at its limit of connections (--max-connections); try again shortly";
            return Err(Code::SlowDown.because(message));
        }
        let front_ends = match self.front_ends.get() {
            Some(front_ends) => front_ends,
            None => self.wait_for_start(request.uri().path()).await?,
        };
        let place = self.admission.for_request(request.body().size_hint().exact()).await?;

        let (is_get, mut stalled) = (request.method() == Method::GET, None);
        let mut request = request.map(|body| {
            if body.is_end_stream() {
                return Body::empty();
            }
            let (upload, flag) = Upload::new(body, self.client_timeout, self.metrics.received.clone());
            stalled = Some(flag);
            Body::new(upload)
        });
        let user_agent = request.headers().get(USER_AGENT).cloned();
        let sender = Sender { address: client.address, request_id: id.to_owned(), user_agent };
        let response = if is_own {
            request.extensions_mut().insert(sender);
            own_reply(front_ends.own.clone().oneshot(request).await)
        } else if api::sts::is_addressed(&request) && !front_ends.s3.is_virtual_hosted(request.headers()) {
            Box::pin(api::sts::answer(&front_ends.gate, request, &sender)).await
        } else {
            front_ends.s3.call(request, sender).await
        };
        drop(place);

        if !response.status().is_success() && stalled.is_some_and(|flag| flag.load(Ordering::Relaxed)) {
            return Err(
                Code::RequestTimeout.because("the body stopped arriving, and nothing was stored; send it again")
            );
        }
        // Only a read may be turned away after it has run.
        let place = if is_get { self.admission.for_body(length(&response)).await? } else { None };
        Ok((response, place))
    }

    /// Probes and scrapes skip every queue: a gateway that is merely busy must not look dead.
    async fn probe(&self, request: Request<Incoming>, client: Client) -> Response<Body> {
        let mut response = match self.front_ends.get() {
            Some(front_ends) => own_reply(front_ends.own.clone().oneshot(request).await),
            None => own_reply(health::report(Some(STARTING))),
        };
        if client.is_surplus {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    fn is_own(&self, request: &Request<Incoming>) -> bool {
        let names_bucket = |front_ends: &FrontEnds| front_ends.s3.is_virtual_hosted(request.headers());
        request.uri().path().starts_with(OWN_PATHS) && !self.front_ends.get().is_some_and(names_bucket)
    }

    /// A request that comes early waits for the lake to open. But one for a gateway's own files in some bucket is this
    /// gateway probing a backing store that is itself, and the start is waiting for that answer.
    async fn wait_for_start(&self, path: &str) -> Result<&FrontEnds> {
        let wait = if path.contains(OWN_PATHS) && !path.starts_with(OWN_PATHS) { Duration::ZERO } else { START_WAIT };
        let front_ends = tokio::time::timeout(wait, self.front_ends.wait()).await;
        front_ends.map_err(|_| Code::ServiceUnavailable.because(STARTING))
    }
}

fn length(response: &Response<Body>) -> Option<u64> {
    let declared = response.headers().get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    declared.or_else(|| response.body().size_hint().exact())
}

fn own_reply(reply: impl axum::response::IntoResponse) -> Response<Body> {
    reply.into_response()
}

/// The server's own refusal, in the form of the front end that was addressed. Its body may be unread, so the
/// connection ends.
fn turn_away(error: Error, is_own: bool, id: &str) -> Response<Body> {
    let mut response = if is_own { own_reply(error) } else { s3::error_response(&error.into(), id) };
    if response.status() == StatusCode::SERVICE_UNAVAILABLE {
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    response
}

/// A request that has been answered.
struct Seen<'a> {
    id: &'a str,
    peer: IpAddr,
    method: &'a Method,
    path: &'a str,
    took: Duration,
}

impl Seen<'_> {
    fn record(&self, response: &Response<Body>, metrics: &Metrics) {
        let (status, extensions) = (response.status().as_u16(), response.extensions());
        let error = extensions.get::<Error>();
        let operation = extensions.get::<s3::Operation>().map(|operation| operation.0);
        let operation = operation.or_else(|| extensions.get::<api::Route>().map(|route| route.0.as_str()));
        let operation = operation.or_else(|| extensions.get::<iceberg::Operation>().map(|operation| operation.0));
        metrics.record(operation.unwrap_or("Other"), status, error.map(|error| error.code), self.took);
        macro_rules! log {
            ($level:ident, $message:literal) => {
                tracing::$level!(
                    request_id = self.id,
                    peer = %self.peer,
                    method = %self.method,
                    path = self.path,
                    operation,
                    status,
                    micros = self.took.as_micros() as u64,
                    code = error.map(|error| error.code.name()),
                    reason = error.map(Error::chain),
                    $message
                )
            };
        }
        match status {
            // Query engines ask for absent keys all the time.
            ..400 | 404 => log!(debug, "answered"),
            400..=499 | 501 => log!(info, "refused"),
            503 => log!(warn, "unavailable"),
            _ => log!(error, "failed"),
        }
    }
}
