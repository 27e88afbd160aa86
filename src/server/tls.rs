//! TLS by rustls, for the listener.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::model::tls_provider;

pub fn acceptor(certificates: &Path, key: &Path) -> Result<TlsAcceptor> {
    let unreadable = |what, path: &Path| format!("cannot read a PEM {what} from {}", path.display());
    let chain = CertificateDer::pem_file_iter(certificates)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .with_context(|| unreadable("certificate", certificates))?;
    ensure!(!chain.is_empty(), unreadable("certificate", certificates));
    let private =
        PrivateKeyDer::from_pem_file(key).with_context(|| unreadable("private key without a passphrase", key))?;
    let mut config = rustls::ServerConfig::builder_with_provider(tls_provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, private)
        .with_context(|| {
            format!("the key in {} does not fit the certificate in {}", key.display(), certificates.display())
        })?;
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}
