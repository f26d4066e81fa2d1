//! `[approvals]`, and a grant's `approval`.

use std::{fmt, time::Duration};

use crate::{Members, Secret};

#[derive(Debug, Clone, PartialEq)]
pub struct Approvals {
    /// How long one call is held. Zero answers at once.
    pub wait: Duration,
    /// How long a request waits for a decision, and how long a decision then stands.
    pub expires: Duration,
    /// Undecided requests of one caller.
    pub max_pending: usize,
    /// Calls that one replica holds at once.
    pub max_held: usize,
    /// Whether the shared admin token may approve what any administrator may.
    pub admin_token: bool,
    /// A URL that is https, or on loopback.
    pub webhook: Option<Secret>,
    pub webhook_secret: Option<Secret>,
}

impl Default for Approvals {
    fn default() -> Self {
        Self {
            wait: Duration::from_secs(50),
            expires: Duration::from_hours(1),
            max_pending: 20,
            max_held: 20_000,
            admin_token: true,
            webhook: None,
            webhook_secret: None,
        }
    }
}

/// Who may approve a grant's calls. At least one kind is set.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct Approvers {
    pub administrators: bool,
    /// The person whose call it is, in a browser.
    pub caller: bool,
    pub members: Members,
}

impl Approvers {
    /// The words of `by` that mean these approvers, or `administrators`.
    pub fn names(&self) -> Vec<String> {
        let fixed = [(self.administrators, "administrators"), (self.caller, "caller")];
        let fixed = fixed.into_iter().filter(|(is_set, _)| *is_set).map(|(_, word)| word.to_owned());
        fixed.chain(self.members.groups.union(&self.members.subjects).cloned()).collect()
    }
}

impl fmt::Display for Approvers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.names().join(", "))
    }
}
