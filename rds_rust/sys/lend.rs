// SPDX-License-Identifier: GPL-2.0

//! Shared ownership in which one party decides when, and in what context, the value dies.

use core::{
    mem::ManuallyDrop,
    ops::Deref,
    ptr::NonNull, //
};
use kernel::{
    prelude::*,
    sync::{
        Arc,
        Completion, //
    },
};

/// Owns a value and lends it out. Dropping it sleeps until every [`Loan`] is gone.
pub(crate) struct Lender<T> {
    loan: ManuallyDrop<Loan<T>>,
    returned: Arc<Completion>,
}

/// Keeps a lent value alive. It can be dropped in any context.
pub(crate) struct Loan<T>(Arc<Lent<T>>);

/// # Invariants
///
/// `value` is a leaked `KBox`, which is not freed before `returned` is completed.
struct Lent<T> {
    value: NonNull<T>,
    returned: Arc<Completion>,
}

// SAFETY: It gives out shared references, and the lender may drop the value on any thread.
unsafe impl<T: Send + Sync> Send for Lent<T> {}
// SAFETY: As above.
unsafe impl<T: Send + Sync> Sync for Lent<T> {}

impl<T> Lender<T> {
    pub(crate) fn new(value: T) -> Result<Self> {
        let returned = Arc::pin_init(Completion::new(), GFP_KERNEL)?;
        let lent = kernel::sync::UniqueArc::new_uninit(GFP_KERNEL)?;
        let value = NonNull::from(KBox::leak(KBox::new(value, GFP_KERNEL)?));
        // INVARIANT: Only `drop` frees the box, after it has waited.
        let lent = lent.write(Lent {
            value,
            returned: returned.clone(),
        });
        Ok(Self {
            loan: ManuallyDrop::new(Loan(lent.into())),
            returned,
        })
    }

    pub(crate) fn lend(&self) -> Loan<T> {
        Loan::clone(&self.loan)
    }
}

impl<T> Drop for Lender<T> {
    fn drop(&mut self) {
        let value = self.loan.0.value;
        // SAFETY: The field is not used again.
        unsafe { ManuallyDrop::drop(&mut self.loan) };
        self.returned.wait_for_completion();
        // SAFETY: It is a leaked box, and the last loan of it has been dropped.
        drop(unsafe { KBox::from_raw(value.as_ptr()) });
    }
}

impl<T> Drop for Lent<T> {
    fn drop(&mut self) {
        self.returned.complete_all();
    }
}

impl<T> Clone for Loan<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Loan<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: `returned` is not completed while this loan exists, so the value is alive.
        unsafe { self.0.value.as_ref() }
    }
}
