// SPDX-License-Identifier: GPL-2.0

//! Which of this node's traffic concerns the peer that the user named. With none, all of it does.

use super::Options;
use crate::hosts;
use anyhow::Result;
use rds::info::Message;
use std::net::{IpAddr, SocketAddr};

pub struct Scope {
    pub peer: Option<IpAddr>,
    /// The address that messages to it leave from.
    source: Option<IpAddr>,
    port: Option<u16>,
    /// An earlier check has failed, which would be why connections are down.
    pub is_explained: bool,
}

impl Scope {
    pub fn new(options: &Options, is_healthy: bool) -> Result<Self> {
        let ends = options.host.as_deref().map(|host| options.way.ends(host));
        let ends = ends.transpose()?;
        let source =
            ends.and_then(|(peer, chosen)| chosen.or_else(|| hosts::source_for(peer).ok()));
        Ok(Self {
            peer: ends.map(|(peer, _)| peer.ip()),
            source: source.map(|source| source.ip()),
            port: options.port,
            is_explained: !is_healthy,
        })
    }

    pub fn has_peer(&self, peer: IpAddr) -> bool {
        self.peer.is_none_or(|wanted| wanted == peer)
    }

    /// A socket that waits for another peer could be keeping this one waiting.
    pub fn has_sender(&self, local: IpAddr, peer: IpAddr) -> bool {
        self.has_peer(peer) || self.source == Some(local)
    }

    /// The peer may be this node itself. Otherwise a port concerns it if it holds its messages.
    pub fn has_reader(&self, local: SocketAddr, unread: &[Message]) -> bool {
        match self.peer == Some(local.ip()) {
            true => self.port.is_none_or(|port| port == local.port()),
            false => unread.iter().any(|each| self.has_peer(each.peer.ip())),
        }
    }
}
