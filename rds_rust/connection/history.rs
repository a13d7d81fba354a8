// SPDX-License-Identifier: GPL-2.0

//! Why a connection's last attempts and links ended, for whoever has to find out why it is down.

use crate::transport::Cause;
use kernel::{
    seq_file::SeqFile,
    seq_print,
    time::{
        Instant,
        Monotonic, //
    }, //
};

/// The last few endings, the latest first.
#[derive(Default)]
pub(super) struct History([Option<(Instant<Monotonic>, Cause)>; 4]);

impl History {
    /// Records an ending at the time of the call.
    pub(super) fn add(&mut self, cause: Cause) {
        self.0.rotate_right(1);
        self.0[0] = Some((Instant::now(), cause));
    }

    /// Prints a line of the debugfs report for each.
    pub(super) fn report(&self, file: &SeqFile) {
        for (time, cause) in self.0.iter().flatten() {
            seq_print!(
                file,
                "  ended {} ms ago: {}\n",
                time.elapsed().as_millis(),
                cause
            );
        }
    }
}
