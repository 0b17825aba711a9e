//! Whose certificate a PostgreSQL server may show, and which one we show.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use rustls_platform_verifier::BuilderVerifierExt;

use crate::plumbing::files::read_text;

pub(super) enum Trust {
    /// As in libpq's `prefer` and `require`: encrypted, but to whoever answers.
    Anyone,
    System,
    File(PathBuf),
}

/// PEM files.
pub(super) struct Identity {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Trust {
    pub(super) fn client(&self, identity: Option<&Identity>) -> Result<ClientConfig> {
        let provider = Arc::new(crypto::aws_lc_rs::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let builder =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let builder = match self {
            Self::Anyone => builder
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(AnyCertificate(algorithms))),
            Self::System => builder.with_platform_verifier()?,
            Self::File(path) => {
                let (pem, mut roots) = (read_text(path)?, RootCertStore::empty());
                roots.add_parsable_certificates(
                    CertificateDer::pem_slice_iter(pem.as_bytes()).flatten(),
                );
                ensure!(
                    !roots.is_empty(),
                    "sslrootcert {} holds no PEM certificate",
                    path.display()
                );
                builder.with_root_certificates(roots)
            }
        };
        let Some(Identity { certificate, key }) = identity else {
            return Ok(builder.with_no_client_auth());
        };
        let chain: Vec<_> =
            CertificateDer::pem_slice_iter(read_text(certificate)?.as_bytes()).flatten().collect();
        ensure!(!chain.is_empty(), "sslcert {} holds no PEM certificate", certificate.display());
        let private = PrivateKeyDer::from_pem_slice(read_text(key)?.as_bytes()).ok();
        let private = private
            .with_context(|| format!("sslkey {} holds no unencrypted PEM key", key.display()))?;
        builder
            .with_client_auth_cert(chain, private)
            .context("sslcert and sslkey cannot be used together")
    }
}

#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
