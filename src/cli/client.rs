//! The signed client that commands reach the gateway with. A refusal comes back as an [`api::Problem`].

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use futures::Stream;
use http::Method;
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::{Host, Url};

use crate::api::signature::KeyPair;
use crate::api::{self, Failure};
use crate::gate::Page;
use crate::model::{Clock as _, SystemClock, tls_provider};
use crate::server::{self, RootKey};

pub use crate::model::sigv4::encode as segment;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// For a request without a query or without a body.
pub const NOTHING: &Nothing = &Nothing {};

#[derive(Serialize)]
pub struct Nothing {}

#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub struct Connection {
    /// The gateway to call, as LAKEGATE_ACCESS_KEY and LAKEGATE_SECRET_KEY [default: http://127.0.0.1:9000]
    #[arg(long, global = true, env = "LAKEGATE_ENDPOINT", value_name = "URL")]
    endpoint: Option<String>,
    /// The server's data folder; without a key in the variables, commands use the root key saved there
    #[arg(long, global = true, env = "LAKEGATE_DATA", default_value = "./lakegate-data", value_name = "DIR")]
    pub data: PathBuf,
    /// Certificates in PEM to trust for the endpoint, in place of the system's
    #[arg(long, global = true, env = "LAKEGATE_CA_BUNDLE", value_name = "FILE")]
    ca_bundle: Option<PathBuf>,
}

impl Connection {
    pub fn client(&self) -> Result<Client> {
        let default = format!("http://{}", server::DEFAULT_LISTEN);
        Client::new(self.endpoint.as_deref().unwrap_or(&default), self.key()?, self.ca_bundle.as_deref())
    }

    /// Half a key, or an empty one, is an error: a job whose secret went missing must not run as root.
    fn key(&self) -> Result<KeyPair> {
        match (std::env::var("LAKEGATE_ACCESS_KEY"), std::env::var("LAKEGATE_SECRET_KEY")) {
            (Ok(access_key), Ok(secret_key)) if !access_key.is_empty() && !secret_key.is_empty() => {
                Ok(KeyPair { access_key, secret_key })
            }
            (Err(_), Err(_)) => RootKey::find(&self.data)?.map(|root| root.pair).with_context(|| {
                format!(
                    "there is no key to sign with: set LAKEGATE_ACCESS_KEY and LAKEGATE_SECRET_KEY, or point --data \
                     at the folder of `lakegate serve` (no root key is saved in {})",
                    self.data.display()
                )
            }),
            _ => bail!("set both LAKEGATE_ACCESS_KEY and LAKEGATE_SECRET_KEY, or unset both to use the saved root key"),
        }
    }
}

/// The request got no answer from a gateway, so it may or may not have taken effect.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unreachable(String);

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    endpoint: Url,
    key: KeyPair,
}

impl Client {
    pub fn new(endpoint: &str, key: KeyPair, ca_bundle: Option<&std::path::Path>) -> Result<Self> {
        let plain = |url: &Url| matches!(url.scheme(), "http" | "https") && &url[url::Position::BeforePath..] == "/";
        let endpoint = Url::parse(endpoint).ok().filter(plain).with_context(|| {
            format!("the endpoint {endpoint:?} must be a scheme and a host, such as http://127.0.0.1:9000")
        })?;
        let mut http = http_client(&endpoint);
        if let Some(path) = ca_bundle {
            let unreadable = || format!("cannot read PEM certificates from {}", path.display());
            let pem = std::fs::read(path).with_context(unreadable)?;
            let certificates = reqwest::Certificate::from_pem_bundle(&pem).with_context(unreadable)?;
            ensure!(!certificates.is_empty(), unreadable());
            http = http.tls_certs_only(certificates);
        }
        Ok(Self { http: http.build().context("cannot set up an HTTP client")?, endpoint, key })
    }

    pub fn with_key(&self, key: KeyPair) -> Self {
        Self { key, ..self.clone() }
    }

