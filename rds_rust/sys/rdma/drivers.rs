// SPDX-License-Identifier: GPL-2.0

//! What drivers advertise or grant, and do not do. No attribute tells any of it.
//!
//! Each entry comes from the driver's source in Linux 7.3. `Documentation/adapters.rst` says where.

use super::{
    bindings::{
        self,
        rdma_driver_id as Driver, //
    },
    device::Limits, //
};
use kernel::page::PAGE_SIZE;
use Defect::*;

/// A way in which a driver falls short.
#[derive(Clone, Copy)]
enum Defect {
    /// It grants inline data to a kernel client, and sends none of the bytes.
    Inline,
    /// It advertises atomics, and refuses to post them.
    Atomics,
    /// It does so for masked atomics.
    MaskedAtomics,
    /// A fast registration with atomic access may fail, or does not give that access.
    AtomicAccess,
    /// It refuses `IB_WR_LOCAL_INV`.
    NoInvalidation,
    /// That completes while the driver still copies to or from the region. Deregistering waits.
    EarlyInvalidation,
    /// When it sends a fenced request again, it waits for ever for any read behind that.
    Fence,
    /// It hands an unsignaled request of a page or more to TCP page by page, and any other at once.
    SlowUnsignaled,
}

/// The drivers that have any.
const DEFECTS: [(Driver, &[Defect]); 8] = [
    (bindings::RDMA_DRIVER_BNXT_RE, &[Inline, MaskedAtomics]),
    (bindings::RDMA_DRIVER_HFI1, &[EarlyInvalidation]),
    (bindings::RDMA_DRIVER_HNS, &[NoInvalidation]),
    (bindings::RDMA_DRIVER_IONIC, &[MaskedAtomics]),
    (bindings::RDMA_DRIVER_IRDMA, &[MaskedAtomics, AtomicAccess]),
    (bindings::RDMA_DRIVER_MLX5, &[Atomics, AtomicAccess]),
    (bindings::RDMA_DRIVER_RXE, &[EarlyInvalidation, Fence]),
    (
        bindings::RDMA_DRIVER_SIW,
        &[EarlyInvalidation, SlowUnsignaled],
    ),
];

/// Takes out of the advertised `limits` what their driver does not do.
///
/// Context: any.
pub(super) fn correct(limits: &mut Limits) {
    let entry = DEFECTS.iter().find(|(driver, _)| *driver == limits.driver);
    for defect in entry.map(|(_, defects)| *defects).unwrap_or_default() {
        match defect {
            Inline => limits.inline_data = false,
            Atomics => (limits.atomics, limits.masked_atomics) = (false, false),
            MaskedAtomics => limits.masked_atomics = false,
            AtomicAccess => limits.atomic_access = false,
            NoInvalidation | EarlyInvalidation => limits.invalidation = false,
            Fence => limits.fences = false,
            SlowUnsignaled => limits.signaled_len = PAGE_SIZE as u32,
        }
    }
}
