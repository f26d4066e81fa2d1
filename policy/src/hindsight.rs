//! Deciding a past call again, from what was recorded of it.

use config::Name;

use crate::Decision;

/// What is known of a past call beyond its [`crate::Action`].
#[derive(Clone, Copy)]
pub struct Hindsight<'a> {
    /// The arguments whose values in the action are not those that were sent. `None` if no argument is known.
    pub hidden: Option<&'a [String]>,
    /// Whether the call met the condition with this text, if that follows from how it was decided at the time.
    pub met: &'a dyn Fn(&str) -> Option<bool>,
}

/// The decisions that a past call could get. No call can be sent with the proof in one.
#[derive(Debug)]
pub struct Replay<'a> {
    /// If every condition that cannot be judged is false.
    pub worst: Decision<'a>,
    /// If they are all true, with the first grant that has one. `None` if there is none.
    pub best: Option<(Decision<'a>, &'a Name)>,
    /// Whether a condition reads arguments that are not known, even if [`Hindsight::met`] answered for it.
    pub lacks_arguments: bool,
}
