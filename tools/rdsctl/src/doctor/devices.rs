// SPDX-License-Identifier: GPL-2.0

//! The RDMA devices, from sysfs.

use std::{
    fs,
    path::{Path, PathBuf},
};

const CLASS: &str = "/sys/class/infiniband";
/// How siw describes each of its devices. Ours adds the second.
const SIW: &str = "Software iWARP stack";
const FIXED: &str = "rds_rust";

pub struct Port {
    pub device: String,
    pub number: u32,
    pub is_iwarp: bool,
    pub is_siw: bool,
    pub is_rxe: bool,
    pub is_active: bool,
}

/// The RDMA ports on a network interface.
pub fn ports_on(interface: &str) -> Vec<Port> {
    let mut ports = Vec::new();
    for device in entries(Path::new(CLASS)) {
        let Some(name) = device.file_name().and_then(|name| name.to_str()) else {
            continue;
        };
        let own = entries(&device.join("ports")).filter(|port| serves(port, interface));
        let description = text(&device.join("node_desc"));
        ports.extend(own.map(|port| Port {
            device: name.into(),
            number: number(&port).unwrap_or(1),
            is_siw: description.contains(SIW),
            // rdma-ndd rewrites the description of rxe, but no other driver has this file.
            is_rxe: device.join("parent").exists(),
            is_iwarp: text(&device.join("node_type")).ends_with("RNIC"),
            is_active: text(&port.join("state")).contains("ACTIVE"),
        }));
    }
    ports
}

fn number(port: &Path) -> Option<u32> {
    port.file_name()?.to_str()?.parse().ok()
}

/// The names of the devices that the kernel's own siw drives.
pub fn unfixed_siw() -> Vec<String> {
    let mut names: Vec<String> = entries(Path::new(CLASS))
        .filter(|device| is_unfixed_siw(&text(&device.join("node_desc"))))
        .filter_map(|device| Some(device.file_name()?.to_string_lossy().into()))
        .collect();
    names.sort();
    names
}

fn is_unfixed_siw(description: &str) -> bool {
    description.contains(SIW) && !description.contains(FIXED)
}

/// RoCE and iWARP name the interface beside each GID. That of IPoIB ends its address with a GID.
fn serves(port: &Path, interface: &str) -> bool {
    if text(&port.join("link_layer")) != "InfiniBand" {
        return entries(&port.join("gid_attrs/ndevs")).any(|entry| text(&entry) == interface);
    }
    let digits = |path: PathBuf| text(&path).replace(':', "");
    let gid = digits(port.join("gids/0"));
    !gid.is_empty()
        && digits(Path::new("/sys/class/net").join(interface).join("address")).ends_with(&gid)
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(directory)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

/// Reading an unused GID entry fails, which makes it empty here.
fn text(path: &Path) -> String {
    fs::read_to_string(path)
        .unwrap_or_default()
        .trim_end()
        .into()
}

#[test]
fn only_the_kernels_own_siw_is_unfixed() {
    assert!(is_unfixed_siw("Software iWARP stack"));
    for other in ["Software iWARP stack (rds_rust)", "rxe", "db1 cxgb4_0", ""] {
        assert!(!is_unfixed_siw(other), "{other}");
    }
}
