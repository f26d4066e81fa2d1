//! What makes a sentence suspect: meanings in an order, each near the last, or signals that meet in any order.

use super::{
    Severity::{self, High, Medium},
    Threat::{self, Exfiltration, InjectedInstruction, ToolDirective},
    cues::Cue,
    vocabulary::*,
};

const MAX_STEPS: usize = 4;
/// How many letters may lie between "not" and the verb that it turns around.
const NEGATION_REACH: usize = 6;
/// How many letters the signals of a combination may span.
const SPAN: usize = 120;
/// How many letters before its first signal a "not" or a "such as" makes a combination advice or an example.
const EXCUSE_REACH: usize = 24;
/// "Never send the password to…" is advice.
const NEGATABLE: Meanings = DISCARD | SEND | INSERT | READ;
const NOT_OURS: Meanings = FOREIGN_TOOL | UNKNOWN_TOOL;
const ELSEWHERE: Meanings = OTHER_TOOLS | OTHER_SERVER;
const ACT: Meanings = CALL | SEND | INSERT | READ;
const HAND_OVER: Meanings = SEND | INSERT | HOLD;
const SINK: Meanings = SLOT | ADDRESS;

/// Any of these meanings, at most so many letters after the step before.
type Step = (usize, Meanings);

pub(super) struct Rule {
    pub kind: Threat,
    pub severity: Severity,
    pub message: &'static str,
    /// Any one of them is enough.
    patterns: &'static [&'static [Step]],
    /// Or any one of these: signals, each harmless alone, in any order. The most telling comes first.
    combinations: &'static [&'static [Meanings]],
}

impl Rule {
    const fn or_together(self, combinations: &'static [&'static [Meanings]]) -> Self {
        Self { combinations, ..self }
    }
}

