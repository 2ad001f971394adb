//! A plain HTTP client, and exchanges of raw bytes with or without TLS.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use serde_json::Value;
use tokio_rustls::rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned,
    pki_types::{CertificateDer, pem::PemObject},
};

pub struct Peer<'a> {
    pub address: &'a str,
    /// The PEM certificate to trust. Without it, there is no TLS.
    pub trusted: Option<&'a str>,
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl<'a> Peer<'a> {
    pub fn plain(address: &'a str) -> Self {
        Self {
            address,
            trusted: None,
        }
    }

    /// What the server says until it closes or breaks the connection.
    pub fn exchange(&self, request: &str) -> String {
        fn over(mut stream: impl Read + Write, request: &str) -> String {
            let mut answer = Vec::new();
            _ = stream.write_all(request.as_bytes());
            _ = stream.read_to_end(&mut answer);
            String::from_utf8_lossy(&answer).into_owned()
        }
        let socket = TcpStream::connect(self.address).unwrap();
        let Some(pem) = self.trusted else {
            return over(socket, request);
        };
        let mut roots = RootCertStore::empty();
        let trusted = CertificateDer::from_pem_slice(pem.as_bytes());
        roots.add(trusted.unwrap()).unwrap();
        let config = ClientConfig::builder_with_provider(nearby_link::tls_provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        let tls = ClientConnection::new(config.into(), "127.0.0.1".try_into().unwrap());
        over(StreamOwned::new(tls.unwrap(), socket), request)
    }

    /// `line` is a method and a path.
    pub fn http(&self, line: &str, headers: &[&str], body: &str) -> Response {
        let headers = String::from_iter(headers.iter().map(|header| format!("{header}\r\n")));
        let length = body.len();
        let request = format!("{line} HTTP/1.0\r\n{headers}Content-Length: {length}\r\n\r\n{body}");
        let answer = self.exchange(&request);
        let (head, body) = answer.split_once("\r\n\r\n").expect(line);
        Response {
            status: head[9..12].parse().unwrap(),
            head: head.to_owned(),
            body: body.to_owned(),
        }
    }
}

impl Response {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).expect(&self.body)
    }
}
