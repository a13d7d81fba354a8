// SPDX-License-Identifier: GPL-2.0

//! The control messages of `sendmsg`, and the structures that they share with socket options.
//!
//! All are in the host's byte order, as `<linux/rds.h>` lays them out.

const SOL_RDS: i32 = 276;

const RDMA_ARGS: i32 = 1;
const RDMA_DEST: i32 = 2;
const RDMA_MAP: i32 = 3;
const ATOMIC_FADD: i32 = 6;
const ATOMIC_CSWP: i32 = 7;
const MASKED_ATOMIC_FADD: i32 = 8;
const MASKED_ATOMIC_CSWP: i32 = 9;
const ZCOPY_COOKIE: i32 = 12;

const WORD: usize = size_of::<usize>();
/// The size of a `cmsghdr`.
pub(crate) const HEADER_LEN: usize = WORD + 8;

/// A control message is short, unknown or repeated, or does not go with another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Invalid;

/// How an operation ended, with the numbers of `RDS_CMSG_RDMA_STATUS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Status {
    /// It has taken effect.
    Success = 0,
    /// The peer refused access to its memory.
    RemoteError = 1,
    /// Its message was cancelled before it began.
    Cancelled = 2,
    /// The link ended. It may have taken effect, in whole or in part.
    Dropped = 3,
    /// The device reported another error.
    OtherError = 4,
}

/// The `RDS_RDMA_*` flags. Unknown bits are ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Flags(pub(crate) u64);

impl Flags {
    /// The transfer is a write, and not a read.
    pub(crate) const WRITE: u64 = 0x01;
    /// Freeing the region also invalidates its key at once.
    pub(crate) const INVALIDATE: u64 = 0x04;
    /// The region is freed after the first transfer.
    pub(crate) const USE_ONCE: u64 = 0x08;
    /// The process wants a status even on success.
    pub(crate) const NOTIFY: u64 = 0x20;
    /// An empty message that goes with the operation is not delivered.
    pub(crate) const SILENT: u64 = 0x40;
    /// Peers can only read the region. `<linux/rds.h>` does not have this one.
    pub(crate) const READ_ONLY: u64 = 0x8000;

    /// Whether `flag` is set.
    pub(crate) fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }
}

/// The lowest address of an indirect [`Cookie`]. A region starts below 2 GiB.
const INDIRECT: u32 = 0xc000_0000;

/// Names a region to a peer: its key, and the address of its first byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Cookie(pub(crate) u64);

impl Cookie {
    /// The cookie of the region with this `key`, whose first byte has the address `start`.
    pub(crate) fn new(key: u32, start: u32) -> Self {
        Self((u64::from(start) << 32) | u64::from(key))
    }

    /// One that stands for a region which is not on the device of its socket's address. No region
    /// reaches up to its address, so a peer that uses it as it is gets an error.
    pub(crate) fn indirect(self, random: u32) -> Self {
        Self::new(random, INDIRECT | (self.0 >> 32) as u32)
    }

    /// Whether it is one of those, if a node with several paths has made it.
    pub(crate) fn is_indirect(self) -> bool {
        (self.0 >> 32) as u32 >= INDIRECT
    }

    /// The region's remote key.
    pub(crate) fn key(self) -> u32 {
        self.0 as u32
    }

    /// The address of the region's byte at `offset`.
    pub(crate) fn address(self, offset: u64) -> u64 {
        offset.wrapping_add(self.0 >> 32)
    }
}

/// `struct rds_get_mr_args`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MapRequest {
    /// Where the memory starts in the process.
    pub(crate) address: u64,
    /// Its length in bytes.
    pub(crate) len: u64,
    /// Where the process wants the cookie, or 0.
    pub(crate) cookie_address: u64,
    /// How the region may be used.
    pub(crate) flags: Flags,
}

impl MapRequest {
    /// Reads the structure from the start of `data`.
    pub(crate) fn parse(data: &[u8]) -> Result<Self, Invalid> {
        let [address, len, cookie_address, flags] = words(data)?;
        Ok(Self {
            address,
            len,
            cookie_address,
            flags: Flags(flags),
        })
    }
}

/// What a transfer and an atomic both state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Target {
    /// The peer's region.
    pub(crate) cookie: Cookie,
    /// Where in the region the operation starts.
    pub(crate) offset: u64,
    /// What to do, and what to report.
    pub(crate) flags: Flags,
    /// The value that comes back with the status.
    pub(crate) token: u64,
}

/// `struct rds_rdma_args`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TransferRequest {
    /// The peer's memory.
    pub(crate) target: Target,
    /// How many of its bytes may be touched.
    pub(crate) remote_len: u64,
    /// Where the array of `struct rds_iovec` is in the process.
    pub(crate) vectors_address: u64,
    /// The length of that array.
    pub(crate) vectors: u64,
}

