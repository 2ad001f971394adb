//! Mutual TLS between the members of a cluster, from one shared secret.
//!
//! The secret seeds the key of a certificate authority. Each process signs a certificate of its
//! own with it when it starts, and accepts only peers whose certificate that authority signed. So
//! the secret never crosses the network, and there is no certificate to renew or to name hosts in.
//!
//! A file may hold several secrets, one per line. The first signs and all are trusted, which lets
//! a running cluster change its secret.

use std::{str::FromStr, sync::Arc};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PKCS_ED25519,
};
use ring::hmac;
use tokio_rustls::rustls::{
    RootCertStore, ServerConfig, crypto::CryptoProvider, pki_types::PrivatePkcs8KeyDer,
    server::WebPkiClientVerifier, version::TLS13,
};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use crate::Dialer;

/// Anyone who reaches a node gets a signature to test guesses against, so it must be long.
const SECRET_BYTES_MIN: usize = 32;
/// The name in every member's certificate. It is never looked up.
const MEMBER: &str = "member.nearby.invalid";
/// What stands before the 32 bytes of an Ed25519 key in PKCS #8 (RFC 8410, section 7).
const PKCS8_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// What a member needs to prove itself, and to check others.
pub struct Membership {
    pub dialer: Dialer,
    /// For a node's port.
    pub acceptor: Arc<ServerConfig>,
}

impl FromStr for Membership {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let secrets = Vec::from_iter(text.trim_start_matches('\u{feff}').split_whitespace());
        if secrets.is_empty() || secrets.iter().any(|s| s.len() < SECRET_BYTES_MIN) {
            return Err(format!(
                "a secret is {SECRET_BYTES_MIN} or more random characters without spaces, \
                 such as `openssl rand -hex 24` prints"
            ));
        }
        Self::derive(&secrets).map_err(|error| error.to_string())
    }
}

impl Membership {
    fn derive(secrets: &[&str]) -> Result<Self, Box<dyn std::error::Error>> {
        let authorities: Vec<_> = secrets.iter().map(authority).collect::<Result<_, _>>()?;
        let key = KeyPair::generate_for(&PKCS_ED25519)?;
        let certificate =
            CertificateParams::new([MEMBER.into()])?.signed_by(&key, &authorities[0])?;

        let tls = ClientTlsConfig::new()
            .domain_name(MEMBER)
            .ca_certificates(authorities.iter().map(|a| Certificate::from_pem(a.pem())))
            .identity(Identity::from_pem(certificate.pem(), key.serialize_pem()));

        let provider = tls_provider();
        let mut roots = RootCertStore::empty();
        for authority in &authorities {
            roots.add(authority.der().clone())?;
        }
        let members = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let mut acceptor = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(members.build()?)
            .with_single_cert(vec![certificate.into()], key.into())?;
        acceptor.alpn_protocols = vec![b"h2".into()];
        Ok(Self {
            dialer: Dialer { tls: Some(tls) },
            acceptor: acceptor.into(),
        })
    }
}

/// The cryptography of every TLS connection.
#[expect(
    deprecated,
    reason = "ring lacks only post-quantum key exchange, and is far quicker to build"
)]
pub fn tls_provider() -> Arc<CryptoProvider> {
    tokio_rustls::rustls::crypto::ring::default_provider().into()
}

fn authority(secret: &&str) -> Result<CertifiedIssuer<'static, KeyPair>, rcgen::Error> {
    let secret = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
    let seed = hmac::sign(&secret, b"nearby cluster authority, version 1");
    let key = PrivatePkcs8KeyDer::from([PKCS8_PREFIX, seed.as_ref()].concat());
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    (params.distinguished_name).push(DnType::CommonName, "nearby cluster");
    CertifiedIssuer::self_signed(params, KeyPair::try_from(&key)?)
}
