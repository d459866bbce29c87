//! HTTP clients, one for each choice of certificates.

use std::collections::HashMap;
use std::sync::Arc;

use document::SecretText;
use parking_lot::Mutex;
use reqwest::{Client, ClientBuilder, Identity};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

use crate::{CacheKey, Error, client_builder};

const MAX_CLIENTS: usize = 32;

#[derive(Default)]
pub(crate) struct Clients(Mutex<HashMap<CacheKey, Client>>);

impl Clients {
    /// It trusts the system's certificate authorities, or only those in `authority`. `identity` is
    /// a client certificate with its key. Both are PEM.
    pub fn get(
        &self,
        authority: Option<&str>,
        identity: Option<&SecretText>,
    ) -> Result<Client, Error> {
        let identity = identity.map(SecretText::expose);
        let key = CacheKey::of([&*format!("{authority:?}"), identity.unwrap_or_default()]);
        if let Some(client) = self.0.lock().get(&key) {
            return Ok(client.clone());
        }
        let builder = with_certificates(client_builder(), authority, identity)?;
        let built = builder
            .redirect(reqwest::redirect::Policy::none())
            .user_agent("flux-sops")
            .build();
        let client = built.map_err(|_| {
            Error::new("TLS cannot be set up; check the CA roots and the certificates")
        })?;
        let mut clients = self.0.lock();
        if clients.len() >= MAX_CLIENTS {
            clients.clear();
        }
        clients.insert(key, client.clone());
        Ok(client)
    }
}

fn unusable_identity<Cause>(_: Cause) -> Error {
    Error::new(
        "the client certificate and its key must be PEM, belong together, and have no passphrase",
    )
}

fn with_certificates(
    builder: ClientBuilder,
    authority: Option<&str>,
    identity: Option<&str>,
) -> Result<ClientBuilder, Error> {
    let Some(authority) = authority else {
        return Ok(match identity {
            Some(pem) => {
                builder.identity(Identity::from_pem(pem.as_bytes()).map_err(unusable_identity)?)
            }
            None => builder,
        });
    };
    let verifier = GivenAuthority::read(authority)
        .ok_or_else(|| Error::new("the CA is not a PEM certificate"))?;
    let config = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .expect("the default provider has the default versions")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let config = match identity {
        Some(pem) => {
            let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(unusable_identity)?;
            let chain = certificates(pem).ok_or(()).map_err(unusable_identity)?;
            config
                .with_client_auth_cert(chain, key)
                .map_err(unusable_identity)?
        }
        None => config.with_no_client_auth(),
    };
    Ok(builder.tls_backend_preconfigured(config))
}

fn certificates(pem: &str) -> Option<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_slice_iter(pem.as_bytes())
        .map(Result::ok)
        .collect()
}

/// Verifies as usual, but as Go does, it also accepts a server whose own certificate is given as
/// the CA. `openssl req -x509` marks such a certificate as a CA's, and webpki refuses that of a
/// server.
#[derive(Debug)]
struct GivenAuthority {
    certificates: Vec<CertificateDer<'static>>,
    usual: Arc<WebPkiServerVerifier>,
}

impl GivenAuthority {
    fn read(pem: &str) -> Option<Self> {
        let certificates = certificates(pem)?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        let usual =
            WebPkiServerVerifier::builder_with_provider(roots.into(), default_provider().into())
                .build()
                .ok()?;
        Some(Self {
            certificates,
            usual,
        })
    }
}

/// webpki has checked the dates by the time that it reports either of these.
fn is_about_the_chain(error: &rustls::Error) -> bool {
    match error {
        rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer) => true,
        rustls::Error::InvalidCertificate(CertificateError::Other(other)) => {
            matches!(
                other.0.downcast_ref(),
                Some(webpki::Error::CaUsedAsEndEntity)
            )
        }
        _ => false,
    }
}

impl ServerCertVerifier for GivenAuthority {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self
            .usual
            .verify_server_cert(server, intermediates, name, ocsp_response, now)
        {
            Err(error) if is_about_the_chain(&error) && self.certificates.contains(server) => {
                verify_server_name(&ParsedCertificate::try_from(server)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            outcome => outcome,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.usual
            .verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.usual
            .verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
