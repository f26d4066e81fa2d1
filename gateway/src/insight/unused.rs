//! The access that nobody has used, and grants that would have been enough.

use std::collections::{BTreeMap, BTreeSet};

use audit::{
    Filter,
    tally::{self, Latest, Tally},
};
use config::{Access, Globs, Grant, Name};
use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use policy::{Action, Kind};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    History, HistoryError, LastUsed, PERSONAL,
    asked::Asked,
    replay::{Fate, Past},
    suspects::{Credential, Lineup, Side},
};
use crate::admission::{Resolved, Usage};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Unused {
    #[schema(value_type = String)]
    pub since: Timestamp,
    /// The time of the oldest row. If it is after `since`, less time was looked at than was asked for.
    #[schema(value_type = Option<String>)]
    pub log_starts: Option<Timestamp>,
    pub items: Vec<Idle>,
    /// One for each grant that was used, and covers more than it was used for.
    pub narrower: Vec<Narrower>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum IdleKind {
    Key,
    Person,
    PersonalKey,
    Grant,
    /// A grant with write access that was used only to read.
    WriteAccess,
}

/// Something that was not used.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct Idle {
    pub kind: IdleKind,
    /// Of the key or the grant, or the person's subject.
    pub name: String,
    /// For a grant that others use, the key that has no need of it.
    pub key: Option<String>,
    /// Likewise the person, or the owner of a personal key.
    pub person: Option<String>,
    /// Null if the log has no use of it, and for write access.
    #[schema(value_type = Option<String>)]
    pub last_used: Option<Timestamp>,
}

/// What a grant needs to cover for all that it was used for. Its other settings stay.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Narrower {
    pub grant: String,
    pub calls: u64,
    pub upstreams: Vec<String>,
    pub tools: Vec<String>,
    pub prompts: Vec<String>,
    pub resources: Vec<String>,
    /// `read` or `write`.
    pub access: String,
    /// The whole entry, to put in the place of the grant's own.
    pub toml: String,
}

