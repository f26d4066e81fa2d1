//! Black-box tests of the `toolweir` binary.

mod config_commands;
mod rig;
