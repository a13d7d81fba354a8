// SPDX-License-Identifier: GPL-2.0

//! Which processes hold which sockets.

use serde::Serialize;
use std::{
    collections::{HashMap, HashSet},
    fs,
    path::{Path, PathBuf},
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Holder {
    pub pid: u32,
    pub fd: u32,
    pub name: String,
}

/// By inode. A process that ends meanwhile, or that is another user's, is left out.
pub fn holders(inodes: &HashSet<u64>) -> HashMap<u64, Vec<Holder>> {
    let mut holders = HashMap::<_, Vec<_>>::new();
    if inodes.is_empty() {
        return holders;
    }
    for (pid, process) in numbered_entries(Path::new("/proc")) {
        for (fd, link) in numbered_entries(&process.join("fd")) {
            let inode = socket_inode(&link).filter(|inode| inodes.contains(inode));
            if let Some((inode, name)) = inode.and_then(|inode| Some((inode, name(&process)?))) {
                holders
                    .entry(inode)
                    .or_default()
                    .push(Holder { pid, fd, name });
            }
        }
    }
    holders.values_mut().for_each(|each| each.sort());
    holders
}

/// Each process once, as `name(pid)`.
pub fn summary(holders: &[Holder]) -> String {
    let mut names: Vec<_> = holders
        .iter()
        .map(|each| format!("{}({})", each.name, each.pid))
        .collect();
    names.dedup();
    names.join(",")
}

/// Whether a signal or a debugger has stopped it.
pub fn is_stopped(pid: u32) -> bool {
    let stat = fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
    // The state follows the name, which may hold parentheses itself.
    let rest = stat.rsplit(|&byte| byte == b')').next().unwrap_or_default();
    matches!(rest, [b' ', b'T' | b't', ..])
}

fn numbered_entries(directory: &Path) -> impl Iterator<Item = (u32, PathBuf)> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.path())))
}

fn socket_inode(link: &Path) -> Option<u64> {
    let target = fs::read_link(link).ok()?;
    target
        .to_str()?
        .strip_prefix("socket:[")?
        .strip_suffix(']')?
        .parse()
        .ok()
}

fn name(process: &Path) -> Option<String> {
    let name = fs::read(process.join("comm")).ok()?;
    Some(String::from_utf8_lossy(name.strip_suffix(b"\n")?).into_owned())
}

#[test]
fn this_process_is_found_by_its_socket() {
    use std::os::{
        fd::{AsRawFd, OwnedFd},
        unix::{fs::MetadataExt, net::UnixDatagram},
    };
    let socket = fs::File::from(OwnedFd::from(UnixDatagram::unbound().unwrap()));
    let inode = socket.metadata().unwrap().ino();
    let found = holders(&[inode].into());
    let found: Vec<_> = found[&inode]
        .iter()
        .map(|each| (each.pid, each.fd))
        .collect();
    assert_eq!(found, [(std::process::id(), socket.as_raw_fd() as u32)]);
}
