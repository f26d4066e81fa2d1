//! Lets a thread that others wait for give up on a slow decision, and leave it to one that has the time.
//!
//! The size of the arguments does not tell: nested loops or a hard schema can take long over a few kilobytes.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

/// How long the loops of all conditions in one hurried decision may run.
const LOOP_TIME: Duration = Duration::from_millis(3);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pace {
    Patient,
    Hurried,
    /// Hurried, and a loop has started the clock.
    Until(Instant),
    GaveUp,
}

thread_local! {
    static PACE: Cell<Pace> = const { Cell::new(Pace::Patient) };
}

/// What `decide` gives, or `None` if a condition or a schema check in it was cut short. It must change nothing, as it
/// is then to be run again.
#[inline]
pub fn if_quick<T>(decide: impl FnOnce() -> T) -> Option<T> {
    /// Ends the hurry, also after a panic.
    struct Reset;
    impl Drop for Reset {
        fn drop(&mut self) {
            PACE.set(Pace::Patient);
        }
    }
    let _reset = Reset;
    PACE.set(Pace::Hurried);
    let decided = decide();
    match PACE.get() {
        Pace::GaveUp => None,
        Pace::Until(end) if Instant::now() >= end => None,
        _ => Some(decided),
    }
}

pub(crate) fn is_hurried() -> bool {
    PACE.get() != Pace::Patient
}

/// Has a hurried decision thrown away, and returns whether this is one.
pub(crate) fn give_up() -> bool {
    let is_hurried = is_hurried();
    if is_hurried {
        PACE.set(Pace::GaveUp);
    }
    is_hurried
}

/// How long a condition's loops may run: `usual`, unless the decision is hurried.
pub(crate) fn loop_time(usual: Duration) -> Duration {
    match PACE.get() {
        Pace::Patient => usual,
        Pace::Hurried => {
            PACE.set(Pace::Until(Instant::now() + LOOP_TIME));
            LOOP_TIME
        }
        Pace::Until(end) => end.saturating_duration_since(Instant::now()),
        Pace::GaveUp => Duration::ZERO,
    }
}
