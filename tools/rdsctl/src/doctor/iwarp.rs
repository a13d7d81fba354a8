// SPDX-License-Identifier: GPL-2.0

//! Whether an iWARP peer still takes new connections. A ping may use a link that outlived that.

use super::{finding::Finding, listeners, peer::Target};
use socket2::{Domain, Socket, Type};
use std::{
    io::{self, ErrorKind, Read, Write},
    net::IpAddr,
    time::Duration,
};

/// A whole MPA request (RFC 5044) with no private data, which RDS rejects. Connecting and closing
/// would not tell iWARP from another program, and makes the kernel's own siw free its listener.
const REQUEST: &[u8] = b"MPA ID Req Frame\x00\x01\x00\x00";
const REPLY: &[u8; 16] = b"MPA ID Rep Frame";
/// The peer must be the first to close, however short a wait the user chose for the ping.
const LEAST_WAIT: Duration = Duration::from_secs(3);

pub fn check(target: &Target, timeout: Duration) -> Finding {
    let host = target.peer.ip();
    let reason = match ask(target, timeout.max(LEAST_WAIT)) {
        Ok(reply) if reply == *REPLY => {
            return Finding::ok(
                "peer-listens",
                format!("{host} takes new iWARP connections."),
            )
        }
        Ok(_) => "another program answers there",
        Err(error) => match error.kind() {
            ErrorKind::ConnectionRefused => "nothing listens there",
            ErrorKind::WouldBlock | ErrorKind::TimedOut => "a request gets no answer",
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => {
                "a request is closed without an answer"
            }
            _ => return unknown(host, &error),
        },
    };
    not_listening(host, reason)
}

fn ask(target: &Target, timeout: Duration) -> io::Result<[u8; REPLY.len()]> {
    let mut listener = target.peer;
    listener.set_port(listeners::port_of(listener.ip()));
    let mut socket = Socket::new(Domain::for_address(listener), Type::STREAM, None)?;
    socket.bind(&target.local.into())?;
    socket.connect_timeout(&listener.into(), timeout)?;
    socket.set_read_timeout(Some(timeout))?;
    socket.write_all(REQUEST)?;
    let mut reply = [0; REPLY.len()];
    socket.read_exact(&mut reply)?;
    Ok(reply)
}

fn not_listening(host: IpAddr, reason: &str) -> Finding {
    Finding::fail(
        "peer-not-listening",
        format!(
            "{host} takes no new iWARP connection on TCP port {}: {reason}. Only links that are \
             up, or that it makes itself, work.",
            listeners::port_of(host)
        ),
        format!(
            "Run \"rdsctl doctor -I {host}\" there, as root. If that finds nothing, look for a \
             firewall."
        ),
    )
}

fn unknown(host: IpAddr, error: &io::Error) -> Finding {
    Finding::note(
        "listener-unknown",
        format!("The listener of {host} could not be checked: {error}."),
        format!("Run \"rdsctl doctor -I {host}\" there, as root."),
    )
}
