//! The results of an import and an export, and their notes.

use std::collections::BTreeMap;
use std::fmt;

/// What [`Broker::import_definitions`](crate::Broker::import_definitions) did. `Display` prints the
/// counts, and then the notes grouped by their text.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Import {
    /// The virtual host that was imported: `"/"` if the file names none.
    pub vhost: String,
    /// How many exchanges of the file now exist, not counting built-in exchanges.
    pub exchanges: usize,
    /// How many queues of the file now exist.
    pub queues: usize,
    /// How many bindings of the file now exist.
    pub bindings: usize,
    /// Every way in which the broker differs from the file.
    pub notes: Vec<Note>,
}

/// The result of [`Broker::export_definitions`](crate::Broker::export_definitions).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Export {
    /// The file, for `rabbitmqctl import_definitions` or the management page.
    pub json: String,
    /// Every option that RabbitMQ will not honour.
    pub notes: Vec<Note>,
}

/// One difference between a broker and a definitions file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Note {
    /// The kind of difference.
    pub kind: NoteKind,
    /// What the note is about, such as `queue "billing"` or `policy "limits"`.
    pub subject: String,
    /// The difference, in words.
    pub text: String,
}

/// The kind of a [`Note`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum NoteKind {
    /// The file leaves something open, and the import had to choose.
    Assumed,
    /// A setting exists in only one of leveret and RabbitMQ, and has no effect in the other.
    NotApplied,
    /// leveret applies a limit where the file sets none.
    Imposed,
}

#[derive(Default)]
pub(super) struct Notes(pub Vec<Note>);

impl Notes {
    pub fn add(&mut self, kind: NoteKind, subject: impl ToString, text: impl Into<String>) {
        self.0.push(Note { kind, subject: subject.to_string(), text: text.into() });
    }

    pub fn not_applied(&mut self, subject: impl ToString, text: impl Into<String>) {
        self.add(NoteKind::NotApplied, subject, text);
    }

    /// For what RabbitMQ would not import, but has a plain meaning here.
    pub fn beyond_rabbitmq(&mut self, subject: impl ToString, what: impl fmt::Display) {
        self.add(NoteKind::Assumed, subject, format!("RabbitMQ refuses {what}; it is accepted here"));
    }

    /// Names only: a value may be a password.
    pub fn unused<V>(&mut self, subject: impl fmt::Display, what: &str, rest: &BTreeMap<String, V>) {
        rest.keys().for_each(|name| {
            self.not_applied(&subject, format!("{what} {name:?} has no meaning in leveret"))
        });
    }
}

impl fmt::Display for NoteKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Assumed => "assumed",
            Self::NotApplied => "not applied",
            Self::Imposed => "imposed",
        })
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}: {}", self.kind, self.subject, self.text)
    }
}

impl fmt::Display for Import {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { vhost, exchanges, queues, bindings, notes } = self;
        write!(
            f,
            "imported vhost {vhost:?} (exchanges: {exchanges}, queues: {queues}, bindings: {bindings})"
        )?;
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for Note { kind, subject, text } in notes {
            alike.entry((kind, text)).or_default().push(subject.as_str());
        }
        alike.into_iter().try_for_each(|((kind, text), subjects)| {
            write!(f, "\n{kind}: {text}\n    {}", subjects.join(", "))
        })
    }
}
