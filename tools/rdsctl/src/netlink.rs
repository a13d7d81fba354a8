// SPDX-License-Identifier: GPL-2.0

//! Requests to the kernel over netlink, and the attributes of its answers.

use netlink_packet_core::{
    DefaultMessage, DefaultNla, Emitable, NetlinkMessage, NetlinkPayload, Nla, NlasIterator,
    NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST,
};
use netlink_sys::{Socket, SocketAddr};
use std::{error::Error, io};

pub const SOCK_DIAG_BY_FAMILY: u16 = 20;

/// Returns the payload of each message of the answer.
pub fn dump(protocol: isize, kind: u16, payload: Vec<u8>) -> io::Result<Vec<Vec<u8>>> {
    exchange(protocol, kind, NLM_F_DUMP, payload)
}

/// Returns once the kernel has carried it out.
pub fn command(protocol: isize, kind: u16, payload: Vec<u8>) -> io::Result<()> {
    exchange(protocol, kind, NLM_F_ACK, payload).map(drop)
}

fn exchange(protocol: isize, kind: u16, flags: u16, payload: Vec<u8>) -> io::Result<Vec<Vec<u8>>> {
    let mut request = NetlinkMessage::from(DefaultMessage::new(kind, payload));
    request.header.flags = NLM_F_REQUEST | flags;
    let mut bytes = Vec::new();
    request.emit(&mut bytes).map_err(invalid)?;
    let socket = Socket::new(protocol)?;
    socket.send_to(&bytes, &SocketAddr::new(0, 0), 0)?;

    let mut answers = Vec::new();
    loop {
        let (datagram, _) = socket.recv_from_full()?;
        let mut rest = &datagram[..];
        while !rest.is_empty() {
            let message = NetlinkMessage::<DefaultMessage>::deserialize(rest).map_err(invalid)?;
            let length = (message.header.length as usize).next_multiple_of(4);
            rest = rest.get(length..).unwrap_or_default();
            match message.payload {
                NetlinkPayload::InnerMessage(inner) => answers.push(inner.payload().into()),
                NetlinkPayload::Error(error) if !error.is_ack() => return Err(error.to_io()),
                NetlinkPayload::Error(_) => return Ok(answers),
                // A dump that fails once it has begun says so at its end.
                NetlinkPayload::Done(done) => {
                    return match done.code {
                        Some(code @ ..0) => Err(io::Error::from_raw_os_error(-code)),
                        _ => Ok(answers),
                    }
                }
                _ => {}
            }
        }
    }
}

pub fn malformed() -> io::Error {
    invalid("the kernel's answer is malformed")
}

fn invalid(error: impl Into<Box<dyn Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}

/// One attribute, as a request carries it.
pub fn attribute(kind: u16, value: &[u8]) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    Nla::emit(&DefaultNla::new(kind, value.into()), &mut bytes).map_err(invalid)?;
    Ok(bytes)
}

/// The attributes of one level of an answer.
pub struct Attributes<'a>(Vec<(u16, &'a [u8])>);

impl<'a> Attributes<'a> {
    pub fn parse(bytes: &'a [u8]) -> io::Result<Self> {
        let all = NlasIterator::new(bytes).map_err(invalid)?;
        Ok(Self(
            all.map(|each| (each.kind_bare(), each.value())).collect(),
        ))
    }

    pub fn all(&self, kind: u16) -> impl Iterator<Item = &'a [u8]> + '_ {
        let these = self.0.iter().filter(move |each| each.0 == kind);
        these.map(|each| each.1)
    }

    pub fn get(&self, kind: u16) -> Option<&'a [u8]> {
        self.all(kind).next()
    }

    pub fn u8(&self, kind: u16) -> Option<u8> {
        self.get(kind)?.first().copied()
    }

    pub fn u32(&self, kind: u16) -> Option<u32> {
        Some(u32::from_ne_bytes(*self.get(kind)?.first_chunk()?))
    }

    /// A string, without the zero that ends it.
    pub fn text(&self, kind: u16) -> Option<&'a [u8]> {
        self.get(kind)?.split(|&byte| byte == 0).next()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use netlink_sys::protocols::NETLINK_ROUTE;
    use nix::libc;

    #[test]
    fn a_dump_of_the_interfaces_has_loopback() {
        let header = size_of::<libc::ifinfomsg>();
        let answers = dump(NETLINK_ROUTE, libc::RTM_GETLINK, vec![0; header]).unwrap();
        let names = answers.iter().map(|answer| {
            let attributes = Attributes::parse(&answer[header..]).unwrap();
            attributes.text(libc::IFLA_IFNAME).unwrap()
        });
        assert!(Vec::from_iter(names).contains(&&b"lo"[..]));
    }

    #[test]
    fn a_refusal_is_an_error_and_not_an_empty_answer() {
        let error = dump(NETLINK_ROUTE, u16::MAX, vec![0; 4]).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::EOPNOTSUPP));
    }

    #[test]
    fn an_attribute_that_is_cut_short_is_refused() {
        let bytes = attribute(3, &7u32.to_ne_bytes()).unwrap();
        assert_eq!(Attributes::parse(&bytes).unwrap().u32(3), Some(7));
        assert!(Attributes::parse(&bytes[..6]).is_err());
    }
}
