//! Certificates and keys from PEM files, for every use of TLS in the program.
//!
//! An error names the file and never quotes it, as the parser's own may: any of them can hold a key.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// The file's certificates, in order. There is at least one.
pub fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(&read(path)?)
        .collect::<Result<_, _>>()
        .map_err(|_| blame(path, "a PEM section is cut short or damaged"))?;
    match found.is_empty() {
        true => Err(blame(path, "it holds no PEM certificate")),
        false => Ok(found),
    }
}

/// The file's first private key.
pub fn key(path: &Path) -> io::Result<PrivateKeyDer<'static>> {
    let text = read(path)?;
    if String::from_utf8_lossy(&text).contains("ENCRYPTED") {
        let fault = "the key has a passphrase: remove it with `openssl pkey`";
        return Err(blame(path, fault));
    }
    PrivateKeyDer::from_pem_slice(&text)
        .map_err(|_| blame(path, "it holds no whole PEM private key"))
}

/// The error for a file that cannot be used, with its whole path.
pub fn blame(path: &Path, fault: impl Display) -> io::Error {
    let whole = std::path::absolute(path).unwrap_or_else(|_| path.into());
    io::Error::other(format!("cannot use {} for TLS: {fault}", whole.display()))
}

/// A file's bytes, without the byte order marks that editors add and `cat` carries along.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|it| it.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| blame(path, error))? as u64 > MAX_FILE_BYTES {
        return Err(blame(path, "it is over 1 MiB"));
    }
    bytes.retain(u8::is_ascii);
    Ok(bytes)
}
