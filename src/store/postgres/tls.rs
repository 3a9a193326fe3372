//! TLS to the database, with libpq's options. Unlike libpq, no mode accepts a certificate that nobody vouches for.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_cert_signed_by_trust_anchor};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use rustls_platform_verifier::Verifier;
use tokio_postgres_rustls::MakeRustlsConnect;

/// In rustls's error for a certificate that `openssl x509 -req` has made without extensions.
pub(super) const VERSION_1: &str = "UnsupportedCertVersion";

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Tls {
    /// The only roots to trust.
    root_file: Option<String>,
    /// The client's certificate and key.
    identity_files: Option<(String, String)>,
    /// Whether the operator's own roots may vouch for a server under any name.
    takes_any_name: bool,
}

impl Tls {
    pub(super) fn new(
        mode: Option<&str>,
        root_file: Option<String>,
        certificate_file: Option<String>,
        key_file: Option<String>,
    ) -> Result<Self, String> {
        if certificate_file.is_some() != key_file.is_some() {
            return Err("sslcert and sslkey must be set together".to_owned());
        }
        let root_file = root_file.filter(|file| file != "system");
        let takes_any_name = mode == Some("verify-ca") || (mode == Some("require") && root_file.is_some());
        let tls = Self { root_file, identity_files: certificate_file.zip(key_file), takes_any_name };
        // So that `check` reports a file that cannot be used.
        if tls.names_files() && mode != Some("disable") {
            tls.connector(None)?;
        }
        Ok(tls)
    }

    pub(super) fn names_files(&self) -> bool {
        self.root_file.is_some() || self.identity_files.is_some()
    }

    pub(super) fn connector(&self, extra_roots: Option<&str>) -> Result<MakeRustlsConnect, String> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ClientConfig::builder_with_provider(Arc::clone(&provider))
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(self.verifier(extra_roots, provider)?);
        let Some((certificate_file, key_file)) = &self.identity_files else {
            return Ok(MakeRustlsConnect::new(builder.with_no_client_auth()));
        };
        let key = PrivateKeyDer::from_pem_file(key_file).map_err(|error| format!("sslkey {key_file}: {error}"))?;
        let config = builder.with_client_auth_cert(certificates("sslcert", certificate_file)?, key);
        Ok(MakeRustlsConnect::new(config.map_err(|error| match error.to_string() {
            cause if cause.contains(VERSION_1) => {
                "sslcert is of X.509 version 1; issue it again as version 3".to_owned()
            }
            cause => format!("sslcert and sslkey: {cause}"),
        })?))
    }

    fn verifier(
        &self,
        extra_roots: Option<&str>,
        provider: Arc<CryptoProvider>,
    ) -> Result<Arc<dyn ServerCertVerifier>, String> {
        let extra = CertificateDer::pem_slice_iter(extra_roots.unwrap_or_default().as_bytes());
        let mut own = extra.collect::<Result<Vec<_>, _>>().map_err(|error| format!("ca_file: {error}"))?;
        if let Some(file) = &self.root_file {
            own.extend(certificates("sslrootcert", file)?);
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(own.clone());
        let roots = Arc::new(roots);
        let by_name: Arc<dyn ServerCertVerifier> = if self.root_file.is_some() {
            let builder = WebPkiServerVerifier::builder_with_provider(Arc::clone(&roots), Arc::clone(&provider));
            builder.build().map_err(|error| format!("sslrootcert: {error}"))?
        } else {
            Arc::new(
                Verifier::new_with_extra_roots(own.clone(), Arc::clone(&provider))
                    .map_err(|error| error.to_string())?,
            )
        };
        Ok(if self.takes_any_name { Arc::new(AnyName { own, roots, provider, by_name }) } else { by_name })
    }
}

fn certificates(option: &str, file: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(format!("{option} {file} holds no PEM certificate")),
        found => found.map_err(|error| format!("{option} {file}: {error}")),
    }
}

/// `verify-ca`. Anybody can get a certificate from the system's roots, so with those the name still counts.
#[derive(Debug)]
struct AnyName {
    own: Vec<CertificateDer<'static>>,
    roots: Arc<RootCertStore>,
    provider: Arc<CryptoProvider>,
    by_name: Arc<dyn ServerCertVerifier>,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (parsed, algorithms) =
            (ParsedCertificate::try_from(certificate)?, self.provider.signature_verification_algorithms.all);
        // A self-signed certificate is often marked as a CA's, which no chain may end in.
        if self.own.iter().any(|own| own == certificate)
            || verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, algorithms).is_ok()
        {
            return Ok(ServerCertVerified::assertion());
        }
        self.by_name.verify_server_cert(certificate, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.by_name.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.by_name.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.by_name.supported_verify_schemes()
    }
}
