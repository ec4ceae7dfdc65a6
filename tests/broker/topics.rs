//! Topic patterns, against the obvious matcher.

use leveret::{Broker, Exchange, ExchangeKind, Listener};

use crate::support::*;

fn topic() -> Exchange<()> {
    Broker::new().exchange("topic").declare(ExchangeKind::Topic).unwrap()
}

fn obviously_matches(pattern: &str, key: &str) -> bool {
    fn words(text: &str) -> Vec<&str> {
        if text.is_empty() { Vec::new() } else { text.split('.').collect() }
    }
    fn matches(pattern: &[&str], key: &[&str]) -> bool {
        match pattern {
            [] => key.is_empty(),
            ["#", rest @ ..] => (0..=key.len()).any(|skipped| matches(rest, &key[skipped..])),
            [word, rest @ ..] => {
                key.first().is_some_and(|first| *word == "*" || word == first) && matches(rest, &key[1..])
            }
        }
    }
    matches(&words(pattern), &words(key))
}

#[track_caller]
fn check(exchange: &Exchange<()>, listeners: &mut [(String, Listener<()>)], key: &str) {
    let queued = exchange.publish(key, ()).unwrap().queued;
    let mut expected = listeners.iter_mut().filter(|(pattern, _)| obviously_matches(pattern, key));
    let mut reached = 0;
    for (pattern, listener) in &mut expected {
        assert!(listener.try_recv().is_ok(), "{pattern:?} should match {key:?}");
        reached += 1;
    }
    assert_eq!(queued, reached, "{key:?} matched too many");
}

#[test]
fn a_pattern_with_many_hashes_does_not_explode() -> Outcome {
    without_hanging(|| {
        let exchange = topic();
        let mut listener = exchange.listen(["#.a"; 30].join(".") + ".z")?;
        let key = ["a"; 100].join(".");
        assert!(exchange.publish(&key, ())?.is_unroutable());
        assert_eq!(copies(exchange.publish(&(key + ".z"), ())?), (1, 0));
        assert_eq!(heard(&mut listener).len(), 1);
        Ok(())
    })
}

#[test]
fn words_of_any_length_differ_by_any_one_byte() -> Outcome {
    let exchange = topic();
    let alphabet = "abcdefghijklmnopqrstuvwxyz-/0123456789";
    let mut words = Vec::new();
    for length in 1..=34 {
        words.push(alphabet[..length].to_owned());
        words.push(format!("{}\0", &alphabet[..length - 1]));
        words.extend([0, length / 2].map(|at| format!("{}_{}", &alphabet[..at], &alphabet[at + 1..length])));
    }
    let shapes: [fn(&str) -> String; 3] =
        [str::to_owned, |word| format!("x.{word}"), |word| format!("{word}.x")];
    let texts: Vec<_> = words.iter().flat_map(|word| shapes.map(|shape| shape(word))).collect();
    let mut listeners = texts.iter().map(|text| exchange.listen(text)).collect::<Result<Vec<_>, _>>()?;
    for key in &texts {
        let same = texts.iter().zip(&mut listeners).filter(|(text, _)| *text == key);
        let queued = exchange.publish(key, ())?.queued;
        assert_eq!(
            same.map(|(_, listener)| heard(listener).len()).collect::<Vec<_>>(),
            vec![1; queued],
            "{key:?}"
        );
    }
    Ok(())
}

#[test]
fn matching_stays_right_while_patterns_come_and_go() -> Outcome {
    let mut random = fastrand::Rng::with_seed(26);
    let words = [
        "a",
        "b",
        "",
        "é/",
        "fifteen-letters",
        "sixteen--letters",
        "a-word-that-is-longer-than-the-others",
        "#",
        "*",
    ];
    let phrase = |random: &mut fastrand::Rng, words: &[&str]| {
        (0..random.usize(..6)).map(|_| words[random.usize(..words.len())]).collect::<Vec<_>>().join(".")
    };
    let exchange = topic();
    for vocabulary in [&words[..], &["a", "b", "#", "*", "#"], &words[5..]] {
        let mut listeners = Vec::new();
        for _ in 0..250 {
            let pattern = phrase(&mut random, vocabulary);
            listeners.push((pattern.clone(), exchange.listen(pattern)?));
            if listeners.len() > 30 {
                drop(listeners.swap_remove(random.usize(..30)));
            }
            for _ in 0..4 {
                check(&exchange, &mut listeners, &phrase(&mut random, vocabulary));
            }
        }
    }
    Ok(())
}

#[test]
fn a_key_of_nothing_but_dots_has_empty_words() -> Outcome {
    let exchange = topic();
    let patterns =
        [".".repeat(255), ["*"; 128].join("."), "#".into(), "#.".into(), String::new(), "*".into()];
    let mut listeners = patterns.map(|pattern| (pattern.clone(), exchange.listen(pattern).unwrap()));
    for dots in [0, 1, 15, 16, 17, 127, 254, 255] {
        check(&exchange, &mut listeners, &".".repeat(dots));
    }
    Ok(())
}
