//! Decodes `aws-chunked` bodies, signed or not, without holding a chunk: some SDKs send a whole file as one.
//!
//! Data is passed on before its chunk's signature is checked. That is safe because the stream ends in an error unless
//! every signature held, and the gate stores nothing from a stream that fails.

use std::sync::{Arc, OnceLock};

use bytes::{Buf as _, Bytes};
use sha2::{Digest as _, Sha256};

use super::body::Inbound;
use super::limits;
use crate::model::sigv4::{SigningKey, is_signature};
use crate::model::{ByteStream, Code, Error, Hash, Result};

/// Checks a chain of signatures, each of which covers the one before.
#[derive(Clone)]
pub struct Signer {
    key: SigningKey,
    previous: String,
}

impl Signer {
    pub fn new(key: SigningKey, seed: &str) -> Self {
        Self { key, previous: seed.to_owned() }
    }

    fn check_chunk(&mut self, data: Hash, signature: &str) -> Result<()> {
        self.check("-PAYLOAD", &format!("{}\n{data}", Hash::of(b"")), signature)
    }

    fn check(&mut self, kind: &str, hashes: &str, signature: &str) -> Result<()> {
        let computed = self.key.sign_text(kind, &format!("{}\n{hashes}", self.previous));
        if !is_signature(&signature.to_ascii_lowercase(), computed) {
            return Err(
                Code::SignatureDoesNotMatch.because("the signature of a chunk or trailer of the body does not match")
            );
        }
        signature.clone_into(&mut self.previous);
        Ok(())
    }
}

/// The trailer that a request announced. Its value is known once the body has ended.
#[derive(Clone)]
pub struct Trailer {
    pub name: &'static str,
    pub value: Arc<OnceLock<String>>,
}

pub fn decode(source: Inbound, signer: Option<Signer>, trailer: Option<Trailer>) -> ByteStream {
    let decoder = Decoder { source, buffer: Bytes::new(), chunk: None, signer, trailer };
    Box::pin(futures::stream::try_unfold(decoder, |mut decoder| async move {
        Ok(decoder.next().await?.map(|bytes| (bytes, decoder)))
    }))
}

struct Decoder {
    source: Inbound,
    buffer: Bytes,
    chunk: Option<Chunk>,
    signer: Option<Signer>,
    trailer: Option<Trailer>,
}

struct Chunk {
    left: usize,
    signature: String,
    hasher: Sha256,
}

impl Decoder {
    async fn next(&mut self) -> Result<Option<Bytes>> {
        let mut chunk = match self.chunk.take() {
            Some(chunk) => chunk,
            None => self.open_chunk().await?,
        };
        if chunk.left == 0 {
            self.close_chunk(chunk)?;
            self.read_trailers().await?;
            return Ok(None);
        }
        if !self.fill().await? {
            return Err(cut_short());
        }
        let data = self.buffer.split_to(chunk.left.min(self.buffer.len()));
        chunk.left -= data.len();
        if self.signer.is_some() {
            chunk.hasher.update(&data);
        }
        if chunk.left > 0 {
            self.chunk = Some(chunk);
        } else if self.line().await?.ok_or_else(cut_short)?.is_empty() {
            self.close_chunk(chunk)?;
        } else {
            return Err(malformed("a chunk is longer than its header says"));
        }
        Ok(Some(data))
    }

    async fn open_chunk(&mut self) -> Result<Chunk> {
        let line = self.line().await?.ok_or_else(cut_short)?;
        let (size, signature) = line.split_once(";chunk-signature=").unwrap_or((&line, ""));
        let left = usize::from_str_radix(size, 16).map_err(|_| malformed("a chunk must start with its size in hex"))?;
        Ok(Chunk { left, signature: signature.to_owned(), hasher: Sha256::new() })
    }

    fn close_chunk(&mut self, chunk: Chunk) -> Result<()> {
        self.signer.as_mut().map_or(Ok(()), |signer| signer.check_chunk(chunk.hasher.into(), &chunk.signature))
    }

