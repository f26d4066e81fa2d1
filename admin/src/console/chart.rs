//! The overview's charts. Each is drawn one unit wide for a bucket and 100 high, and stretched to fit.

use audit::Summary;
use jiff::Timestamp;

use super::{
    figures::{Figures, Window},
    params::Params,
};
use crate::human;

pub(super) struct Chart {
    pub title: &'static str,
    /// The class that colours it.
    pub tone: &'static str,
    pub figure: String,
    pub note: String,
    /// The URL of the audit rows that the chart counts.
    pub link: String,
    pub width: usize,
    /// The labels of the top and the middle.
    pub scale: [String; 2],
    /// The labels of the left, the middle and the right.
    pub times: [String; 3],
    pub bars: Vec<Bar>,
}

pub(super) struct Bar {
    pub x: usize,
    pub height: f64,
    /// The height of a darker bar in front, if there is one.
    pub inner: Option<f64>,
    pub tip: String,
    pub link: String,
}

/// What one chart shows of a bucket: its bar, and a lower one in front.
type Measure = fn(&Summary) -> (u64, Option<u64>);

/// The outcomes that [`Summary::errors`] counts.
pub(super) const ERRORS: &str =
    "decision=allow&outcome=tool_error&outcome=invalid&outcome=failed&outcome=refused&outcome=unknown";

pub(super) fn charts(window: Window, figures: &Figures) -> [Chart; 4] {
    let total = &figures.over_time.total;
    let plot = Plot { window, figures };
    let share = |rate: f64| format!("{:.1}% of all", rate * 100.0);
    let counts = |title, tone, filter, measure: Measure, note| Chart {
        title,
        tone,
        note,
        ..plot.draw(filter, measure, human::grouped)
    };
    let injected = Some(total.faulted).filter(|count| *count > 0);
    let injected = injected.map(|count| format!("{} hit by injected faults", human::grouped(count)));
    let title = if window.all_requests { "Requests" } else { "Calls" };
    let [p50, p99] = [total.p50_us, total.p99_us].map(|micros| micros.map(human::micros));
    [
        counts(title, "calls", "", |summary| (summary.count, None), injected.unwrap_or_default()),
        Chart {
            title: "Latency, p95",
            tone: "latency",
            note: p50.zip(p99).map_or_else(|| "no call was sent".into(), |(p50, p99)| format!("p50 {p50} · p99 {p99}")),
            figure: total.p95_us.map_or_else(|| "–".into(), human::micros),
            ..plot.draw("", |summary| (summary.p95_us.unwrap_or(0), summary.p50_us), human::micros)
        },
        counts("Denials", "denials", "decision=deny", |summary| (summary.denied, None), share(total.denial_rate)),
        counts("Errors", "errors", ERRORS, |summary| (summary.errors, None), share(total.error_rate)),
    ]
}

struct Plot<'a> {
    window: Window,
    figures: &'a Figures,
}

impl Plot<'_> {
    fn draw(&self, extra_filter: &str, measure: Measure, format_value: fn(u64) -> String) -> Chart {
        let Window { step, buckets, .. } = self.window;
        let stats = &self.figures.over_time;
        let filter = Params([self.window.filter().0, Params::parse(extra_filter.as_bytes()).0].concat());
        let top = round_up(stats.items.iter().map(|line| measure(&line.summary).0).max().unwrap_or(0));
        // A single call among millions still shows.
        let height = |value: u64| (value as f64 / top as f64 * 100.0).max(1.5);
        let bars = stats.items.iter().filter_map(|line| {
            let (value, inner) = measure(&line.summary);
            let x = usize::try_from((line.time?.as_second() - self.figures.start) / step).ok()?;
            let median = inner.map(|inner| format!(", p50 {}", format_value(inner))).unwrap_or_default();
            (value > 0 && x < buckets).then(|| Bar {
                x,
                height: height(value),
                inner: inner.map(height),
                tip: format!("{} UTC: {}{median}", self.label(x), format_value(value)),
                link: filter.with("since", self.time(x)).with("until", self.time(x + 1)).at("/logs"),
            })
        });
        Chart {
            title: "",
            tone: "",
            figure: format_value(measure(&stats.total).0),
            note: String::new(),
            link: filter.at("/logs"),
            width: buckets,
            scale: [top, top / 2].map(format_value),
            times: [self.label(0), self.label(buckets / 2), "now".into()],
            bars: bars.collect(),
        }
    }

    fn time(&self, bucket: usize) -> Timestamp {
        Timestamp::from_second(self.figures.start + self.window.step * bucket as i64).unwrap_or_default()
    }

    fn label(&self, bucket: usize) -> String {
        let format = match self.window.step {
            ..60 => "%H:%M:%S",
            60..1800 => "%H:%M",
            _ => "%b %-d %H:%M",
        };
        self.time(bucket).strftime(format).to_string()
    }
}

/// The next round number whose half is round too.
fn round_up(value: u64) -> u64 {
    let unit = 10u64.pow(value.max(1).ilog10());
    let steps = [2, 4, 6, 8, 10].map(|step| unit.saturating_mul(step));
    steps.into_iter().find(|top| *top >= value).unwrap_or(value)
}
