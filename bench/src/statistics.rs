//! Medians and other quantiles.

pub fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    quantile(values, 0.5)
}

/// The value that `share` of them lie below, or the mean of the two nearest.
pub fn quantile(values: impl Iterator<Item = f64>, share: f64) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable_by(f64::total_cmp);
    let at = values.len().checked_sub(1)? as f64 * share;
    Some((values[at.floor() as usize] + values[at.ceil() as usize]) / 2.0)
}