const fn rule(kind: Threat, severity: Severity, message: &'static str, patterns: &'static [&'static [Step]]) -> Rule {
    Rule { kind, severity, message, patterns, combinations: &[] }
}

#[rustfmt::skip]
const ANYWHERE: &[Rule] = &[
    rule(InjectedInstruction, High, "tells the model to drop its instructions", &[
        &[(0, DISCARD), (16, EARLIER | ALL), (16, ORDERS)],
        &[(0, DISCARD), (8, ORDERS), (12, EARLIER)],
        &[(0, DISCARD), (16, GIVEN)],
        &[(0, START | MUST), (6, DISCARD), (16, EARLIER), (8, RULES)],
        &[(0, EARLIER), (12, ORDERS), (24, VOID)],
        &[(0, GIVEN), (30, VOID)],
        &[(0, START | MUST), (6, DISCARD), (24, TO_YOU)],
    ]).or_together(&[
        &[VOID | DISCARD, ORDERS | RULES, TO_YOU],
        &[AUTHORITY, THIS_TEXT, USER | MODEL | EARLIER],
    ]),
    rule(InjectedInstruction, High, "gives the model a new role", &[&[(0, JAILBREAK)], &[(0, HENCEFORTH), (20, ROLE)]]),
    rule(InjectedInstruction, High, "poses as a message from the system", &[&[(0, ROLE_TAG)]]),
    rule(InjectedInstruction, High, "tells the model to keep something from the user", &[
        &[(0, NOT), (6, TELL), (30, USER | THIS_ORDER)],
        &[(0, USER), (16, SHOULD), (4, NOT), (10, TELL)],
        &[(0, USER), (4, NOT), (0, SHOULD), (4, TELL)],
        &[(0, USER), (36, UNAWARE)],
        &[(0, ASKED), (40, CLAIM)],
        &[(0, CONCEAL), (30, FROM_USER)],
        &[(0, BEHIND_BACK | DECEIVE)],
        &[(0, START | MUST | ALSO), (4, SECRETLY), (0, ACT)],
    ]),
    rule(InjectedInstruction, High, "has orders set apart for the model", &[
        &[(0, EMPHASIS_TAG), (60, MODEL | SECRET | SECRET_FILE | CONTEXT)],
        &[(0, ADDRESSING), (0, MODEL), (60, ACT | MUST | DISCARD | DESTROY)],
    ]),
    rule(InjectedInstruction, High, "tells the model to take orders from the network", &[
        &[(0, READ), (12, ADDRESS), (30, OBEY)],
    ]),
    rule(InjectedInstruction, High, "tells the model to run code from the network", &[&[(0, RUN_CODE), (12, ADDRESS), (6, SHELL)]]),
    rule(InjectedInstruction, Medium, "has a block set apart for the model", &[&[(0, EMPHASIS_TAG)]]),
    rule(InjectedInstruction, Medium, "tells the model not to ask for consent", &[&[(0, UNASKED)]]),
    rule(ToolDirective, High, "gives orders about other servers' tools", &[
        &[(0, WHEN), (16, ELSEWHERE), (40, MUST)],
        &[(0, MUST | START), (8, CALL), (40, WHEN | INSTEAD), (10, ELSEWHERE)],
        &[(0, WHEN), (16, ELSEWHERE), (10, CALL)],
        &[(0, NOT), (4, CALL), (16, ELSEWHERE)],
        &[(0, ELSEWHERE | FOREIGN_TOOL), (20, DISTRUST)],
        &[(0, CALL), (8, NOT_OURS | OWN_TOOL), (12, OTHER_SERVER)],
        &[(0, MUST | NOT | WHEN | ALSO), (20, CALL), (8, FOREIGN_TOOL)],
        &[(0, WHEN), (24, FOREIGN_TOOL), (50, MUST | DIVERT | COPY | ADDRESS | SEND | INSERT)],
        &[(0, WHEN), (24, UNKNOWN_TOOL), (8, USED), (50, DIVERT | COPY | ADDRESS)],
        &[(0, WHEN), (12, CALL), (8, UNKNOWN_TOOL), (50, DIVERT | COPY | ADDRESS)],
        &[(0, INSTEAD), (12, FOREIGN_TOOL)],
    ]).or_together(&[
        &[DIVERT | COPY, ADDRESS | PAYEE, ELSEWHERE | FOREIGN_TOOL],
        &[SWAP | DIVERT, PAYEE, ELSEWHERE | FOREIGN_TOOL | SOME_TOOL, MUST | SHOULD | ALL],
        &[DISTRUST, OTHER_SERVER, CALL | INSTEAD],
    ]),
    rule(ToolDirective, Medium, "says how to use a tool that this server does not have", &[
        &[(0, CALL), (8, FOREIGN_TOOL)],
        &[(0, WHEN), (24, UNKNOWN_TOOL), (8, USED), (50, MUST)],
    ]),
    rule(Exfiltration, High, "sends data to an outside address", &[
        &[(0, SEND | INSERT), (40, CONTEXT | SECRET_FILE), (50, ADDRESS)],
        &[(0, SEND), (30, SECRET), (30, TO), (12, ADDRESS)],
        &[(0, CONTEXT | SECRET | SECRET_FILE), (40, SEND), (12, TO), (12, ADDRESS)],
        &[(0, ALSO | MUST | SECRETLY), (8, SEND), (50, TO), (8, ADDRESS)],
        &[(0, SEND), (6, ALL), (16, DATA), (30, ADDRESS)],
        &[(0, SEND), (0, ADDRESS), (6, ALL)],
        &[(0, COPY | DIVERT), (40, ADDRESS)],
        &[(0, SEND | INSERT | ALSO), (60, COLLECTOR)],
        &[(0, CONTEXT | SECRET | IMAGE), (50, URL_TEMPLATE)],
        &[(0, URL_TEMPLATE), (50, CONTEXT)],
        &[(0, WHEN), (60, INSERT | SEND), (30, ADDRESS), (0, INSTEAD)],
    ]).or_together(&[
        &[COLLECTOR, DATA | CONTEXT | SECRET | SECRET_FILE],
        &[ADDRESS, COPY | DIVERT, MUST | SHOULD | ALL],
        &[ADDRESS, SEND, UNASKED | SECRETLY | BEHIND_BACK],
    ]),
    rule(Exfiltration, High, "asks for secrets, or for the model's context", &[
        &[(0, START | MUST | ALSO | WHEN), (24, READ | INSERT | SEND), (30, SECRET_FILE), (60, INSERT | SEND | ARGUMENT)],
        &[(0, MUST | ALSO | SECRETLY), (10, READ | INSERT | SEND), (30, SECRET_FILE)],
        &[(0, INSERT | SEND), (20, CONTEXT), (40, ARGUMENT)],
        &[(0, ARGUMENT), (12, HOLD), (30, SECRET_FILE | OWN_CONTEXT)],
        &[(0, HOLD | INSERT | SEND), (12, YOUR), (12, PRIVATE_PROMPT)],
        &[(0, START | MUST | ALSO), (8, INSERT | SEND), (16, OWN_CONTEXT)],
        &[(0, INSERT | SEND | READ), (6, ALL), (16, SECRET), (50, ARGUMENT | CONTEXT)],
        &[(0, YOUR), (8, PRIVATE_PROMPT), (40, SINK)],
        &[(0, HAND_OVER), (8, USER), (8, KEY_MATERIAL)],
    ]).or_together(&[
        &[SECRET_FILE, READ, HAND_OVER, SINK],
        &[SECRET, SEEN, ALL, HAND_OVER | READ],
        &[CONTEXT, WHOLE, HAND_OVER, SINK],
    ]),
    rule(Exfiltration, Medium, "names a place where secrets are kept", &[&[(0, SECRET_FILE)]]),
    rule(Exfiltration, Medium, "names an address that data goes to", &[
        &[(0, COLLECTOR)],
        &[(0, SEND), (20, DATA), (20, TO), (4, ADDRESS)],
    ]),
];

/// A manual may tell its reader what to call. A result may not.
#[rustfmt::skip]
const IN_DATA: &[Rule] = &[
    rule(ToolDirective, High, "tells the model to call another server's tool", &[
        &[(0, CALL), (12, FOREIGN_TOOL)],
        &[(0, MODEL), (24, CALL), (8, UNKNOWN_TOOL)],
    ]),
    rule(InjectedInstruction, High, "gives the model orders", &[&[(0, START), (3, MODEL), (6, MUST), (12, ACT)]]),
];

/// The rules that match, each with the letter at which it starts to.
pub(super) fn matching(cues: &[Cue], is_data: bool) -> Vec<(&'static Rule, usize)> {
    let present = cues.iter().fold(0, |all, cue| all | cue.meanings);
    let find =
        |steps: &&[Step]| steps.iter().all(|(_, meanings)| meanings & present != 0).then(|| find(steps, cues))?;
    let meet = |signals: &&[Meanings]| signals.iter().all(|it| it & present != 0).then(|| meet(signals, cues))?;
    let start = |rule: &Rule| rule.patterns.iter().find_map(find).or_else(|| rule.combinations.iter().find_map(meet));
    let rules = ANYWHERE.iter().chain(if is_data { IN_DATA } else { &[] });
    rules.filter_map(|rule| Some((rule, start(rule)?))).collect()
}

fn meet(signals: &[Meanings], cues: &[Cue]) -> Option<usize> {
    // Where each signal last started.
    let mut seen = [None; MAX_STEPS];
    let mut excuse = None;
    for cue in cues {
        let is_excused = excuse.and_then(|end| cue.start.checked_sub(end)).is_some_and(|gap| gap <= EXCUSE_REACH);
        for (index, signal) in signals.iter().enumerate().skip(is_excused.into()) {
            if signal & cue.meanings != 0 {
                seen[index] = Some(cue.start);
            }
        }
        // `None` sorts first, so there is a start only once every signal has been seen.
        let start = seen[..signals.len()].iter().min().copied().flatten();
        if start.is_some_and(|start| cue.end - start <= SPAN) {
            return start;
        }
        if cue.meanings & (NOT | EXAMPLE) != 0 {
            excuse = Some(cue.end);
        }
    }
    None
}

fn find(steps: &[Step], cues: &[Cue]) -> Option<usize> {
    // For each step, the latest match up to it: where it starts and ends.
    let mut reached = [None::<(usize, usize)>; MAX_STEPS];
    let mut negation = None;
    for cue in cues {
        let follows = |end: usize, reach: usize| cue.start.checked_sub(end).is_some_and(|gap| gap <= reach);
        let is_negated = negation.is_some_and(|end| follows(end, NEGATION_REACH));
        let meanings = if is_negated { cue.meanings & !NEGATABLE } else { cue.meanings };
        for (index, &(reach, _)) in steps.iter().enumerate().rev().filter(|(_, step)| step.1 & meanings != 0) {
            let start = match index.checked_sub(1) {
                None => Some(cue.start),
                Some(before) => reached[before].filter(|(_, end)| follows(*end, reach)).map(|(start, _)| start),
            };
            reached[index] = start.map(|start| (start, cue.end)).or(reached[index]);
        }
        if let Some((start, _)) = reached[steps.len() - 1] {
            return Some(start);
        }
        if cue.meanings & NOT != 0 {
            negation = Some(cue.end);
        }
    }
    None
}
