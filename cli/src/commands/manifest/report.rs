//! Changes and findings, for people.

use admin::human::count;
use policy::manifest::{Change, Detail, Finding, Grade, Severity, redact, visible};

use crate::output::{self, Colour};

fn name(upstream: &str, tool: &str) -> String {
    let name = if upstream.is_empty() { tool.to_owned() } else { format!("{upstream}/{tool}") };
    visible(&redact(&name)).into_owned()
}

pub fn changes(changes: &[Change], tools: usize) -> anyhow::Result<()> {
    if changes.is_empty() {
        return output::line(format_args!("No drift in {}.", count(tools, "tool")));
    }
    for change in changes {
        let colour = [Colour::Green, Colour::Yellow, Colour::Red][change.grade as usize];
        output::styled(colour, &format!("{}: {}", name(&change.upstream, &change.tool), change.status.as_str()))?;
        output::line(change.details.iter().map(detail).collect::<String>())?;
    }
    let graded = [Grade::Breaking, Grade::Review, Grade::Compatible]
        .map(|grade| format!("{} {}", changes.iter().filter(|change| change.grade == grade).count(), grade.as_str()));
    output::line(format_args!("Drift in {}: {}.", count(changes.len(), "tool"), graded.join(", ")))
}

fn detail(Detail { grade, path, what, before, after }: &Detail) -> String {
    let value = |mark: char, value: &Option<String>| value.as_ref().map(|it| format!("{:14}{mark} {it}\n", ""));
    let values: String = [value('-', before), value('+', after)].into_iter().flatten().collect();
    format!("  {:<11} {path}{}{what}\n{values}", grade.as_str(), if path.is_empty() { "" } else { ": " })
}

pub fn findings(findings: &[Finding], tools: usize) -> anyhow::Result<()> {
    if findings.is_empty() {
        return output::line(format_args!("No findings in {}.", count(tools, "tool")));
    }
    for Finding { upstream, tool, path, detection } in findings {
        let colour = [Colour::Dim, Colour::Yellow, Colour::Red][detection.severity as usize];
        output::styled(
            colour,
            &format!("{:<7} {}: {}", detection.severity.as_str(), name(upstream, tool), detection.kind.as_str()),
        )?;
        output::line(format_args!("        {path}: {}\n        > {}\n", detection.message, detection.excerpt))?;
    }
    let graded = [Severity::High, Severity::Medium, Severity::Low].map(|severity| {
        format!(
            "{} {}",
            findings.iter().filter(|finding| finding.detection.severity == severity).count(),
            severity.as_str()
        )
    });
    output::line(format_args!(
        "{} in {}: {}.",
        count(findings.len(), "finding"),
        count(tools, "tool"),
        graded.join(", ")
    ))
}
