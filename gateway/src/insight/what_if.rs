//! Past calls under a proposed configuration.

use std::{collections::BTreeSet, rc::Rc, sync::Arc};

use audit::{
    Filter,
    tally::{Group, Numbered, Particulars, Sum, Tally, Wanted},
};
use config::{Config, Name, Rate};
use foldhash::HashMap;
use jiff::Timestamp;
use mcp::Method;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    History, HistoryError, Rules,
    asked::Asked,
    non_empty,
    replay::{Bounds, Case, Fate, Gap, Past},
    suspects::{Lineup, Side, Suspects},
};
use crate::{
    admission::Resolved,
    catalog::{Lock, lock::read_lock},
};

const MAX_NOTES: usize = 20;

pub struct Proposal {
    pub config: Config,
    /// Whether it is the gateway's own file. Then nothing says what rows with another digest were decided under.
    pub is_in_place: bool,
    /// Leaves out what the configuration in force decides in the same way.
    pub only_new: bool,
    /// The most lines to return.
    pub limit: usize,
}

/// What a proposed configuration would have made of past calls. The counts are of calls, and cover every line.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct WhatIf {
    /// How many were decided again.
    pub calls: u64,
    /// Newly so, as are `held` and `allowed`.
    pub denied: u64,
    pub held: u64,
    pub allowed: u64,
    /// Their rows do not hold enough to tell.
    pub undecided: u64,
    /// Those among `denied` that ran.
    pub broken: u64,
    /// Those among `undecided` that ran, and could be denied.
    pub at_risk: u64,
    /// How many lines there are, also beyond the limit.
    pub lines: usize,
    /// The denied first, then the undecided, the held and the allowed; within each, the most calls first.
    pub items: Vec<Difference>,
    /// What the answer rests on, and what it leaves out.
    pub notes: Vec<String>,
}

/// One caller's calls of one tool that would not, or might not, be decided as they were.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Difference {
    pub key: Option<String>,
    pub actor: Option<String>,
    pub upstream: String,
    /// The upstream's own name for the tool or prompt, or the URI.
    pub tool: String,
    pub method: String,
    pub was: Fate,
    /// Null if the rows do not hold enough to tell.
    pub would_be: Option<Fate>,
    /// The reason of a denial, as in an audit row.
    pub reason: Option<String>,
    /// The grant that would decide or come closest, or whose condition cannot be judged.
    pub grant: Option<String>,
    /// If `would_be` is null: what it could be, and what the rows lack.
    pub detail: Option<String>,
    /// Whether the configuration in force already decides it so.
    pub already: bool,
    pub calls: u64,
    #[schema(value_type = String)]
    pub last: Timestamp,
}

impl History {
    pub fn what_if(&self, proposal: Proposal, filter: Filter) -> Result<WhatIf, HistoryError> {
        let Proposal { config, is_in_place, only_new, limit } = proposal;
        let proposed = self.adopt(config)?;
        let tally = self.log.tally(filter, &self.current.config.digest)?;
        let asked: Vec<_> = tally.targets.values().iter().map(Asked::of).collect();
        let resolved = asked
            .iter()
            .map(|asked| [&self.current, &proposed].map(|rules| asked.as_ref()?.resolve(rules, &self.current)));
        let targets = tally.targets.values().iter();
        let approvals = targets.clone().filter(|target| target.method.starts_with("approval/"));
        let approvals: BTreeSet<_> = approvals.map(|target| (&target.upstream, &target.tool)).collect();
        let is_guarded = |grant: &str| self.current.config.grants.get(grant).is_some_and(|it| it.approval.is_some());
        let mut trial = Trial {
            history: self,
            tally: &tally,
            asked: &asked,
            resolved: &resolved.collect::<Vec<_>>(),
            has_approvals: targets.map(|target| approvals.contains(&(&target.upstream, &target.tool))).collect(),
            needs_approval: tally.callers.values().iter().map(|caller| is_guarded(&caller.grant)).collect(),
            pasts: tally.verdicts.values().iter().map(Past::of).collect(),
            lineup: Lineup::new(self, &proposed),
            is_in_place,
            only_new,
            shared: HashMap::default(),
        };
        let mut report = Report::new(&tally);
        let mut wanted = vec![Wanted::Nothing; asked.len()];
        let mut open = Vec::new();
        for (&group, &sum) in &tally.groups {
            let Some(past) = trial.past_of(group) else { continue };
            let finding = trial.decide(group, past, None);
            match trial.wants(group, past, &finding) {
                Wanted::Nothing => report.add(group, past, &finding, sum),
                more => {
                    wanted[group.target as usize] = more.max(wanted[group.target as usize]);
                    open.push((group, past, finding, sum));
                }
            }
        }
        // For each group, how many of its calls were decided one by one.
        let mut settled = HashMap::<Group, u64>::default();
        self.log.particulars(&tally, &wanted, |Particulars { group, mut sum, arguments, has_approval }| {
            let Some((past, all)) = trial.past_of(group).zip(tally.groups.get(&group)) else { return };
            let unread = trial.decide(group, past, None);
            if trial.wants(group, past, &unread) == Wanted::Nothing {
                return;
            }
            // Rows that were stored after the tally are not among its calls.
            let settled = settled.entry(group).or_default();
            sum.count = sum.count.min(all.count - *settled);
            *settled += sum.count;
            let past = if has_approval && past.has_run { Past::APPROVED } else { past };
            let hidden = arguments.and_then(audit::hidden_arguments);
            report.add(group, past, &trial.decide(group, past, arguments.zip(hidden.as_deref())), sum);
        })?;
        for (group, past, finding, mut rest) in open {
            rest.count -= settled.get(&group).unwrap_or(&0);
            report.add(group, past, &finding, rest);
        }

        let mut notes = notes_on_rows(report.presumed, is_in_place && !report.lines.is_empty());
        notes.extend(self.renamings(&proposed.config, &asked).take(MAX_NOTES));
        notes.extend(tighter_limits(&self.current.config, &proposed.config));
        Ok(WhatIf { notes, ..report.finish(&asked, limit) })
    }

