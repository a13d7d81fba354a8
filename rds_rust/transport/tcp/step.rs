// SPDX-License-Identifier: GPL-2.0

//! What a link cannot do under the spinlock.
//!
//! Context: process, without the connection's spinlock; it sleeps.

use super::{
    channel::{
        call,
        Channel, //
    },
    output::Output,
    Context, //
};
use crate::{
    proto::{
        wire::tcp::{
            LANES,
            PORT, //
        },
        Mode, //
    },
    sys::{
        self,
        cleanup::Deferred,
        net::tcp::Stream, //
    },
    transport::Events, //
};
use kernel::{
    prelude::*,
    sync::Arc,
    time::{
        delay::fsleep,
        Delta, //
    }, //
};

/// The source ports that are tried for a lane.
const PORT_TRIES: usize = 64;
/// A stream that is closing waits so often for [`MEMORY_WAIT`], if its messages cannot be queued.
const MEMORY_TRIES: usize = 100;
/// How long that is.
const MEMORY_WAIT: Delta = Delta::from_millis(10);

/// Work that a link has planned.
pub(crate) enum Step {
    /// Write to the main lane. Any task may.
    Write(Deferred<Stream>, KBox<Output>),
    /// Read a lane that is new, has stalled or has ended, and from then on in its callbacks.
    Read(Channel),
    /// Call a C peer for this lane.
    Call(usize, Arc<Context>, Arc<dyn Events>),
    /// Reset a lane, of a link in this mode.
    Close(Channel, Mode),
    /// Nothing could be planned for want of memory.
    AwaitMemory,
}

/// What a [`Step`] gives back to its link.
pub(crate) enum StepResult {
    /// The output, and whether the stream has failed.
    Written(Deferred<Stream>, KBox<Output>, Result),
    /// Another lane.
    Added(Result<KBox<Channel>>),
    /// Whether the stream is sound.
    Done(Result),
}

impl Step {
    /// Does the work.
    pub(in crate::transport) fn run(self) -> Result<StepResult> {
        Ok(match self {
            Self::Write(stream, mut output) => {
                let result = output.write(&stream);
                StepResult::Written(stream, output, result)
            }
            Self::Read(channel) => StepResult::Done(read(&channel)),
            Self::Call(lane, context, events) => {
                StepResult::Added(call_lane(lane, &context, events))
            }
            Self::Close(channel, mode) => {
                close(&channel, mode);
                StepResult::Done(Ok(()))
            }
            Self::AwaitMemory => return Err(ENOMEM),
        })
    }
}

/// Writes any probe, gives the stream its handler, and has that take what there is.
fn read(channel: &Channel) -> Result {
    let probed = channel
        .probe
        .map_or(Ok(()), |probe| channel.stream.send_all(&probe));
    let mut socket = channel.stream.lock();
    socket.set_handler(Some(channel.receiver.clone()));
    channel.receiver.read(&socket, false);
    // Any other error has ended the stream, which the reading has seen.
    probed.or_else(|error| (error != ENOMEM).then_some(()).ok_or(error))
}

/// Connects from an ephemeral port that names `lane`, as the C module does.
fn call_lane(lane: usize, context: &Context, events: Arc<dyn Events>) -> Result<KBox<Channel>> {
    let (low, high) = context.net()?.ephemeral_ports();
    let (first, end) = (
        usize::from(low).div_ceil(LANES),
        (usize::from(high) + 1) / LANES,
    );
    let ports = (0..PORT_TRIES).filter_map(|_| {
        let group = first + (sys::random() as usize).checked_rem(end.saturating_sub(first))?;
        Some((group * LANES + lane) as u16)
    });
    Channel::new(
        call(context, events.key(), PORT, ports)?,
        lane,
        Mode::Classic,
        events,
    )
}

/// Resets a stream without waiting for the peer.
///
/// A C peer forgets what TCP has acknowledged, so all of that is delivered first. The socket stays
/// locked from then until the reset, so TCP acknowledges no more, and the peer resends the rest.
fn close(channel: &Channel, mode: Mode) {
    let mut socket = channel.stream.lock();
    let is_read = |try_number| {
        if try_number > 0 {
            fsleep(MEMORY_WAIT);
        }
        !channel.receiver.read(&socket, true)
    };
    if mode == Mode::Classic && !(0..MEMORY_TRIES).any(is_read) && sys::may_log_loss() {
        pr_warn!(
            "dropped messages from {}: there is no room for them\n",
            crate::transport::Name(channel.ends[1])
        );
    }
    socket.abort();
}