/// `struct rds_atomic_args`, with a plain operation stated as a masked one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AtomicRequest {
    /// The peer's memory.
    pub(crate) target: Target,
    /// Where the process wants the old value.
    pub(crate) result_address: u64,
    /// It is a compare-and-swap, and not a fetch-and-add.
    pub(crate) swaps: bool,
    /// The addend and its carry boundaries, or the value to compare, the new value and their masks.
    pub(crate) operands: [u64; 4],
}

/// A region that goes with a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Offer {
    /// The process has registered it before.
    Registered(Cookie),
    /// It is to be registered by this call.
    ToRegister(MapRequest),
}

/// What the control messages of one call ask for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Requests {
    /// An RDMA read or write, which goes first.
    pub(crate) transfer: Option<TransferRequest>,
    /// An atomic operation.
    pub(crate) atomic: Option<AtomicRequest>,
    /// A region for the peer. It does not go with an operation.
    pub(crate) offer: Option<Offer>,
    /// What the completion of a zero-copy send is to name. That does not go with one either.
    pub(crate) zero_copy: Option<u32>,
}

impl Requests {
    /// Messages of other levels are skipped.
    pub(crate) fn parse(mut buffer: &[u8]) -> Result<Self, Invalid> {
        let mut requests = Self::default();
        while let Some((len, level, kind)) = header(buffer) {
            let data = buffer.get(HEADER_LEN..len).ok_or(Invalid)?;
            if level == SOL_RDS {
                requests.add(kind, data)?;
            }
            buffer = buffer.get(len.next_multiple_of(WORD)..).unwrap_or_default();
        }
        let stands_alone = requests.offer.is_some() || requests.zero_copy.is_some();
        match requests.targets().next().is_some() && stands_alone {
            true => Err(Invalid),
            false => Ok(requests),
        }
    }

    /// The targets of the operations that are asked for.
    pub(super) fn targets(&self) -> impl Iterator<Item = Target> {
        let transfer = self.transfer.map(|request| request.target);
        let atomic = self.atomic.map(|request| request.target);
        transfer.into_iter().chain(atomic)
    }

    fn add(&mut self, kind: i32, data: &[u8]) -> Result<(), Invalid> {
        let repeated = match kind {
            RDMA_ARGS => self.transfer.replace(transfer(data)?).is_some(),
            RDMA_DEST => {
                let [cookie] = words(data)?;
                let offer = Offer::Registered(Cookie(cookie));
                self.offer.replace(offer).is_some()
            }
            RDMA_MAP => {
                let offer = Offer::ToRegister(MapRequest::parse(data)?);
                self.offer.replace(offer).is_some()
            }
            ATOMIC_FADD | ATOMIC_CSWP | MASKED_ATOMIC_FADD | MASKED_ATOMIC_CSWP => {
                self.atomic.replace(atomic(kind, data)?).is_some()
            }
            ZCOPY_COOKIE => {
                let cookie = u32::from_ne_bytes(*data.first_chunk().ok_or(Invalid)?);
                self.zero_copy.replace(cookie).is_some()
            }
            _ => return Err(Invalid),
        };
        if repeated {
            return Err(Invalid);
        }
        Ok(())
    }
}

fn header(buffer: &[u8]) -> Option<(usize, i32, i32)> {
    let (len, rest) = buffer.split_first_chunk()?;
    let (level, rest) = rest.split_first_chunk()?;
    Some((
        usize::from_ne_bytes(*len),
        i32::from_ne_bytes(*level),
        i32::from_ne_bytes(*rest.first_chunk()?),
    ))
}

/// The first `N` 64-bit fields of a structure.
pub(crate) fn words<const N: usize>(mut data: &[u8]) -> Result<[u64; N], Invalid> {
    let mut words = [0; N];
    for word in &mut words {
        let (bytes, rest) = data.split_first_chunk().ok_or(Invalid)?;
        (*word, data) = (u64::from_ne_bytes(*bytes), rest);
    }
    Ok(words)
}

fn target(cookie: u64, offset: u64, flags: u64, token: u64) -> Target {
    Target {
        cookie: Cookie(cookie),
        offset,
        flags: Flags(flags),
        token,
    }
}

fn transfer(data: &[u8]) -> Result<TransferRequest, Invalid> {
    let [cookie, offset, remote_len, vectors_address, vectors, flags, token] = words(data)?;
    Ok(TransferRequest {
        target: target(cookie, offset, flags, token),
        remote_len,
        vectors_address,
        vectors,
    })
}

fn atomic(kind: i32, data: &[u8]) -> Result<AtomicRequest, Invalid> {
    let [cookie, result_address, offset, a, b, c, d, flags, token] = words(data)?;
    Ok(AtomicRequest {
        target: target(cookie, offset, flags, token),
        result_address,
        swaps: matches!(kind, ATOMIC_CSWP | MASKED_ATOMIC_CSWP),
        operands: match kind {
            ATOMIC_FADD => [a, 0, 0, 0],
            ATOMIC_CSWP => [a, b, u64::MAX, u64::MAX],
            _ => [a, b, c, d],
        },
    })
}