    /// The proposal as it would be in force on this gateway, wherever its file lies.
    fn adopt(&self, mut config: Config) -> Result<Rules, HistoryError> {
        let current = &self.current.config;
        config.server.data_dir.clone_from(&current.server.data_dir);
        config.revoked.extend(&current.revoked);
        config.stored_keys.clone_from(&current.stored_keys);
        config.join_stored_keys();
        let lock = Lock::at_start(if read_lock(&config)?.is_some() { &config } else { current })?;
        Ok(Rules::new(Arc::new(config), &lock))
    }

    /// No row says under which name a tool was called, so a new alias can only be pointed out.
    fn renamings(&self, proposed: &Config, asked: &[Option<Asked<'_>>]) -> impl Iterator<Item = String> + use<> {
        let is_by_name = |asked: &&Asked<'_>| matches!(asked.method, Method::CallTool | Method::GetPrompt);
        let renaming = |asked: &Asked<'_>| {
            let [before, after] = [&*self.current.config, proposed].map(|config| {
                Some(policy::exposed_name(asked.upstream, &config.upstreams.get(asked.upstream)?.aliases, &asked.name))
            });
            let (before, after) = before.zip(after).filter(|(before, after)| before != after)?;
            Some(format!("`{before}` was called, and would be offered as `{after}` instead."))
        };
        asked.iter().flatten().filter(is_by_name).filter_map(renaming).collect::<BTreeSet<_>>().into_iter()
    }
}

/// How a group fares under the proposal.
#[derive(Clone)]
struct Finding {
    /// `None` if it is decided as it was.
    change: Option<Change>,
    /// Whether its rows are worth reading for their arguments.
    wants_arguments: bool,
    /// Whether the configuration in force had to speak for an earlier one.
    is_presumed: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Change {
    bounds: Bounds,
    already: bool,
}

struct Trial<'a> {
    history: &'a History,
    tally: &'a Tally,
    /// By the target's number, as is `resolved`.
    asked: &'a [Option<Asked<'a>>],
    resolved: &'a [[Option<Resolved<'a>>; 2]],
    /// By the target's number, whether anyone was asked to approve a call of it.
    has_approvals: Vec<bool>,
    /// By the caller's number, whether its grant has `approval`.
    needs_approval: Vec<bool>,
    /// By the verdict's number.
    pasts: Vec<Option<Past>>,
    lineup: Lineup<'a>,
    is_in_place: bool,
    only_new: bool,
    /// For callers that are decided alike: by their suspects, target and verdict.
    shared: HashMap<(*const Suspects, u32, u32), Finding>,
}

