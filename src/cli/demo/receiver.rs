//! The other end of the demo's webhook, on a loopback port. It takes each POST, and lists the latest for any GET.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context as _, Result};
use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::{BodyExt as _, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

const KEPT: usize = 20;
const BODY_BYTES: usize = 1 << 20;

type Taken = Mutex<VecDeque<Bytes>>;

pub struct Receiver {
    pub address: SocketAddr,
    _accepting: AbortOnDropHandle<()>,
}

impl Receiver {
    pub async fn start() -> Result<Self> {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await;
        let socket = socket.context("cannot listen on 127.0.0.1 for the demo's webhook")?;
        Ok(Self { address: socket.local_addr()?, _accepting: AbortOnDropHandle::new(tokio::spawn(accept(socket))) })
    }

    pub fn url(&self) -> String {
        format!("http://{}/", self.address)
    }
}

async fn accept(socket: TcpListener) {
    let taken = Arc::new(Taken::default());
    while let Ok((stream, _)) = socket.accept().await {
        let taken = taken.clone();
        let service = service_fn(move |request| answer(taken.clone(), request));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn answer(taken: Arc<Taken>, request: Request<Incoming>) -> Result<Response<Full<Bytes>>> {
    if request.method() != Method::POST {
        let lines: Vec<u8> = taken.lock().iter().flat_map(|body| body.iter().chain(b"\n")).copied().collect();
        return Ok(Response::new(lines.into()));
    }
    let body = Limited::new(request.into_body(), BODY_BYTES).collect().await.map_err(anyhow::Error::from_boxed)?;
    let mut taken = taken.lock();
    if taken.len() == KEPT {
        taken.pop_front();
    }
    taken.push_back(body.to_bytes());
    Ok(Response::default())
}
