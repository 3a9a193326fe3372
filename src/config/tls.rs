//! The listener's certificate.

use std::sync::Arc;

use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::{Error, InconsistentKeys, ServerConfig};

use crate::toml_reader::Section;

pub(super) fn read(section: &mut Section<'_>) -> Option<Arc<ServerConfig>> {
    if !section.has("cert_file") || !section.has("key_file") {
        section.problem("", "needs cert_file and key_file");
    }
    let chain = section.certificates("cert_file");
    let Ok(key) = PrivateKeyDer::from_pem_slice(section.file("key_file")?.as_bytes()) else {
        section.problem("key_file", "holds no PEM private key without a passphrase");
        return None;
    };
    if chain.is_empty() {
        return None;
    }
    let built = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    let report = |error| match error {
        Error::InconsistentKeys(InconsistentKeys::KeyMismatch) => {
            section.problem("key_file", "is not the key of the first certificate in cert_file")
        }
        other => section.problem("", format_args!("the certificate or its key cannot be used: {other}")),
    };
    let mut config = built.map_err(report).ok()?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Some(Arc::new(config))
}
