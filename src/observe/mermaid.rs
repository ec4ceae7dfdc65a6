//! The topology as a Mermaid flowchart. Nodes are numbered, so a name appears only inside a label.

use foldhash::HashMap;

use super::{Snapshot, or_quotes, printable};
use crate::error::Resource;

pub(super) fn flowchart(snapshot: &Snapshot) -> String {
    let mut lines = vec!["flowchart LR".to_owned()];
    let mut ids = HashMap::default();
    for (number, exchange) in snapshot.exchanges_in_use().enumerate() {
        let (name, kind) = (label(or_quotes(&exchange.name)), exchange.options.kind);
        lines.push(format!("x{number}{{{{\"{name} ({kind})\"}}}}"));
        ids.insert(Resource::exchange(&exchange.name), format!("x{number}"));
    }
    for (number, queue) in snapshot.queues.iter().enumerate() {
        lines.push(format!("q{number}[\"{}\"]", label(&queue.name)));
        ids.insert(Resource::queue(&queue.name), format!("q{number}"));
    }

    // An alternate or dead-letter exchange need not exist, and then gets no arrow.
    let mut arrow = |from: &Resource, shaft: &str, text: &str, to: &Resource| {
        let Some((from, to)) = ids.get(from).zip(ids.get(to)) else { return };
        lines.push(match text.trim() {
            "" => format!("{from} {shaft} {to}"),
            _ => format!("{from} {shaft}|\"{}\"| {to}", label(text)),
        });
    };
    for binding in &snapshot.bindings {
        arrow(
            &Resource::exchange(&binding.source),
            "-->",
            &binding.binding.to_string(),
            &binding.destination,
        );
    }
    for exchange in &snapshot.exchanges {
        if let Some(alternate) = &exchange.options.alternate {
            arrow(&Resource::exchange(&exchange.name), "-.->", "alternate", &Resource::exchange(alternate));
        }
    }
    for queue in &snapshot.queues {
        if let Some(target) = queue.options.dead_letter_target() {
            arrow(&Resource::queue(&queue.name), "-.->", "dead letters", &target);
        }
    }
    lines.join("\n    ")
}

/// Mermaid reads quotes, HTML, Markdown and its own directives inside a label, and draws `#42;` as the
/// character with that code. This spells out all that could mean something, and leaves usual keys legible.
fn label(text: &str) -> String {
    let text = printable(text);
    // Otherwise Markdown might see a list, a heading or a link.
    let is_ordinary = text.split(' ').next().is_some_and(|word| word.contains(char::is_alphabetic))
        && !text.to_ascii_lowercase().contains("www.");
    let is_inert = |at: usize, c: char| match c {
        '.' | ',' | '-' | '=' | '/' | '#' | '(' | ')' | ' ' => is_ordinary,
        '*' => is_ordinary && text.matches('*').count() == 1,
        '_' => {
            text[..at].ends_with(char::is_alphanumeric) && text[at + 1..].starts_with(char::is_alphanumeric)
        }
        _ => c.is_alphanumeric(),
    };
    let spell = |(at, c)| if is_inert(at, c) { c.to_string() } else { format!("#{};", u32::from(c)) };
    text.char_indices().map(spell).collect()
}
