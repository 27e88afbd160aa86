//! The way of one request: parse, guard, identify, run, record. Every request gets an answer that S3 clients can read.

use axum::body::Body;
use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt as _;
use futures::future::BoxFuture;
use http::HeaderMap;
use http::header::{CONNECTION, CONTENT_TYPE, EXPECT};
use http::request::Parts;
use http_body::Frame;
use http_body_util::StreamBody;
use tokio::time::timeout;

use super::body::Inbound;
use super::call::Call;
use super::error::S3Result;
use super::head::{Head, hosted_bucket};
use super::reply::{Reply, Response, length, set};
use super::route::Route;
use super::{auth, error, guard, limits, tables, xml};
use crate::gate::trail::{RequestLine, Sender};
use crate::gate::{Gate, Pass, Presented};
use crate::model::sigv4::SESSION_TOKEN;
use crate::model::{Code, Error, Result};

/// The name of the S3 operation that a response answers, in its extensions.
#[derive(Clone, Copy, Debug)]
pub struct Operation(pub &'static str);

#[derive(Clone)]
pub struct Service {
    gate: Gate,
    domain: Option<Arc<str>>,
}

impl Service {
    /// With a `domain`, a request to `BUCKET.DOMAIN` addresses that bucket.
    pub fn new(gate: Gate, domain: Option<Arc<str>>) -> Self {
        Self { gate, domain }
    }

    /// Whether the `Host` names a bucket, which makes the whole path a key.
    pub fn is_virtual_hosted(&self, headers: &HeaderMap) -> bool {
        self.domain.as_deref().is_some_and(|domain| hosted_bucket(headers, domain).is_some())
    }

    /// A failure's response has a `model::Error` in its extensions.
    pub async fn call(&self, request: http::Request<Body>, sender: Sender) -> Response {
        let ((parts, body), request_id) = (request.into_parts(), sender.request_id.clone());
        let source = Inbound::new(body);
        // An empty body gets no `100 Continue`, and botocore then misreads the next response on the connection.
        let skips_continue = source.is_finished() && parts.headers.contains_key(EXPECT);
        let mut operation = Operation("Unknown");
        let mut response = match self.admit(parts, source.clone(), sender, &mut operation).await {
            Ok((call, route)) if route.is_slow() => {
                with_keep_alive(Box::pin(async move { answer(run(&call, route).await, &request_id) })).await
            }
            Ok((call, route)) => answer(run(&call, route).await, &request_id),
            Err(error) => error::response(&error, &request_id),
        };
        response.extensions_mut().insert(operation);
        if skips_continue || !source.is_finished() {
            set(&mut response, CONNECTION, "close");
        }
        response
    }

    async fn admit(
        &self,
        parts: Parts,
        source: Inbound,
        sender: Sender,
        operation: &mut Operation,
    ) -> S3Result<(Call, &'static Route)> {
        let mut head = Head::parse(parts, self.domain.as_deref())?;
        let signed = auth::authenticate(&self.gate, &head).await;
        head.adopt_query_headers()?;
        let route = Route::of(&head).inspect(|route| *operation = Operation(route.name));
        let (gate, token) = (self.gate.clone(), head.header(SESSION_TOKEN));
        let pass = signed.as_ref().ok().and_then(|signed| signed.pass.clone());
        let error = match signed {
            Ok(signed) => {
                let presented = Presented { access_key: &signed.access_key, token };
                let caller = match &pass {
                    Some(pass) => gate.bearer_of(pass).await,
                    None => gate.identify_for(presented, head.key.as_ref()).await,
                };
                match caller {
                    Ok(caller) => return Ok((Call { gate, caller, signed, head, source, sender }, route?)),
                    Err(error) => error.into(),
                }
            }
            Err(error) => error,
        };
        // A request that names no key is no attempt to sign in.
        if let Ok(guard::Claim { access_key, .. }) = guard::Claim::of(&head) {
            let line =
                RequestLine { sender: &sender, operation: operation.0, bucket: &head.bucket, key: head.subject() };
            let presented = pass.as_ref().map_or(Presented { access_key, token }, Pass::presented);
            gate.observe_failure(line, presented, &error::as_sign_in(&error)).await;
        }
        Err(error)
    }
}

pub fn parse_domain(text: &str) -> Result<Arc<str>> {
    let is_port = |port: &str| port.parse::<u16>().is_ok();
    let name = text.split_once(':').filter(|(_, port)| is_port(port)).map_or(text, |(name, _)| name);
    let is_label = |label: &str| !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    let name = name.trim_end_matches('.');
    if !name.split('.').all(is_label) || name.parse::<IpAddr>().is_ok() {
        return Err(Code::InvalidArgument.because(format!("{text:?} is not a domain; give a name like s3.example.com")));
    }
    Ok(name.to_ascii_lowercase().into())
}

async fn run(call: &Call, route: &Route) -> Reply {
    if let Some(pass) = &call.signed.pass {
        return Box::pin(tables::serve(call, route.name, pass)).await;
    }
    let reply = async { guard::check_features(&call.head).map(|()| (route.run)(call))?.await }.await;
    let failure = reply.as_ref().err().map(error::as_model);
    call.observe(route.name, call.head.subject(), failure.as_ref(), length(&reply));
    reply
}

fn answer(reply: Reply, request_id: &str) -> Response {
    reply.unwrap_or_else(|error| error::response(&error, request_id))
}

/// Keeps a client from timing out as AWS does: with a 200, then spaces, then the result or the error.
async fn with_keep_alive(mut work: BoxFuture<'static, Response>) -> Response {
    if let Ok(response) = timeout(limits::SILENCE, &mut work).await {
        return response;
    }
    let rest = futures::stream::unfold(Some(work), |work| async move {
        let mut work = work?;
        Some(match timeout(limits::SILENCE, &mut work).await {
            Ok(response) => {
                if let Some(error) = response.extensions().get::<Error>() {
                    tracing::warn!(reason = error.chain(), "a slow request failed after its 200 was sent");
                }
                let document = axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
                (document.slice(xml::DECLARATION.len().min(document.len())..), None)
            }
            Err(_) => (Bytes::from_static(b" "), Some(work)),
        })
    });
    let pieces = futures::stream::iter([Bytes::from_static(xml::DECLARATION.as_bytes())]).chain(rest);
    let frames = pieces.map(|piece| Ok::<_, Infallible>(Frame::data(piece)));
    let mut response = Response::new(Body::new(StreamBody::new(frames)));
    set(&mut response, CONTENT_TYPE, "application/xml");
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn slow_work_sends_spaces_and_then_its_error_as_one_document() {
        let response = with_keep_alive(Box::pin(async {
            tokio::time::sleep(limits::SILENCE * 7 / 2).await;
            answer(Err(Code::InvalidPart.because("no such part").into()), "7")
        }))
        .await;
        assert_eq!(response.status(), 200);
        let error = "<Error><Code>InvalidPart</Code><Message>no such part</Message><RequestId>7</RequestId></Error>";
        let body = http_body_util::BodyExt::collect(response.into_body()).await.unwrap().to_bytes();
        assert_eq!(body, format!("{}  {error}", xml::DECLARATION));
    }

    #[test]
    fn a_domain_is_a_name_with_or_without_a_port() {
        assert_eq!(&*parse_domain("S3.Example.com.:9000").unwrap(), "s3.example.com");
        for bad in ["", "https://s3.example.com", "*.example.com", "a..b", "127.0.0.1"] {
            assert!(parse_domain(bad).is_err(), "{bad}");
        }
    }
}
