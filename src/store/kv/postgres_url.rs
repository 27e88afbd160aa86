//! Reads a PostgreSQL URL, giving `sslmode` and `sslrootcert` the meaning they have in `psql`.
//!
//! No message made here repeats the URL, which may hold a password.

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::Cause;
use crate::model::{Code, Result, tls_provider};

/// Whose certificates to accept.
#[derive(Debug, PartialEq, Eq)]
pub enum Trust {
    Anyone,
    System,
    File(String),
}

pub fn parse(url: &str) -> Result<(Config, Trust)> {
    let (base, query) = url.split_once('?').unwrap_or((url, ""));
    let (mut mode, mut roots, mut others) = ("prefer", None, Vec::new());
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        match pair.split_once('=') {
            Some(("sslmode", value)) => mode = value,
            Some(("sslrootcert", value)) => roots = Some(percent_decode_str(value).decode_utf8_lossy().into_owned()),
            _ => others.push(pair),
        }
    }
    let mut config: Config = format!("{base}?{}", others.join("&")).parse().map_err(|_| {
        Code::InvalidArgument.because(
            "the catalog's URL is malformed or has an unknown option; \
             write postgres://USER:PASSWORD@HOST:PORT/DATABASE, with special characters percent-encoded",
        )
    })?;
    config.ssl_mode(match mode {
        "disable" => SslMode::Disable,
        "allow" | "prefer" => SslMode::Prefer,
        "require" | "verify-ca" | "verify-full" => SslMode::Require,
        _ => return Err(Code::InvalidArgument.because("sslmode must be disable, prefer, require or verify-full")),
    });
    let trust = match roots {
        Some(file) if file == "system" => Trust::System,
        Some(file) => Trust::File(file),
        None if mode.starts_with("verify") => Trust::System,
        None => Trust::Anyone,
    };
    Ok((config, trust))
}

/// The hosts and the database, and nothing else.
pub fn describe(url: &str) -> String {
    let Ok((config, _)) = parse(url) else { return "postgres://".to_owned() };
    let hosts =
        config.get_hosts().iter().enumerate().map(|(index, host)| match (host, config.get_ports().get(index)) {
            (Host::Tcp(name), Some(port)) => format!("{name}:{port}"),
            (Host::Tcp(name), None) => name.clone(),
            (Host::Unix(folder), _) => folder.display().to_string(),
        });
    format!("postgres://{}/{}", hosts.collect::<Vec<_>>().join(","), config.get_dbname().unwrap_or_default())
}

pub fn connector(trust: &Trust) -> Result<MakeRustlsConnect, Cause> {
    let builder = ClientConfig::builder_with_provider(tls_provider()).with_safe_default_protocol_versions()?;
    let builder = match trust {
        Trust::System => {
            let found = MakeRustlsConnect::with_native_certs();
            return Ok(found.map_err(|_| "this system has no root certificates; give sslrootcert=FILE")?.0);
        }
        Trust::File(file) => {
            let unreadable = |error| format!("cannot read the certificates in {file}: {error}");
            let mut roots = RootCertStore::empty();
            for certificate in CertificateDer::pem_file_iter(file).map_err(unreadable)? {
                roots.add(certificate.map_err(unreadable)?)?;
            }
            builder.with_root_certificates(roots)
        }
        Trust::Anyone => {
            let verifier = AnyCertificate(tls_provider().signature_verification_algorithms);
            builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier))
        }
    };
    Ok(MakeRustlsConnect::new(builder.with_no_client_auth()))
}

/// Encryption without identity, which is what `prefer` and `require` ask for.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

type Verified<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Verified<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        verify_tls12_signature(message, certificate, signed, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        verify_tls13_signature(message, certificate, signed, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
