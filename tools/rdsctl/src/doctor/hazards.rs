// SPDX-License-Identifier: GPL-2.0

//! What is amiss on this node whether or not a peer can be reached.

use super::{
    devices,
    finding::{Finding, Findings},
};
use anyhow::{Context, Result};
use std::collections::BTreeMap;

type Counters = BTreeMap<String, u64>;

pub fn check(findings: &mut Findings) -> Result<()> {
    let counters = rds::info::counters().context("cannot read the counters")?;
    let found = [
        unfixed_siw(&devices::unfixed_siw()),
        expired_orphans(&counters),
        dropped_orphans(&counters),
        abandoned_operations(&counters),
    ];
    findings.extend(found.into_iter().flatten());
    Ok(())
}

fn unfixed_siw(devices: &[String]) -> Option<Finding> {
    (!devices.is_empty()).then(|| {
        Finding::fail(
            "siw-not-fixed",
            format!(
                "The kernel's own siw drives {}. With it, any TCP client that reaches the RDS \
                 listener can corrupt kernel memory, and a peer can still read a region that has \
                 been freed.",
                devices.join(", ")
            ),
            "Install the fixed siw, with the package rds-rust-dkms or with \"make install\". Then \
             reboot, or reload siw: \"rdma link delete\" each of its devices, run \
             \"rmmod siw\", and add the devices again.",
        )
    })
}

/// The C module and the first release of rds_rust have none of these counters.
fn risen(counters: &Counters, name: &str) -> Option<u64> {
    counters.get(name).copied().filter(|&count| count > 0)
}

fn expired_orphans(counters: &Counters) -> Option<Finding> {
    let count = risen(counters, "send_orphan_expired")?;
    Some(Finding::note(
        "orphans-expired",
        format!(
            "Closed sockets have had messages dropped, because no peer acknowledged them in time. \
             Since the module was loaded: {count}."
        ),
        "Their peer was unreachable, or their port congested. dmesg says when, and \
         \"rdsctl sockets --orphans\" lists what is waiting now. To wait longer, raise \
         net.rds.orphan_timeout_ms.",
    ))
}

fn dropped_orphans(counters: &Counters) -> Option<Finding> {
    let count = risen(counters, "send_orphan_dropped")?;
    Some(Finding::note(
        "orphans-dropped",
        format!(
            "Closed sockets have had messages dropped, because their user had too many or their \
             namespace ended. Since the module was loaded: {count}."
        ),
        "dmesg says which. For the first, find the user with \"rdsctl sockets --orphans\", or \
         raise net.rds.max_orphan_bytes.",
    ))
}

fn abandoned_operations(counters: &Counters) -> Option<Finding> {
    let count = risen(counters, "send_rdma_abandoned")?;
    Some(Finding::note(
        "rdma-abandoned",
        format!(
            "Sockets have closed without finishing their RDMA operations, so some data and the \
             messages that follow it may not have arrived. Since the module was loaded: {count}."
        ),
        "Nothing, if their programs were killed. Otherwise their peer made no progress, or \
         they exited with much to do: have them wait for each status first.",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::finding::Verdict;

    #[test]
    fn each_loss_has_a_note_of_its_own() {
        let checks = [expired_orphans, dropped_orphans, abandoned_operations];
        for (name, code) in [
            ("send_orphan_expired", "orphans-expired"),
            ("send_orphan_dropped", "orphans-dropped"),
            ("send_rdma_abandoned", "rdma-abandoned"),
        ] {
            let found = |count| {
                let counters = [(name.into(), count), ("send_orphaned".into(), 9)].into();
                let found = checks.iter().filter_map(|check| check(&counters));
                Vec::from_iter(found.map(|each| (each.verdict, each.code)))
            };
            assert_eq!(found(0), []);
            assert_eq!(found(1), [(Verdict::Note, code)]);
        }
    }

    #[test]
    fn one_failure_names_every_unfixed_device() {
        assert!(unfixed_siw(&[]).is_none());
        let finding = unfixed_siw(&["siw0".into(), "siw1".into()]).unwrap();
        assert_eq!(finding.verdict, Verdict::Fail);
        assert!(finding.message.contains("siw0, siw1"));
    }
}