    async fn read_trailers(&mut self) -> Result<()> {
        let (mut value, mut signature) = (None, String::new());
        let mut lines = 0;
        while let Some(line) = self.line().await? {
            lines += 1;
            let (name, text) = line.split_once(':').unwrap_or((&line, ""));
            if self.trailer.as_ref().is_some_and(|trailer| name.eq_ignore_ascii_case(trailer.name)) {
                value = Some(text.trim().to_owned());
            } else if name == "x-amz-trailer-signature" {
                signature = text.trim().to_owned();
            } else if !line.is_empty() {
                return Err(malformed("only the trailer named in x-amz-trailer may follow the last chunk"));
            }
            if lines > limits::TRAILER_LINES {
                return Err(malformed("too many lines follow the last chunk"));
            }
        }
        let Some(trailer) = &self.trailer else { return Ok(()) };
        let value = value.ok_or_else(|| malformed("the trailer named in x-amz-trailer is missing"))?;
        if let Some(signer) = &mut self.signer {
            let hash = Hash::of(format!("{}:{value}\n", trailer.name).as_bytes());
            signer.check("-TRAILER", &hash.to_string(), &signature)?;
        }
        trailer.value.get_or_init(|| value);
        Ok(())
    }

    /// The next line without its ending, or `None` at the end of the body.
    async fn line(&mut self) -> Result<Option<String>> {
        let mut line = Vec::new();
        while !line.ends_with(b"\n") && self.fill().await? {
            let taken = self.buffer.iter().position(|byte| *byte == b'\n').map_or(self.buffer.len(), |at| at + 1);
            if line.len() + taken > limits::CHUNK_LINE_BYTES {
                return Err(malformed("a chunk's header or a trailer is too long"));
            }
            line.extend_from_slice(&self.buffer[..taken]);
            self.buffer.advance(taken);
        }
        Ok((!line.is_empty()).then(|| String::from_utf8_lossy(&line).trim_end_matches(['\r', '\n']).to_owned()))
    }

    /// Whether any bytes are left.
    async fn fill(&mut self) -> Result<bool> {
        if self.buffer.is_empty() {
            self.buffer = self.source.next().await?.unwrap_or_default();
        }
        Ok(!self.buffer.is_empty())
    }
}

fn cut_short() -> Error {
    Code::IncompleteBody.because("the aws-chunked body ends before its last, empty chunk; send it again")
}

fn malformed(fault: &str) -> Error {
    Code::InvalidRequest.because(format!("the aws-chunked body is malformed: {fault}"))
}

#[cfg(test)]
mod tests {
    use futures::TryStreamExt as _;

    use super::*;

    /// The key and the signatures are those of the worked example in the AWS reference.
    #[tokio::test]
    async fn the_published_example_with_a_signed_trailer_is_accepted() {
        let signer = Signer::new(
            SigningKey::new(
                "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY",
                "20130524T000000Z",
                "20130524/us-east-1/s3/aws4_request",
            ),
            "106e2a8a18243abcf37539882f36619c00e2dfc72633413f02d3b74544bfeb8e",
        );
        let (first, second) = ("a".repeat(0x10000), "a".repeat(0x400));
        let body = format!(
            "10000;chunk-signature=b474d8862b1487a5145d686f57f013e54db672cee1c953b3010fb58501ef5aa2\r\n{first}\r\n\
             400;chunk-signature=1c1344b170168f8e65b41376b44b20fe354e373826ccbbe2c1d40a8cae51e5c7\r\n{second}\r\n\
             0;chunk-signature=2ca2aba2005185cf7159c6277faf83795951dd77a3a99e6e65d5c9f85863f992\r\n\
             x-amz-checksum-crc32c:sOO8/Q==\r\n\
             x-amz-trailer-signature:d81f82fc3505edab99d459891051a732e8730629a2e4a59689829ca17fe2e435\r\n\r\n"
        );
        let trailer = Trailer { name: "x-amz-checksum-crc32c", value: Arc::default() };
        let decoded = decode(Inbound::new(body.into()), Some(signer), Some(trailer.clone()));
        assert_eq!(decoded.try_collect::<Vec<_>>().await.unwrap(), [first, second]);
        assert_eq!(trailer.value.get().unwrap(), "sOO8/Q==");
    }
}
