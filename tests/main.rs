//! Black-box tests of the `toolweir` binary.

mod rig;
