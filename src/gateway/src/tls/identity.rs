//! One certificate chain with its key, read from PEM files.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::UnixTime;
use rustls::sign::CertifiedKey;
use slimgate_peer::pem::{self, blame};
use x509_parser::extensions::GeneralName;

use crate::settings::CertificateFiles;

#[derive(Debug)]
pub(super) struct Identity {
    pub(super) key: Arc<CertifiedKey>,
    /// The DNS names that it is for.
    pub(super) names: Vec<String>,
    /// In Unix seconds, as is the next.
    start: i64,
    pub(super) expiry: i64,
}

/// How well a certificate fits a name. Later is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    Wildcard,
    Exact,
}

impl Identity {
    pub(super) fn read(files: &CertificateFiles, provider: &CryptoProvider) -> io::Result<Self> {
        let in_chain = |fault: &str| blame(&files.certificate, fault);
        let in_key = |fault: &str| blame(&files.key, fault);
        let chain = pem::certificates(&files.certificate)?;
        let (_, leaf) = x509_parser::parse_x509_certificate(&chain[0])
            .map_err(|_| in_chain("its first certificate is damaged"))?;
        let others = leaf.subject_alternative_name().ok().flatten();
        let names = (others.iter().flat_map(|it| &it.value.general_names))
            .filter_map(|name| match name {
                GeneralName::DNSName(name) => Some((*name).to_owned()),
                _ => None,
            })
            .collect();
        let validity = leaf.validity();
        let (start, expiry) = (
            validity.not_before.timestamp(),
            validity.not_after.timestamp(),
        );

        let key = pem::key(&files.key)
            .map_err(|error| io::Error::other(format!("{error} (see SlimGate__Tls__Key)")))?;
        let key = provider.key_provider.load_private_key(key).map_err(|_| {
            in_key("the key is not RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519")
        })?;
        let key = CertifiedKey::new(chain, key);
        key.keys_match().map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => in_chain(&format!(
                "its first certificate does not go with the key in {}",
                files.key.display()
            )),
            error => in_chain(&format!("expected an X.509 version 3 certificate: {error}")),
        })?;
        Ok(Self {
            key: Arc::new(key),
            names,
            start,
            expiry,
        })
    }

    pub(super) fn is_current(&self) -> bool {
        (self.start..=self.expiry).contains(&UnixTime::now().as_secs().cast_signed())
    }

    /// A wildcard stands for exactly one label, as clients read it.
    pub(super) fn fit(&self, asked: &str) -> Option<Fit> {
        let parent = asked.split_once('.').map(|(_, parent)| parent);
        let fit = |name: &String| match name.strip_prefix("*.") {
            Some(name) => parent?.eq_ignore_ascii_case(name).then_some(Fit::Wildcard),
            None => asked.eq_ignore_ascii_case(name).then_some(Fit::Exact),
        };
        self.names.iter().filter_map(fit).max()
    }
}

/// Differs once either file has changed, or a link on the way to it leads elsewhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp([Option<(u64, u64, i64, i64)>; 2]);

impl Stamp {
    pub(super) fn of(files: &CertificateFiles) -> Self {
        Self([&files.certificate, &files.key].map(|path| {
            let file = fs::metadata(path).ok()?;
            Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
        }))
    }
}
