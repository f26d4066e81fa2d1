//! `toolweir check`: runs a checklist against an MCP endpoint, and reports each check with its evidence.
//!
//! A [`Checklist`] says what to expect, and a [`Target`] where. Each section of the list turns into checks, and every
//! wait in them goes through `Run::bounded`, so that a deadline or an interrupt unwinds a section through its own
//! clean-up rather than dropping it.

mod catalog;
mod connection;
mod draft;
mod evidence;
mod file;
mod judge;
mod known_failures;
mod redact;
mod report;
mod run;
mod sample;
mod sections;

pub use connection::{Endpoint, Target};
pub use draft::{Draft, Origin, draft};
pub use file::{Checklist, KeySource, Section};
pub use report::{Check, Event, Group, Report, SectionReport, Status, Totals};
pub use run::{Options, run};