/// Whoever holds grants.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Holder<'a> {
    Key(&'a str),
    Person(&'a str),
}

impl<'a> Holder<'a> {
    fn of(caller: &'a tally::Caller) -> Self {
        let is_person = caller.key.is_empty() || caller.key.starts_with(PERSONAL);
        if is_person { Self::Person(&caller.actor) } else { Self::Key(&caller.key) }
    }
}

/// What one grant was needed for.
#[derive(Default)]
struct Need {
    calls: u64,
    targets: HashSet<u32>,
    /// By the caller's number, whether it wrote.
    callers: HashMap<u32, bool>,
}

impl History {
    /// `latest` is from the same log. Each [`Narrower::toml`] is left empty, for whoever can read the file.
    pub fn unused(&self, since: Timestamp, latest: &Latest) -> Result<Unused, HistoryError> {
        let mut filter = Filter::default();
        filter.since = Some(since);
        let tally = self.log.tally(filter, &self.current.config.digest)?;
        let asked: Vec<_> = tally.targets.values().iter().map(Asked::of).collect();
        let resolved: Vec<_> = asked.iter().map(|it| it.as_ref()?.resolve(&self.current, &self.current)).collect();
        let needs = self.needs(&tally, &resolved);
        let narrower = self.current.config.grants.values().filter_map(|grant| {
            let need = needs.get(&grant.name)?;
            narrowed(grant, need.calls, need.targets.iter().filter_map(|it| Some(resolved[*it as usize]?.action)))
        });
        let mut items = self.idle(since, latest, &tally, &needs);
        items.sort_unstable();
        Ok(Unused { since, log_starts: latest.log_starts, items, narrower: narrower.collect() })
    }

    /// Puts each call down to the grants that it needs now. Those may not be the one in its row, which can have been
    /// renamed or changed since.
    fn needs(&self, tally: &Tally, resolved: &[Option<Resolved<'_>>]) -> HashMap<Name, Need> {
        // A call with wrong arguments did not run, but its agent wants the tool.
        let counts = |verdict: &tally::Verdict| {
            verdict.reason == "invalid_arguments" || Past::of(verdict).is_some_and(|past| past.fate != Fate::Denied)
        };
        let counted: Vec<_> = tally.verdicts.values().iter().map(counts).collect();
        let mut lineup = Lineup::new(self, &self.current);
        let mut needs = HashMap::<Name, Need>::default();
        let mut needed = Vec::new();
        for (group, sum) in tally.groups.iter().filter(|(group, _)| counted[group.verdict as usize]) {
            let caller = &tally.callers[group.caller];
            let Some(resolved) = resolved[group.target as usize].as_ref().filter(|_| !caller.grant.is_empty()) else {
                continue;
            };
            let suspects = lineup.of(group.caller, caller, true);
            let is_current = tally.verdicts[group.verdict].is_current;
            suspects.one_of.iter().for_each(|it| add_needed(&mut needed, it, resolved, &caller.grant, is_current));
            if needed.is_empty() {
                suspects.perhaps.iter().for_each(|it| add_needed(&mut needed, it, resolved, &caller.grant, is_current));
            }
            for grant in needed.drain(..) {
                let need = needs.entry(grant).or_default();
                need.calls += sum.count;
                need.targets.insert(group.target);
                *need.callers.entry(group.caller).or_default() |= writes(resolved.action);
            }
        }
        needs
    }

    fn idle(&self, since: Timestamp, latest: &Latest, tally: &Tally, needs: &HashMap<Name, Need>) -> Vec<Idle> {
        let config = &self.current.config;
        let used = LastUsed::from(latest);
        let mut by_holder = HashMap::default();
        let mut by_personal_key = HashMap::default();
        for request in &latest.requests {
            let caller = &request.caller;
            let last = by_holder.entry((Holder::of(caller), &*caller.grant)).or_insert(None);
            *last = request.allowed.max(*last);
            if let Some(name) = caller.key.strip_prefix(PERSONAL) {
                let last = by_personal_key.entry((&*caller.actor, name)).or_insert(request.any);
                *last = request.any.max(*last);
            }
        }
        let mut wrote = HashMap::<_, bool>::default();
        for (grant, need) in needs {
            for (caller, has_written) in &need.callers {
                *wrote.entry((Holder::of(&tally.callers[*caller]), &**grant)).or_default() |= has_written;
            }
        }

        let mut items = Vec::new();
        let mut add = |kind, name: &str, holder: Option<Holder<'_>>, last_used| {
            let (key, person) = match holder {
                Some(Holder::Key(name)) => (Some(name.into()), None),
                Some(Holder::Person(subject)) => (None, Some(subject.into())),
                None => (None, None),
            };
            items.push(Idle { kind, name: name.into(), key, person, last_used });
        };
        // For each grant that is used, whether anyone wrote with it.
        let written: BTreeMap<_, _> =
            needs.iter().map(|(name, it)| (name, it.callers.values().any(|it| *it))).collect();
        for (name, grant) in &config.grants {
            match written.get(name) {
                None => add(IdleKind::Grant, name, None, used.grants.get(&**name).copied()),
                Some(false) if grant.access == Access::Write => add(IdleKind::WriteAccess, name, None, None),
                Some(_) => {}
            }
        }
        let now = Timestamp::now();
        let keys = config.keys.values().filter(|key| self.current.policy.holder(key.hash, now).is_ok());
        let keys = keys.map(|key| (Holder::Key(&key.name), key.grants.iter().collect::<BTreeSet<_>>()));
        let people = self.people.values().filter(|person| !person.has_lapsed).filter_map(|person| {
            let oauth = config.oauth.as_ref()?;
            let grouped = person.groups.iter().filter_map(|group| oauth.groups.get(group)).flatten();
            // Someone who only administers has nothing to call.
            let grants = Some(oauth.grants.iter().chain(grouped).collect::<BTreeSet<_>>()).filter(|it| !it.is_empty());
            Some((Holder::Person(&person.subject), grants?))
        });
        for (holder, grants) in keys.chain(people) {
            let (kind, name, last) = match holder {
                Holder::Key(name) => (IdleKind::Key, name, used.keys.get(name)),
                Holder::Person(subject) => (IdleKind::Person, subject, used.people.get(subject)),
            };
            if last.is_none_or(|last| *last < since) {
                add(kind, name, None, last.copied());
                continue;
            }
            for grant in grants {
                let id = (holder, &**grant);
                match (written.get(grant), wrote.get(&id)) {
                    (Some(_), None) => add(IdleKind::Grant, grant, Some(holder), by_holder.get(&id).copied().flatten()),
                    (Some(true), Some(false)) => add(IdleKind::WriteAccess, grant, Some(holder), None),
                    _ => {}
                }
            }
        }
        for key in self.personal_keys.values().filter(|key| key.expires > now) {
            let last = by_personal_key.get(&(&*key.subject, &*key.name)).copied();
            if last.is_none_or(|last| last < since) {
                add(IdleKind::PersonalKey, &key.name, Some(Holder::Person(&key.subject)), last);
            }
        }
        items
    }
}

/// Adds the grants without which a credential might be refused this request. `recorded` is the row's.
fn add_needed(
    needed: &mut Vec<Name>,
    credential: &Credential,
    resolved: &Resolved<'_>,
    recorded: &str,
    is_current: bool,
) {
    let Ok(caller) = &credential[Side::Current as usize] else { return };
    let mut add = |name: &Name| {
        if !needed.contains(name) {
            needed.push(name.clone())
        }
    };
    let action = resolved.action;
    if resolved.usage == Usage::Template {
        if let policy::Decision::Allow(allowed) = caller.decide_template(action.upstream, action.name) {
            add(allowed.grant());
        }
        return;
    }
    let is_sure = |grant: &Grant| is_current || grant.when.is_none() && grant.approval.is_none();
    if let Some(grant) = caller.grants_covering(action).find(|grant| *grant.name == *recorded && is_sure(grant)) {
        return add(&grant.name);
    }
    for grant in caller.grants_covering(action) {
        add(&grant.name);
        if grant.when.is_none() {
            break;
        }
    }
}

fn writes(action: Action<'_>) -> bool {
    action.kind == Kind::Tool { access: Access::Write }
}

/// `None` if the grant is no wider than its uses.
fn narrowed<'a>(grant: &Grant, calls: u64, uses: impl Iterator<Item = Action<'a>>) -> Option<Narrower> {
    let [mut upstreams, mut tools, mut prompts, mut resources]: [BTreeSet<String>; 4] = Default::default();
    let mut access = Access::Read;
    for action in uses {
        upstreams.insert(action.upstream.into());
        access = if writes(action) { Access::Write } else { access };
        match action.kind {
            Kind::Tool { .. } => tools.extend(patterns_for(action.name, &grant.tools)),
            Kind::Prompt => prompts.extend(patterns_for(action.name, &grant.prompts)),
            // URIs are seldom read twice, so their patterns stay.
            Kind::Resource if resources.is_empty() => resources.extend(grant.resources.patterns().iter().cloned()),
            Kind::Resource => {}
        }
    }
    let lists = [
        (&upstreams, &grant.upstreams),
        (&tools, &grant.tools),
        (&prompts, &grant.prompts),
        (&resources, &grant.resources),
    ];
    let is_same = lists.iter().all(|(used, given)| used.iter().eq(BTreeSet::from_iter(given.patterns())));
    let [upstreams, tools, prompts, resources] = [upstreams, tools, prompts, resources].map(Vec::from_iter);
    (!is_same || access < grant.access).then(|| Narrower {
        grant: grant.name.to_string(),
        calls,
        upstreams,
        tools,
        prompts,
        resources,
        access: access.as_str().into(),
        toml: String::new(),
    })
}

/// The name itself if it can be written as a pattern, or else those of `given` that match it.
fn patterns_for(name: &str, given: &Globs) -> Vec<String> {
    if name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte)) {
        return vec![name.into()];
    }
    let matches = |pattern: &&String| Globs::new([pattern]).is_ok_and(|globs| globs.matches(name));
    given.patterns().iter().filter(matches).cloned().collect()
}
