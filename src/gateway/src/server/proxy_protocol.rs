//! The header in which a load balancer names its caller, in version 1 or 2 of the PROXY protocol.

use std::io;
use std::net::IpAddr;

use ppp::{v1, v2};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

/// The shortest header is `PROXY UNKNOWN\r\n`, so this much can be read without looking.
const START_BYTES: usize = 15;
const MAX_LINE_BYTES: usize = 107;

/// Reads the header, and no byte after it. `None` if it names no caller, as for a health check.
pub(super) async fn read(stream: &mut TcpStream) -> io::Result<Option<IpAddr>> {
    let mut header = vec![0; START_BYTES];
    stream.read_exact(&mut header).await?;
    if header.starts_with(v2::PROTOCOL_PREFIX) {
        let length = [header[START_BYTES - 1], stream.read_u8().await?];
        header.push(length[1]);
        let mut rest = stream.take(u16::from_be_bytes(length).into());
        rest.read_to_end(&mut header).await?;
        let header = v2::Header::try_from(&header[..]).map_err(invalid)?;
        Ok(match header.addresses {
            _ if header.command == v2::Command::Local => None,
            v2::Addresses::IPv4(ends) => Some(ends.source_address.into()),
            v2::Addresses::IPv6(ends) => Some(ends.source_address.into()),
            v2::Addresses::Unspecified | v2::Addresses::Unix(_) => None,
        })
    } else if header.starts_with(b"PROXY ") {
        while !header.ends_with(b"\n") && header.len() < MAX_LINE_BYTES {
            let mut ahead = [0; MAX_LINE_BYTES];
            let seen = stream.peek(&mut ahead[header.len()..]).await?;
            let seen = &ahead[header.len()..][..seen];
            let end = seen.iter().position(|&byte| byte == b'\n');
            // At the stream's end, asking for a byte gives the error.
            let (start, count) = (header.len(), end.map_or(seen.len().max(1), |end| end + 1));
            header.resize(start + count, 0);
            stream.read_exact(&mut header[start..]).await?;
        }
        let header = v1::Header::try_from(&header[..]).map_err(invalid)?;
        Ok(match header.addresses {
            v1::Addresses::Tcp4(ends) => Some(ends.source_address.into()),
            v1::Addresses::Tcp6(ends) => Some(ends.source_address.into()),
            v1::Addresses::Unknown => None,
        })
    } else {
        Err(invalid("The connection starts with something else."))
    }
}

fn invalid(error: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error.to_string())
}
