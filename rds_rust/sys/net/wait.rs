// SPDX-License-Identifier: GPL-2.0

//! The order of steps in a wait. It imports nothing, so that `tools/sim` can run it under loom.

/// Sleeps until `ready` returns true, or `sleep` fails.
///
/// `enqueue` puts the task on the wait queue before each test of the condition, so a wake-up that
/// follows a change of the condition cannot be missed.
pub(crate) fn wait_until<E>(
    mut enqueue: impl FnMut(),
    mut ready: impl FnMut() -> bool,
    mut sleep: impl FnMut() -> Result<(), E>,
) -> Result<(), E> {
    loop {
        enqueue();
        if ready() {
            return Ok(());
        }
        sleep()?;
    }
}
