//! From a row's caller back to the credentials that it may have held.
//!
//! A key and a person are known by name. No row has a token's scopes and groups, but it names a grant, so the token
//! held one of those that give that grant. Grants add up, so its decision lies between what that one alone gets, and
//! what the best of all the others gets.

use std::{collections::BTreeSet, rc::Rc, sync::Arc};

use audit::tally;
use config::{Name, OAuth, Trust};
use foldhash::HashMap;
use jiff::Timestamp;
use policy::{Caller, Claims, Issued, Reason, ViewId};

use super::{History, PERSONAL, Rules};

/// Which configuration decides. It is also the index of that one's part in a pair.
#[derive(Clone, Copy)]
pub(super) enum Side {
    Current,
    Proposed,
}

/// One credential's caller on each [`Side`], or why it has none.
pub(super) type Credential = [Result<Arc<Caller>, Reason>; 2];

pub(super) struct Suspects {
    /// The caller had at least one of these.
    pub one_of: Vec<Credential>,
    /// It may have had any of these too.
    pub perhaps: Vec<Credential>,
    /// Whether its token might not pass under the proposed `[oauth]`.
    pub is_in_doubt: bool,
}

impl Suspects {
    fn only(credential: Credential) -> Self {
        Self { one_of: vec![credential], perhaps: Vec::new(), is_in_doubt: false }
    }

    pub fn is_certain(&self) -> bool {
        self.one_of.len() == 1 && self.perhaps.is_empty()
    }

    fn likeness(&self) -> Likeness {
        let views = |it: &Credential| it.each_ref().map(|it| it.as_ref().map(|it| it.view()).map_err(|reason| *reason));
        (
            [&self.one_of, &self.perhaps].map(|all| all.iter().map(views).collect()),
            [self.is_in_doubt, self.has_same_grants()],
        )
    }

    /// Whether both sides give each credential the very same grants.
    pub fn has_same_grants(&self) -> bool {
        let view = |caller: &Result<Arc<Caller>, Reason>| caller.as_ref().ok().map(|it| (it.view(), it.actor.clone()));
        !self.is_in_doubt && self.one_of.iter().chain(&self.perhaps).all(|[now, then]| view(now) == view(then))
    }
}

/// Finds each caller's [`Suspects`] once. Callers that no grant can tell apart share theirs.
pub(super) struct Lineup<'a> {
    history: &'a History,
    sides: [&'a Rules; 2],
    now: Timestamp,
    /// By the caller's number, and by whether the configuration in force speaks for the row.
    known: Vec<[Option<Rc<Suspects>>; 2]>,
    /// By subject and grant.
    tokens: HashMap<(String, String), Rc<Suspects>>,
    /// By the row's grant, and by all that the suspects may do.
    alike: HashMap<(String, Likeness), Rc<Suspects>>,
    has_condition_on_caller: bool,
}

/// The grants of [`Suspects::one_of`] and of [`Suspects::perhaps`] on each side, and the rest that decides.
type Likeness = ([Vec<[Result<ViewId, Reason>; 2]>; 2], [bool; 2]);