impl Trial<'_> {
    fn past_of(&self, group: Group) -> Option<Past> {
        let past = self.asked[group.target as usize].as_ref().and(self.pasts[group.verdict as usize])?;
        // What is allowed without a grant is one of the gateway's own tools.
        (!past.has_run || !self.tally.callers[group.caller].grant.is_empty()).then_some(past)
    }

    /// What is worth reading in a group's rows. Only a row itself says whether a call that ran had been held.
    fn wants(&self, group: Group, past: Past, finding: &Finding) -> Wanted {
        let may_have_waited = self.has_approvals[group.target as usize] || self.needs_approval[group.caller as usize];
        match &self.asked[group.target as usize] {
            Some(Asked { access: None, .. }) | None => Wanted::Nothing,
            _ if past.has_run && may_have_waited => Wanted::ArgumentsAndApprovals,
            _ if finding.wants_arguments => Wanted::Arguments,
            _ => Wanted::Nothing,
        }
    }

    fn decide(&mut self, group: Group, past: Past, arguments: Option<(&str, &[String])>) -> Finding {
        let (caller, is_current) = (&self.tally.callers[group.caller], self.tally.verdicts[group.verdict].is_current);
        let is_precedent = is_current || !self.is_in_place;
        let suspects = self.lineup.of(group.caller, caller, is_precedent);
        let is_shared =
            (self.lineup.shares() || suspects.perhaps.len() > 1) && arguments.is_none() && past != Past::APPROVED;
        let id = (Rc::as_ptr(&suspects), group.target, group.verdict);
        let unchanged = Finding { change: None, wants_arguments: false, is_presumed: false };
        if is_shared && let Some(known) = self.shared.get(&id) {
            return known.clone();
        }
        let Some(asked) = &self.asked[group.target as usize] else { return unchanged };
        let case = Case {
            current: &self.history.current,
            suspects: &suspects,
            asked,
            resolved: &self.resolved[group.target as usize],
            past,
            precedent: is_precedent.then_some(caller.grant.as_str()),
            arguments,
        };
        let bounds = case.decide(Side::Proposed);
        let is_decided = bounds.certain().is_some();
        let is_presumed = is_decided && is_precedent && !is_current && !self.only_new;
        let mut finding = Finding {
            wants_arguments: bounds.lacks_arguments && (!is_decided || is_presumed),
            is_presumed: is_presumed && (bounds.lacks_arguments || !suspects.is_certain()),
            ..unchanged
        };
        if bounds.certain() != Some(past.fate) {
            let already = !self.is_in_place && {
                let now = case.decide(Side::Current);
                (now.least, now.most) == (bounds.least, bounds.most) && (is_decided || suspects.has_same_grants())
            };
            finding.change = (!already || !self.only_new).then_some(Change { bounds, already });
        }
        if is_shared {
            self.shared.insert(id, finding.clone());
        }
        finding
    }
}

/// Sums the findings by caller and tool.
struct Report<'a> {
    /// A caller has a number for each grant, and here one for all.
    callers: Numbered<(&'a str, &'a str)>,
    caller_of: Vec<u32>,
    changes: Numbered<(Fate, Change)>,
    /// By the numbers of the caller, the target and the change.
    lines: HashMap<(u32, u32, u32), Sum>,
    totals: WhatIf,
    presumed: u64,
}

impl<'a> Report<'a> {
    fn new(tally: &'a Tally) -> Self {
        let mut callers = Numbered::default();
        let caller_of = tally.callers.values().iter().map(|it| callers.number((&*it.key, &*it.actor))).collect();
        let (changes, lines, totals) = Default::default();
        Self { callers, caller_of, changes, lines, totals, presumed: 0 }
    }

    fn add(&mut self, group: Group, past: Past, finding: &Finding, sum: Sum) {
        let totals = &mut self.totals;
        totals.calls += sum.count;
        self.presumed += if finding.is_presumed { sum.count } else { 0 };
        let Some(mut change) = finding.change.clone().filter(|_| sum.count > 0) else { return };
        let bounds = &mut change.bounds;
        let lost = if past.has_run && bounds.least == Fate::Denied { sum.count } else { 0 };
        *match bounds.certain() {
            Some(Fate::Denied) => &mut totals.denied,
            Some(Fate::Held) => &mut totals.held,
            Some(Fate::Allowed) => &mut totals.allowed,
            None => &mut totals.undecided,
        } += sum.count;
        *if bounds.certain().is_some() { &mut totals.broken } else { &mut totals.at_risk } += lost;
        // What a line does not show must not split it.
        bounds.lacks_arguments = false;
        if bounds.certain().is_some() {
            bounds.gap = None;
        } else {
            (bounds.reason, bounds.grant) = (None, None);
        }
        let line = (self.caller_of[group.caller as usize], group.target, self.changes.number((past.fate, change)));
        self.lines.entry(line).or_default().add(sum);
    }

