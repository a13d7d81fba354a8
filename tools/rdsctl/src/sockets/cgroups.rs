// SPDX-License-Identifier: GPL-2.0

//! From the id of a cgroup to its path.

use std::{
    collections::{HashMap, HashSet},
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

/// An id is the inode number of its directory. A cgroup that has been removed, or that this mount
/// does not show, is left out.
pub fn paths(ids: &HashSet<u64>) -> HashMap<u64, String> {
    let mut paths = HashMap::new();
    let Some(root) = mount_point() else {
        return paths;
    };
    let mut left = vec![root.clone()];
    while let Some(directory) = left.pop().filter(|_| paths.len() < ids.len()) {
        let id = fs::metadata(&directory).map(|metadata| metadata.ino()).ok();
        if let (Some(id), Ok(path)) = (
            id.filter(|id| ids.contains(id)),
            directory.strip_prefix(&root),
        ) {
            paths.insert(id, Path::new("/").join(path).to_string_lossy().into());
        }
        let entries = fs::read_dir(&directory).into_iter().flatten().flatten();
        let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        left.extend(children.map(|entry| entry.path()));
    }
    paths
}

fn mount_point() -> Option<PathBuf> {
    let mounts = fs::read("/proc/self/mounts").ok()?;
    String::from_utf8_lossy(&mounts).lines().find_map(|line| {
        let mut fields = line.split(' ').skip(1);
        let (path, kind) = (fields.next()?, fields.next()?);
        (kind == "cgroup2").then(|| path.into())
    })
}
