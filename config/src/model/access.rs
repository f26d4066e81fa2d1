//! `[grants.*]`, `[keys.*]` and `[anonymous]`.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Approvers, Name};
use crate::{Condition, Globs, KeyHash, Rate};

/// `tools`, `prompts` and `resources` say exactly what is covered: all three are `*` when the file
/// names none of them, and otherwise those left out match nothing.
#[derive(Debug, Clone, PartialEq)]
pub struct Grant {
    pub name: Name,
    pub upstreams: Globs,
    pub tools: Globs,
    pub prompts: Globs,
    /// Matched against URIs.
    pub resources: Globs,
    /// Tools, prompts and URIs left out of this grant. Names are matched as by [`Globs::loosened`].
    pub except: Globs,
    pub access: Access,
    pub when: Option<Condition>,
    /// Set if each call waits for one of these people.
    pub approval: Option<Approvers>,
    /// One line that tells a refused caller what this grant lets it do.
    pub message: Option<Arc<str>>,
}

impl Default for Grant {
    fn default() -> Self {
        Self {
            name: Name::default(),
            upstreams: Globs::default(),
            tools: Globs::any(),
            prompts: Globs::any(),
            resources: Globs::any(),
            except: Globs::default(),
            access: Access::Read,
            when: None,
            approval: None,
            message: None,
        }
    }
}

/// Ordered: `Write` includes `Read`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
pub enum Access {
    #[default]
    Read,
    Write,
}

impl Access {
    /// The word that the file and audit rows use.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Default)]
pub struct Key {
    pub name: Name,
    /// The hash of the key itself. No two keys share one.
    pub hash: KeyHash,
    pub actor: Option<Arc<str>>,
    /// Names of grants, each of which is in [`super::Config::grants`].
    pub grants: Vec<Name>,
    pub expires: Option<Timestamp>,
    pub rate_limit: Option<Rate>,
    /// The key that a rotation replaced, and until when it works.
    pub previous: Option<(KeyHash, Timestamp)>,
    /// Whether it comes from the store, and not from the file.
    pub is_stored: bool,
}

impl Key {
    /// Its hash, and that of the key which it replaced.
    pub fn hashes(&self) -> impl Iterator<Item = KeyHash> + use<> {
        [self.hash].into_iter().chain(self.previous.map(|(hash, _)| hash))
    }
}

/// What a request with no credential at all may do.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct Anonymous {
    /// Names of grants, each of which is in [`super::Config::grants`].
    pub grants: Vec<Name>,
    pub rate_limit: Option<Rate>,
}
