//! The one choice of TLS cryptography, for every client and listener.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

/// Gives the provider, and makes it the default for libraries that look for one.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but it needs only a C compiler to build")]
pub fn tls_provider() -> Arc<CryptoProvider> {
    let provider = rustls::crypto::ring::default_provider();
    provider.clone().install_default().err().unwrap_or_else(|| Arc::new(provider))
}