    fn finish(self, asked: &[Option<Asked<'_>>], limit: usize) -> WhatIf {
        let mut lines: Vec<_> = self.lines.into_iter().collect();
        let total = lines.len();
        let order = |((caller, target, change), sum): &((u32, u32, u32), Sum)| {
            let (was, Change { bounds, already }) = &self.changes[*change];
            let rank = match bounds.certain() {
                Some(Fate::Denied) => 0,
                None => 1,
                Some(fate) => 1 + fate as u8,
            };
            let what = asked[*target as usize].as_ref().map(|it| (it.upstream, &it.name, it.method));
            let why = (bounds.least, bounds.most, bounds.reason.map(|it| it.as_str()), &bounds.grant, &bounds.gap);
            let names = (self.callers[*caller], what);
            (rank, *already, std::cmp::Reverse(sum.count), names, *was, why)
        };
        if total > limit {
            lines.select_nth_unstable_by_key(limit, order);
            lines.truncate(limit);
        }
        lines.sort_unstable_by_key(order);
        let items = lines.into_iter().filter_map(|((caller, target, change), sum)| {
            let ((key, actor), asked) = (self.callers[caller], asked[target as usize].as_ref()?);
            let (was, Change { bounds, already }) = &self.changes[change];
            let open = if let Some(Gap::Arguments(grant)) = &bounds.gap { Some(grant) } else { None };
            Some(Difference {
                key: non_empty(key),
                actor: non_empty(actor),
                upstream: asked.upstream.into(),
                tool: asked.name.to_string(),
                method: asked.method.as_str().into(),
                was: *was,
                would_be: bounds.certain(),
                reason: bounds.reason.map(|reason| reason.as_str().into()),
                grant: bounds.grant.as_ref().or(open).map(Name::to_string),
                detail: bounds.gap.as_ref().map(|gap| describe(bounds, gap)),
                already: *already,
                calls: sum.count,
                last: sum.last(),
            })
        });
        WhatIf { lines: total, items: items.collect(), ..self.totals }
    }
}

fn describe(bounds: &Bounds, gap: &Gap) -> String {
    let lack = match gap {
        Gap::Arguments(grant) => format!("the condition of {grant} reads arguments that were not captured"),
        Gap::Claims => "it depends on the token's scopes and groups, which rows do not hold".into(),
        Gap::Token => "the token is checked or read in another way, and rows do not hold it".into(),
        Gap::Name => "the row holds only part of the name".into(),
    };
    format!("{} or {}: {lack}", bounds.least.as_str(), bounds.most.as_str())
}

fn notes_on_rows(presumed: u64, is_in_place: bool) -> Vec<String> {
    let presumed = (presumed > 0).then(|| {
        format!(
            "For {presumed} of the calls, which were made under an earlier configuration, the row lacks arguments or \
             claims. Its grant is read by the condition, scopes and groups that it has now."
        )
    });
    let in_place = is_in_place.then(|| {
        "The file is the gateway's own, so only the rows say how things were. With the change in a copy, a condition \
         or a scope that it leaves alone is known to decide as before."
            .into()
    });
    presumed.into_iter().chain(in_place).collect()
}

/// Rate limits are not replayed, so those that would let fewer calls through are named.
fn tighter_limits(current: &Config, proposed: &Config) -> Option<String> {
    let is_tighter = |before: Option<Rate>, after: Option<Rate>| match (before, after) {
        (Some(before), Some(after)) => {
            after.count < before.count || after.per / after.count.get() > before.per / before.count.get()
        }
        (_, after) => after.is_some(),
    };
    let keys = proposed
        .keys
        .values()
        .filter(|key| current.keys.get(&key.name).is_some_and(|before| is_tighter(before.rate_limit, key.rate_limit)));
    let keys = keys.map(|key| format!("keys.{}", key.name));
    let others = [
        ("anonymous", [current, proposed].map(|config| config.anonymous.as_ref().and_then(|it| it.rate_limit))),
        ("oauth", [current, proposed].map(|config| config.oauth.as_ref().and_then(|it| it.rate_limit))),
    ];
    let others = others.into_iter().filter(|(_, [before, after])| is_tighter(*before, *after));
    let names: Vec<_> = others.map(|(name, _)| name.to_owned()).chain(keys).take(MAX_NOTES).collect();
    (!names.is_empty())
        .then(|| format!("Rate limits are not replayed, and these would be tighter: {}.", names.join(", ")))
}
