// SPDX-License-Identifier: GPL-2.0

//! Which connections a command that changes them is to take.

use crate::hosts::{self, Family};
use anyhow::Result;
use clap::{Args, ValueHint};
use std::net::IpAddr;

#[derive(Args)]
pub struct Selection {
    #[command(flatten)]
    family: Family,
    /// Only those from this address, or from this interface's
    #[arg(short = 'I', long, value_name = "SOURCE", value_hint = ValueHint::Hostname)]
    source: Option<String>,
    /// Only those with this type of service
    #[arg(short = 'Q', long)]
    tos: Option<u8>,
}

impl Selection {
    /// It tests a connection's local address, its peer and its type of service, if that is known.
    pub fn filter(
        &self,
        host: Option<&str>,
    ) -> Result<impl Fn(IpAddr, IpAddr, Option<u8>) -> bool> {
        let (is_peer, wanted) = (self.family.filter(host)?, self.tos);
        let sources = self
            .source
            .as_deref()
            .map(|name| hosts::sources(name, self.family));
        let sources = sources.transpose()?;
        Ok(move |local, peer, tos| {
            let is_source = sources
                .as_ref()
                .is_none_or(|all| all.iter().any(|each| each.ip() == local));
            is_source && is_peer(peer) && (wanted.is_none() || wanted == tos)
        })
    }
}
