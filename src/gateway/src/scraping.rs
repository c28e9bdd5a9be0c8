//! How the autoscaler reaches a replica's metrics page.

use std::error::Error;
use std::sync::{Arc, OnceLock};

use http::uri::Scheme;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, SignatureScheme};
use slimgate_control::Fetch;
use slimgate_model::Body;

use crate::client::{self, Client};

/// No client is made, and no authority read, before a scrape needs it.
pub(crate) fn fetch(verify_tls: bool) -> Fetch {
    let clients: [OnceLock<Result<Client, String>>; 2] = Default::default();
    Arc::new(move |request| {
        let is_tls = request.uri().scheme() == Some(&Scheme::HTTPS);
        let client = clients[usize::from(is_tls)].get_or_init(|| {
            let client = match is_tls && !verify_tls {
                true => credulous(),
                false => client::new(is_tls),
            };
            client.map_err(|error| format!("{error:#}"))
        });
        let sent = client.as_ref().map(|it| it.request(request));
        let sent = sent.map_err(String::clone);
        Box::pin(async move {
            let response = sent?.await.map_err(|error| root_cause(&error))?;
            Ok(response.map(Body::new))
        })
    })
}

fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

fn credulous() -> anyhow::Result<Client> {
    let builder = client::trusting(Vec::new())?;
    let mut tls = builder.with_no_client_auth();
    let verifier = AnyCertificate(tls.crypto_provider().signature_verification_algorithms);
    tls.dangerous().set_certificate_verifier(Arc::new(verifier));
    Ok(client::with(tls, false))
}

/// For `SlimFaas__AllowUnsecureSsl`.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
