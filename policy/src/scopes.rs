//! The scopes under `[oauth]`: which of them a token holds, and which would let it do more.

use std::{collections::BTreeMap, sync::Arc};

use config::{Name, OAuth};

use crate::{Action, Caller, Verdict, grant::Grant};

/// What a caller was refused.
#[derive(Debug, Clone, Copy)]
pub enum Wish<'a> {
    /// Conditions are run on its arguments.
    Call(Action<'a>),
    /// With whatever arguments.
    Use(Action<'a>),
    Reach(&'a str),
}

#[derive(Debug, Default)]
pub(crate) struct Scopes(Vec<Scope>);

#[derive(Debug)]
pub(crate) struct Scope {
    /// As a client asks for it.
    pub name: String,
    /// As Entra ID writes it in a token: without the application's URI.
    short: Option<String>,
    grants: Vec<Arc<Grant>>,
}

impl Scopes {
    pub fn new(oauth: &OAuth, grants: &BTreeMap<Name, Arc<Grant>>) -> Self {
        let short = |name: &str| {
            let (application, short) = name.rsplit_once('/')?;
            let is_ours = application.starts_with("api://") || oauth.trust.audiences.iter().any(|it| it == application);
            is_ours.then(|| short.to_owned())
        };
        // A token does not say which of two applications' `read` it has.
        let is_unique =
            |one: &String| oauth.scopes.keys().filter(|name| short(name).as_ref() == Some(one)).count() == 1;
        let scope = |(name, granted): (&String, &Vec<Name>)| Scope {
            name: name.clone(),
            short: short(name).filter(is_unique),
            grants: granted.iter().filter_map(|grant| grants.get(grant).cloned()).collect(),
        };
        Self(oauth.scopes.iter().map(scope).collect())
    }

    pub fn among<'a>(&'a self, claimed: &'a [String]) -> impl Iterator<Item = &'a Scope> {
        self.0.iter().filter(|scope| scope.is_among(claimed))
    }

    /// The scopes that would grant the wish, with those in `claimed`, which a new token must not lose.
    pub fn granting(&self, wish: Wish<'_>, caller: &Caller, claimed: &[String]) -> Option<Vec<&str>> {
        let grants_it = |grant: &Arc<Grant>| match wish {
            Wish::Call(action) => grant.judge(caller, action) == Verdict::Allows,
            Wish::Use(action) => grant.preview(caller, action) == Verdict::Allows,
            Wish::Reach(upstream) => grant.reaches(upstream),
        };
        let wanted = self.0.iter().filter(|scope| scope.is_among(claimed) || scope.grants.iter().any(grants_it));
        let wanted: Vec<_> = wanted.map(|scope| &*scope.name).collect();
        (wanted.len() > self.among(claimed).count()).then_some(wanted)
    }
}

impl Scope {
    fn is_among(&self, claimed: &[String]) -> bool {
        claimed.iter().any(|one| *one == self.name || Some(one) == self.short.as_ref())
    }
}
