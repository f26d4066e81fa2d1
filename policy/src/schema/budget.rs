//! Bounds the work of one validation. The validator has no limit of its own, but every look that it takes at the
//! arguments is charged here.

use std::{
    cell::Cell,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
};

use crate::hurry;

const BASE_STEPS: usize = 1 << 20;
const STEPS_PER_BYTE: usize = 16;
const MAX_STEPS: usize = 1 << 26;
/// In a hurried decision. They take a few milliseconds.
const QUICK_STEPS: usize = 1 << 19;
/// An error takes memory as well as time.
const ERROR_STEPS: usize = 1024;
/// How much of a thread's 2 MiB of stack a validation may use. The rest is for a chain of references between two
/// charges.
const MAX_STACK_BYTES: usize = 256 << 10;

thread_local! {
    static STEPS_LEFT: Cell<usize> = const { Cell::new(usize::MAX) };
    static STACK_FLOOR: Cell<usize> = const { Cell::new(0) };
    static BACKTRACKS: Cell<bool> = const { Cell::new(false) };
    static PATH_BYTES: Cell<usize> = const { Cell::new(0) };
}

#[derive(Clone, Copy)]
pub(super) struct Budget {
    steps: usize,
    backtracks: bool,
    path_bytes: usize,
}

impl Budget {
    pub fn new(bytes: usize, backtracks: bool) -> Self {
        let steps = bytes.saturating_mul(STEPS_PER_BYTE).saturating_add(BASE_STEPS).min(MAX_STEPS);
        Self { steps, backtracks, path_bytes: 0 }
    }

    /// Each error holds its own copy of the path to its value, which may be this long.
    pub fn with_paths_of(self, path_bytes: usize) -> Self {
        Self { path_bytes, ..self }
    }

    /// Runs `validation` under this budget. `None` if the budget ran out first.
    pub fn run<T>(self, validation: impl FnOnce() -> T) -> Option<T> {
        STEPS_LEFT.set(if hurry::is_hurried() { QUICK_STEPS } else { self.steps });
        STACK_FLOOR.set(stack_position().saturating_sub(MAX_STACK_BYTES));
        BACKTRACKS.set(self.backtracks);
        PATH_BYTES.set(self.path_bytes);
        let result = catch_unwind(AssertUnwindSafe(validation)).ok();
        STEPS_LEFT.set(usize::MAX);
        STACK_FLOOR.set(0);
        if result.is_none() {
            hurry::give_up();
        }
        result
    }
}

#[inline]
fn stack_position() -> usize {
    let here = 0u8;
    (&raw const here).addr()
}

/// Takes `steps` from the running validation's budget, and ends the validation if steps or stack have run out.
#[inline]
pub(super) fn charge(steps: usize) {
    match STEPS_LEFT.get().checked_sub(steps) {
        Some(left) if stack_position() > STACK_FLOOR.get() => STEPS_LEFT.set(left),
        // Unwinding is the only way out of the validator. Unlike `panic!`, this prints nothing.
        _ => resume_unwind(Box::new(())),
    }
}

/// Charges for a string. It may go to a pattern next, and look-around can take quadratic time.
#[inline]
pub(super) fn charge_for_text(bytes: usize) {
    charge(if BACKTRACKS.get() { 256 + bytes.saturating_pow(2) / 16 } else { bytes / 4 });
}

/// Charges for a member. Its name may go to a pattern too, though few do.
#[inline]
pub(super) fn charge_for_member(name_bytes: usize) {
    charge(1 + if BACKTRACKS.get() { name_bytes.saturating_pow(2) / 16 } else { name_bytes / 4 });
}

pub(super) fn charge_for_error() {
    charge(ERROR_STEPS + PATH_BYTES.get());
}
