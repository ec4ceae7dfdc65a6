//! Looking at a broker without disturbing it: the snapshot, its tables and diagram, and `explain`.

#[cfg(any(feature = "dashboard", feature = "metrics"))]
pub(crate) mod background;
mod counters;
mod explanation;
#[cfg(any(feature = "dashboard", feature = "definitions"))]
pub(crate) mod json;
mod mermaid;
mod remarks;
mod snapshot;
mod table;

pub use snapshot::Snapshot;

/// Spells out the characters that would act on a terminal or reorder a line, so that a name stays text.
fn printable(text: &str) -> String {
    let acts = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().fold(String::new(), |mut shown, c| {
        if acts(c) {
            shown.extend(c.escape_default())
        } else {
            shown.push(c)
        }
        shown
    })
}

/// An empty name or key would otherwise show as nothing at all.
fn or_quotes(text: &str) -> &str {
    if text.is_empty() { "\"\"" } else { text }
}
