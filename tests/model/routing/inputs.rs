//! Keys, patterns, headers and graphs, drawn from sets small enough that they often match.

use leveret::{Binding, ExchangeKind, HeaderMatch, HeaderValue, Headers, MatchMode, Resource};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::{Case, QUEUES, Step, on_one_exchange};
use crate::naive::ExchangeOptions;

const MAX_KEY: usize = 255;

pub fn queue() -> impl Strategy<Value = Resource> {
    select(&QUEUES[..]).prop_map(|name| Resource::Queue(name.into()))
}

/// The matcher reads 8 and 16 bytes at a time, so the lengths crowd round those. `-` and `/` are the
/// neighbours of the dot, and `®` ends in a dot with the top bit set.
fn vocabulary() -> impl Strategy<Value = Vec<String>> {
    let letter = || select(&["a", "b", "\0", "-", "/", "*", "#", "®", "雪", "\u{f}", "\u{7f}"][..]);
    let length = prop_oneof![3 => 0..3_usize, 5 => select(&[6, 7, 8, 14, 15, 16, 17][..]), 1 => 0..MAX_KEY];
    // Words that differ only in their last letter, or by having one.
    let family = (letter(), length, letter(), letter()).prop_map(|(filler, length, one, other)| {
        let stem = filler.repeat(length / filler.len());
        [format!("{stem}{one}"), format!("{stem}{other}"), stem]
    });
    vec(family, 1..3).prop_map(|families| families.concat())
}

fn join(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut key = words.into_iter().map(|word| word.as_ref().to_owned()).collect::<Vec<_>>().join(".");
    key.truncate(key.floor_char_boundary(MAX_KEY));
    key
}

/// A pattern made from a key, so that long ones match too, or only just fail to.
fn pattern_near(keys: Vec<String>, words: Vec<String>) -> impl Strategy<Value = String> {
    let edit = prop_oneof![
        12 => Just(None),
        3 => Just(Some("*".to_owned())),
        4 => Just(Some("#".to_owned())),
        2 => select(&["#.#", "#.*", "*.#", "*.*"][..]).prop_map(|parts| Some(parts.to_owned())),
        2 => select(words).prop_map(Some),
    ];
    (select(keys), vec(edit, 1..8), 0..4_usize, any::<bool>()).prop_map(|(key, edits, skip, is_open)| {
        let words = key.split('.').skip(skip.saturating_sub(2));
        let parts = words.zip(edits.iter().cycle()).map(|(word, edit)| edit.as_deref().unwrap_or(word));
        join(parts.chain(is_open.then_some("#")))
    })
}

pub fn topics() -> impl Strategy<Value = Case> {
    let key = prop_oneof![9 => vec(any::<Index>(), 0..6), 1 => vec(any::<Index>(), 0..130)];
    (vocabulary(), vec(key, 1..10)).prop_flat_map(|(words, keys)| {
        let keys: Vec<_> = keys.iter().map(|key| join(key.iter().map(|word| word.get(&words)))).collect();
        let messages: Vec<_> = keys.iter().map(|key| (key.clone(), Headers::new())).collect();
        on_one_exchange(ExchangeKind::Topic, pattern_near(keys, words).prop_map(Binding::from))
            .prop_map(move |steps| Case { messages: messages.clone(), steps })
    })
}

fn pairs() -> impl Strategy<Value = Headers> {
    let name = select(&["a", "b", "c", "", "x-a", "X-a", "x-match"][..]);
    let value = select(vec![
        HeaderValue::Void,
        1.into(),
        1.0.into(),
        "1".into(),
        true.into(),
        b"1".as_slice().into(),
        vec![HeaderValue::from(1)].into(),
    ]);
    vec((name, prop_oneof![Just(1.into()), value]), 0..5).prop_map(Headers::from_iter)
}

fn header_match() -> impl Strategy<Value = HeaderMatch> {
    let mode = select(&[MatchMode::All, MatchMode::Any, MatchMode::AllWithX, MatchMode::AnyWithX][..]);
    (mode, pairs()).prop_map(|(mode, pairs)| {
        pairs.into_iter().fold(HeaderMatch::new(mode), |rule, (name, value)| rule.with(name, value))
    })
}

fn any_binding() -> impl Strategy<Value = Binding> {
    let key = select(&["", "a", "b", "a.b", "*", "#", "a.#"][..]);
    (key, prop::option::weighted(0.8, header_match())).prop_map(|(key, rule)| match rule {
        Some(rule) => Binding::from(key).with_headers(rule),
        None => key.into(),
    })
}

fn messages() -> impl Strategy<Value = Vec<(String, Headers)>> {
    vec((select(&["", "a", "b", "a.b"][..]).prop_map(String::from), pairs()), 1..10)
}

pub fn headers() -> impl Strategy<Value = Case> {
    (messages(), on_one_exchange(ExchangeKind::Headers, any_binding()))
        .prop_map(|(messages, steps)| Case { messages, steps })
}

/// Diamonds, cycles, chains of alternates and cascades of auto-deletes, among exchanges of every kind.
pub fn graphs() -> impl Strategy<Value = Case> {
    const EXCHANGES: [&str; 4] = ["w", "x", "y", "z"];
    let exchange = || select(&EXCHANGES[..]).prop_map(String::from);
    let options = || {
        let kinds = &[ExchangeKind::Fanout, ExchangeKind::Direct, ExchangeKind::Topic, ExchangeKind::Headers];
        (select(&kinds[..]), prop::option::of(exchange()), prop::bool::weighted(0.3))
            .prop_map(|(kind, alternate, auto_delete)| ExchangeOptions { kind, alternate, auto_delete })
    };
    let resource = || prop_oneof![queue(), exchange().prop_map(Resource::Exchange)];
    let step = prop_oneof![
        3 => (exchange(), options()).prop_map(|(name, options)| Step::Declare(name, options)),
        10 => (exchange(), resource(), any_binding()).prop_map(|(from, to, when)| Step::Bind(from, to, when)),
        3 => any::<Index>().prop_map(Step::Unbind),
        1 => resource().prop_map(Step::Delete),
        8 => exchange().prop_map(Step::Publish),
    ];
    (messages(), vec(options(), 3), vec(step, 1..50)).prop_map(|(messages, first, steps)| {
        let first = EXCHANGES.iter().zip(first).map(|(name, options)| Step::Declare((*name).into(), options));
        Case { messages, steps: first.chain(steps).collect() }
    })
}