    /// The scheme, host and port, without a final slash.
    pub fn endpoint(&self) -> String {
        self.endpoint.origin().ascii_serialization()
    }

    /// `path` is below the API's root, with any name in it passed through [`segment`].
    pub async fn get<T: DeserializeOwned>(&self, path: &str, query: &impl Serialize) -> Result<T> {
        decode(self.call(Method::GET, path, query, Vec::new()).await?).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        decode(self.call(Method::POST, path, NOTHING, serde_json::to_vec(body)?).await?).await
    }

    pub async fn put<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        decode(self.call(Method::PUT, path, NOTHING, serde_json::to_vec(body)?).await?).await
    }

    pub async fn delete<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        decode(self.call(Method::DELETE, path, NOTHING, Vec::new()).await?).await
    }

    /// The pages of a list, each fetched when it is wanted.
    pub fn pages<'a, T: DeserializeOwned>(
        &'a self,
        path: &'a str,
        query: &'a impl Serialize,
    ) -> impl Stream<Item = Result<Vec<T>>> + 'a {
        futures::stream::try_unfold(Some(None), move |after: Option<Option<String>>| async move {
            let Some(after) = after else { return Ok(None) };
            let mut query = serde_json::to_value(query)?;
            query["after"] = after.into();
            if let Some(fields) = query.as_object_mut() {
                fields.retain(|_, value| !value.is_null());
            }
            let page: Page<T> = self.get(path, &query).await?;
            Ok(Some((page.items, page.next.map(Some))))
        })
    }

    /// A successful reply of the API whose body is still to be read, for those that stream.
    pub async fn call(
        &self,
        method: Method,
        path: &str,
        query: &impl Serialize,
        body: Vec<u8>,
    ) -> Result<reqwest::Response> {
        let response = self.send(method, &format!("{}{path}", api::ROOT), query, body).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let endpoint = self.endpoint();
        Err(match response.json::<Failure>().await {
            Ok(failure) => failure.error.into(),
            Err(_) if status.is_server_error() => Unreachable(format!("{endpoint} answered {status}")).into(),
            Err(_) => anyhow!("{endpoint} answered {status}, and not as lakegate does; check LAKEGATE_ENDPOINT"),
        })
    }

    /// Signs and sends a request for any encoded path, S3's included.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        query: &impl Serialize,
        body: Vec<u8>,
    ) -> Result<reqwest::Response> {
        let mut request = self.http.request(method, self.endpoint.join(path)?).query(query).build()?;
        *request.headers_mut() = self.key.sign(request.method(), request.url(), &body, SystemClock.now())?;
        *request.body_mut() = Some(body.into());
        self.http.execute(request).await.map_err(|error| {
            let cause = anyhow::Error::from(error).root_cause().to_string();
            let remedy = if cause.contains("certificate") {
                "name the certificate to trust with --ca-bundle"
            } else {
                "start one with `lakegate serve`, or set LAKEGATE_ENDPOINT"
            };
            Unreachable(format!("cannot reach a gateway at {} ({cause}); {remedy}", self.endpoint())).into()
        })
    }
}

/// The beginnings of a client for `endpoint`.
fn http_client(endpoint: &Url) -> reqwest::ClientBuilder {
    tls_provider();
    let client = reqwest::Client::builder()
        .user_agent(concat!("lakegate/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT);
    let loopback = match endpoint.host() {
        Some(Host::Ipv4(ip)) => ip.is_loopback(),
        Some(Host::Ipv6(ip)) => ip.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    let client = if loopback { client.no_proxy() } else { client };
    // Loading the system's roots takes time, and fails on a machine that has none.
    if endpoint.scheme() == "http" { client.tls_certs_only([]) } else { client }
}

async fn decode<T: DeserializeOwned>(response: reqwest::Response) -> Result<T> {
    let bytes = response.bytes().await.map_err(|cause| Unreachable(format!("the reply broke off: {cause}")))?;
    serde_json::from_slice(&bytes)
        .context("the reply is not one that this version of lakegate knows; check LAKEGATE_ENDPOINT and its version")
}
