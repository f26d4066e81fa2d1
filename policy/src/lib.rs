//! Who may call what: callers, grants, rate limits, argument checks and fault selection.
//!
//! This crate does no I/O. Decisions are values, and the time is a parameter.
//!
//! A call meets [`Policy::authenticate`], [`Caller::decide`], [`Caller::count`] and [`Schema::check`],
//! and then [`Faults::pick`].
//!
//! - Who: `policy` compiles a configuration into a `caller` for each key, and `token` makes one for an access token
//!   and its `scopes`.
//! - What: a `grant`, with its `uri` patterns and its `condition`, gives a `decision`; `schema` checks the arguments.
//!   `path` reads the paths in both. `lint` finds the names in grants that fit no tool, and `shadow` the approvals
//!   that another grant makes void.
//!   `hindsight` is what it takes to decide a past call again, and `hurry` cuts a slow decision short.
//! - How often: `limit`, and `lease` for a replica's share of a fleet's limit.
//! - Tools: `names` says what `/mcp` calls them, and [`manifest`] locks, compares and scans their definitions.
//! - Chaos: `faults` says which one strikes a request. The gateway acts it out.

mod caller;
mod condition;
mod decision;
mod faults;
mod grant;
mod hindsight;
mod hurry;
mod lease;
mod limit;
mod lint;
pub mod manifest;
mod names;
mod number;
mod path;
mod policy;
mod schema;
mod scopes;
mod shadow;
#[cfg(test)]
mod tests;
mod text;
mod token;
mod uri;

pub use caller::{Caller, ViewId};
pub use config::Access;
pub use decision::{
    Action, Allowed, Arguments, Counted, Decision, Denial, Explanation, Finding, Held, Kind, Reason, Verdict,
};
pub use faults::{Effect, Fault, FaultError, FaultId, FaultKind, FaultSpec, Faults, Hit, LiveFault, Selection};
pub use grant::access;
pub use hindsight::{Hindsight, Replay};
pub use hurry::if_quick;
pub use lease::{Buyer, Draw, Lease, Order, Supply};
pub use limit::Throttle;
pub use lint::{Offer, Offered, lint};
pub use names::{Collision, Exposed, expose, exposed_name};
pub use policy::Policy;
pub use schema::{ArgumentError, Schema, SchemaCompiler, SchemaError};
pub use scopes::Wish;
pub use token::{Claims, Issued, bearer_id, claim, claim_texts, is_unverified};
