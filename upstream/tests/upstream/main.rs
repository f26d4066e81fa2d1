//! The client against small servers that misbehave on cue.

#![allow(clippy::unwrap_used)]

mod calls;
mod children;
mod mock;
mod permits;
mod rig;
mod sessions;
