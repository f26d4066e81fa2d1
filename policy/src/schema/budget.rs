//! Bounds the work of one validation. The validator has no limit of its own, but every look that it takes at the
//! arguments is charged here.

use std::{
    cell::Cell,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
};

const BASE_STEPS: usize = 1 << 20;
const STEPS_PER_BYTE: usize = 16;
const MAX_STEPS: usize = 1 << 26;
/// Of the 2 MiB that a thread has. The rest is for a chain of references between two looks.
const MAX_STACK_BYTES: usize = 256 << 10;

thread_local! {
    static STEPS_LEFT: Cell<usize> = const { Cell::new(usize::MAX) };
    static STACK_FLOOR: Cell<usize> = const { Cell::new(0) };
    static BACKTRACKS: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, Copy)]
pub(super) struct Budget {
    steps: usize,
    backtracks: bool,
}

impl Budget {
    pub fn new(bytes: usize, backtracks: bool) -> Self {
        Self { steps: bytes.saturating_mul(STEPS_PER_BYTE).saturating_add(BASE_STEPS).min(MAX_STEPS), backtracks }
    }

    /// `None` if the budget ran out first.
    pub fn run<T>(self, validation: impl FnOnce() -> T) -> Option<T> {
        STEPS_LEFT.set(self.steps);
        STACK_FLOOR.set(stack_position().saturating_sub(MAX_STACK_BYTES));
        BACKTRACKS.set(self.backtracks);
        let result = catch_unwind(AssertUnwindSafe(validation)).ok();
        STEPS_LEFT.set(usize::MAX);
        STACK_FLOOR.set(0);
        result
    }
}

#[inline]
fn stack_position() -> usize {
    let here = 0u8;
    (&raw const here).addr()
}

#[inline]
pub(super) fn charge(steps: usize) {
    match STEPS_LEFT.get().checked_sub(steps) {
        Some(left) if stack_position() > STACK_FLOOR.get() => STEPS_LEFT.set(left),
        // Unwinding is the only way out of the validator. Unlike `panic!`, this prints nothing.
        _ => resume_unwind(Box::new(())),
    }
}

/// The text may go to a pattern next, and look-around can take quadratic time.
#[inline]
pub(super) fn charge_for_text(bytes: usize) {
    charge(if BACKTRACKS.get() { 256 + bytes.saturating_pow(2) / 16 } else { bytes / 4 });
}
