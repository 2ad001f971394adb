//! A self-signed certificate for the loopback address.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use tokio_rustls::{
    TlsConnector,
    rustls::{ClientConfig, RootCertStore},
};

pub struct Certificate {
    certificate: rcgen::Certificate,
    pub file: PathBuf,
    pub key_file: PathBuf,
}

impl Certificate {
    pub fn create(dir: &Path) -> Result<Self> {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into(), "localhost".into()])?;
        let (file, key_file) = (dir.join("tls.crt"), dir.join("tls.key"));
        fs::write(&file, made.cert.pem())?;
        fs::write(&key_file, made.signing_key.serialize_pem())?;
        Ok(Self {
            certificate: made.cert,
            file,
            key_file,
        })
    }

    pub fn pem(&self) -> Vec<u8> {
        self.certificate.pem().into()
    }

    pub fn connector(&self) -> Result<TlsConnector> {
        let mut roots = RootCertStore::empty();
        roots.add(self.certificate.der().clone())?;
        #[expect(
            deprecated,
            reason = "this picks ring, the one provider that is built in"
        )]
        let config = ClientConfig::builder().with_root_certificates(roots);
        Ok(Arc::new(config.with_no_client_auth()).into())
    }
}
