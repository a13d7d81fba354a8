// SPDX-License-Identifier: GPL-2.0

//! Gives every network namespace its state, and lists in debugfs those that have used RDS.

use super::{
    cgroup::Cgroups,
    Member,
    Namespace, //
};
use crate::{
    proto::address::Transport,
    sys::{
        debugfs::{
            self,
            Show, //
        },
        memlock,
        net::{
            pernet::{
                PerNet,
                Registration,
                WeakNet, //
            },
            tcp,
            Net, //
        }, //
        sysctl::Values,
    },
    transport, //
};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    seq_file::SeqFile,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        Arc,
        Mutex, //
    }, //
};

/// What all namespaces share.
#[pin_data]
struct Shared<S: Member> {
    /// What their transport contexts are made from.
    transports: transport::Handle,
    /// Those that have had a user, by their inode numbers.
    #[pin]
    used: Mutex<RBTree<u32, Arc<Namespace<S>>>>,
}

impl<S: Member> Show for Shared<S> {
    fn show(&self, file: &SeqFile) {
        self.used
            .lock()
            .values()
            .for_each(|namespace| namespace.report(file));
    }
}

/// What the kernel keeps for the module in each namespace.
struct Entry<S: Member> {
    /// The namespace's state.
    namespace: Arc<Namespace<S>>,
    /// Where it is listed.
    shared: Arc<Shared<S>>,
    /// It is listed there, so a new socket needs no lock that other namespaces take.
    is_listed: AtomicFlag,
}

impl<S: Member> Values for Entry<S> {
    const PATH: &'static CStr = c"net/rds/tcp";
    const FILES: &'static [(&'static CStr, c_int)] = &[
        (c"rds_tcp_sndbuf", tcp::MIN_SEND_BUFFER),
        (c"rds_tcp_rcvbuf", tcp::MIN_RECEIVE_BUFFER),
    ];

    fn get(&self, index: usize) -> c_int {
        let sizes = &self.namespace.transports.tcp().buffer_sizes;
        sizes.get(index).map_or(0, |size| size.load(Relaxed))
    }

    /// A size applies to new streams, so every link over TCP is reset, as in the C module.
    fn set(&self, index: usize, value: c_int) {
        if let Some(size) = self.namespace.transports.tcp().buffer_sizes.get(index) {
            size.store(value, Relaxed);
        }
        let connections = self.namespace.connections.iter(None);
        connections
            .filter(|one| one.key().transport == Transport::Tcp)
            .for_each(|one| one.reset());
    }
}

impl<S: Member> PerNet for Entry<S> {
    type Shared = Shared<S>;

    fn init(shared: &Arc<Shared<S>>, net: WeakNet) -> Result<Arc<Self>> {
        let namespace = Namespace::new(&shared.transports, net)?;
        let entry = Self {
            namespace: namespace.clone(),
            shared: shared.clone(),
            is_listed: AtomicFlag::new(false),
        };
        Ok(Arc::new(entry, GFP_KERNEL).inspect_err(|_| namespace.close())?)
    }

    fn exit(this: &Arc<Self>) {
        if this.is_listed.load(Relaxed) {
            this.shared.used.lock().remove(&this.namespace.inode);
        }
        this.namespace.close();
    }
}

/// The state of every namespace. Dropping it, once no socket is left, drains every connection.
///
/// Context: process, also to drop it; it sleeps.
pub(crate) struct Namespaces<S: Member> {
    /// The report in debugfs.
    _report: debugfs::File<Shared<S>>,
    /// The module's `pernet_operations`.
    registration: Registration<Entry<S>>,
    /// What the sockets of each memory cgroup have queued.
    pub(crate) cgroups: Cgroups,
    /// What each user has pinned.
    pub(crate) memlock: memlock::Accounts,
}

impl<S: Member> Namespaces<S> {
    /// Gives every namespace its state, and has the initial one listen.
    pub(crate) fn new(transports: transport::Handle) -> Result<Self> {
        let shared = pin_init!(Shared {
            transports,
            used <- new_mutex!(RBTree::new(), "rds namespaces"),
        });
        let shared = Arc::pin_init(shared, GFP_KERNEL)?;
        let this = Self {
            cgroups: Cgroups::new()?,
            memlock: memlock::Accounts::new()?,
            _report: debugfs::File::new(c"connections", shared.clone())?,
            registration: Registration::new(shared)?,
        };
        // This user never leaves, so the node answers pings and takes requests at all times.
        Namespace::enter(&this.get(&Net::initial())?)?;
        Ok(this)
    }

    /// The state of `net`, only to look at it.
    pub(crate) fn peek(&self, net: &Net) -> Arc<Namespace<S>> {
        self.registration.get(net).namespace.clone()
    }

    /// The state of `net`, which is about to be used.
    pub(crate) fn get(&self, net: &Net) -> Result<Arc<Namespace<S>>> {
        let entry = self.registration.get(net);
        let namespace = entry.namespace.clone();
        if !entry.is_listed.load(Relaxed) {
            let mut used = entry.shared.used.lock();
            used.try_create_and_insert(namespace.inode, namespace.clone(), GFP_KERNEL)?;
            entry.is_listed.store(true, Relaxed);
        }
        Ok(namespace)
    }
}