/// What a token says beyond its subject.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim<'a> {
    Nothing,
    Scope(&'a str),
    Group(&'a str),
}

impl<'a> Lineup<'a> {
    pub fn new(history: &'a History, proposed: &'a Rules) -> Self {
        let sides = [&history.current, proposed];
        let mut conditions = sides.iter().flat_map(|it| it.config.grants.values()).filter_map(|it| it.when.as_ref());
        let has_condition_on_caller = conditions.any(|it| it.source.contains("actor") || it.source.contains("key"));
        let (known, tokens, alike) = Default::default();
        Self { history, sides, now: Timestamp::now(), known, tokens, alike, has_condition_on_caller }
    }

    /// Whether callers with the same grants have the same suspects.
    pub fn shares(&self) -> bool {
        !self.has_condition_on_caller
    }

    /// `is_precedent` says whether the row's grant may be read by the configuration in force.
    pub fn of(&mut self, number: u32, caller: &tally::Caller, is_precedent: bool) -> Rc<Suspects> {
        let (number, slot) = (number as usize, usize::from(is_precedent));
        if self.known.len() <= number {
            self.known.resize(number + 1, Default::default());
        }
        if let Some(known) = &self.known[number][slot] {
            return known.clone();
        }
        let grant = if is_precedent { caller.grant.as_str() } else { "" };
        let mut found = self.find(caller, grant);
        if self.shares() {
            found = self.alike.entry((grant.into(), found.likeness())).or_insert(found).clone();
        }
        self.known[number][slot].insert(found).clone()
    }

    fn find(&mut self, caller: &tally::Caller, grant: &str) -> Rc<Suspects> {
        let tally::Caller { key, actor, .. } = caller;
        let history = self.history;
        Rc::new(match (key.strip_prefix(PERSONAL), history.people.get(actor)) {
            (Some(name), person) => match person.zip(history.personal_keys.get(&(actor.clone(), name.into()))) {
                Some((person, key)) => {
                    let issued = || Some(Issued::new(Some(name), key.grants.clone()));
                    self.bearers(vec![self.bearer(actor, &[], &person.groups, issued)], Vec::new())
                }
                None => Suspects::only([Err(Reason::UnknownKey), Err(Reason::UnknownKey)]),
            },
            _ if !key.is_empty() => Suspects::only(self.key(key)),
            _ if actor.is_empty() => Suspects::only(
                self.sides.map(|rules| rules.policy.authenticate(None, self.now).cloned().map_err(|it| it.reason)),
            ),
            (None, Some(person)) => self.person(person, grant),
            (None, None) => {
                let subject = if self.has_condition_on_caller { actor.as_str() } else { "" };
                let id = (subject.to_owned(), grant.to_owned());
                let found = self.tokens.get(&id).cloned().unwrap_or_else(|| Rc::new(self.token(subject, grant)));
                return self.tokens.entry(id).or_insert(found).clone();
            }
        })
    }

    /// An agent holds a secret and not a name, so a key that is renamed goes on working, and one made anew does not.
    fn key(&self, name: &str) -> Credential {
        let hash = self.sides.iter().find_map(|rules| Some(rules.config.keys.get(name)?.hash));
        self.sides.map(|rules| {
            rules.policy.holder(hash.ok_or(Reason::UnknownKey)?, self.now).cloned().map_err(|denial| denial.reason)
        })
    }

    /// Their row looks the same if they came with a token of the provider's, which may have had the grant by a scope.
    fn person(&self, person: &people::Person, grant: &str) -> Suspects {
        let own = self.bearer(&person.subject, &[], &person.groups, || Some(Issued::new(None, None)));
        let giving = self.claims_giving(grant);
        let scopes = giving.iter().filter(|claim| matches!(claim, Claim::Scope(_)));
        let mut one_of: Vec<_> = scopes.map(|claim| self.token_with(&person.subject, *claim)).collect();
        let is_theirs = |claim: &Claim<'_>| match claim {
            Claim::Nothing => true,
            Claim::Group(name) => person.groups.iter().any(|group| group == name),
            Claim::Scope(_) => false,
        };
        if one_of.is_empty() || giving.iter().any(is_theirs) {
            one_of.push(own);
        }
        self.bearers(one_of, Vec::new())
    }

    fn token(&self, subject: &str, grant: &str) -> Suspects {
        let mut giving = self.claims_giving(grant);
        if giving.is_empty() || giving.contains(&Claim::Nothing) {
            giving = vec![Claim::Nothing];
        }
        let all = self.sides.into_iter().filter_map(|rules| rules.config.oauth.as_ref()).flat_map(claims_of);
        let others: BTreeSet<_> = all.map(|(claim, _)| claim).collect();
        let others = others.into_iter().filter(|claim| *claim != Claim::Nothing && !giving.contains(claim));
        let with = |claim| self.token_with(subject, claim);
        self.bearers(giving.iter().copied().map(with).collect(), others.map(with).collect())
    }

    fn claims_giving(&self, grant: &str) -> Vec<Claim<'a>> {
        let all = self.history.current.config.oauth.iter().flat_map(claims_of);
        all.filter(|(_, grants)| grants.iter().any(|name| **name == *grant)).map(|(claim, _)| claim).collect()
    }

    fn token_with(&self, subject: &str, claim: Claim<'_>) -> Credential {
        match claim {
            Claim::Nothing => self.bearer(subject, &[], &[], || None),
            Claim::Scope(scope) => self.bearer(subject, &[scope.into()], &[], || None),
            Claim::Group(group) => self.bearer(subject, &[], &[group.into()], || None),
        }
    }

    fn bearer(
        &self,
        subject: &str,
        scopes: &[String],
        groups: &[String],
        issued: impl Fn() -> Option<Issued>,
    ) -> Credential {
        self.sides.map(|rules| {
            let is_same_provider = |trust: &&Arc<Trust>| {
                self.trust(Side::Current).is_none_or(|current| config::is_same_issuer(&current.issuer, &trust.issuer))
            };
            let trust = rules.config.oauth.as_ref().map(|oauth| &oauth.trust).filter(is_same_provider);
            let claims = Claims {
                trust: trust.ok_or(Reason::InvalidToken)?.clone(),
                subject: subject.into(),
                expires: Timestamp::MAX,
                scopes: scopes.into(),
                groups: groups.into(),
                issued: issued(),
            };
            rules.policy.bearer(claims, self.now).map_err(|denial| denial.reason)
        })
    }

    fn bearers(&self, one_of: Vec<Credential>, perhaps: Vec<Credential>) -> Suspects {
        let trusts = self.trust(Side::Current).zip(self.trust(Side::Proposed));
        let is_in_doubt = trusts.is_some_and(|(current, proposed)| !reads_alike(current, proposed));
        Suspects { one_of, perhaps, is_in_doubt }
    }

    fn trust(&self, side: Side) -> Option<&'a Trust> {
        self.sides[side as usize].config.oauth.as_ref().map(|oauth| &*oauth.trust)
    }
}

fn claims_of(oauth: &OAuth) -> impl Iterator<Item = (Claim<'_>, &Vec<Name>)> {
    let scopes = oauth.scopes.iter().map(|(name, grants)| (Claim::Scope(name), grants));
    let groups = oauth.groups.iter().map(|(name, grants)| (Claim::Group(name), grants));
    scopes.chain(groups).chain([(Claim::Nothing, &oauth.grants)])
}

/// Whether every token that `current` accepts is accepted by `proposed`, and says the same to it.
fn reads_alike(current: &Trust, proposed: &Trust) -> bool {
    let names = |it: &Trust| {
        (it.subject_claim.clone(), it.audience_claim.clone(), it.scope_claims.clone(), it.group_claim.clone())
    };
    names(current) == names(proposed)
        && (current.needs_verified_email || !proposed.needs_verified_email)
        && current.audiences.iter().all(|it| proposed.audiences.contains(it))
}
