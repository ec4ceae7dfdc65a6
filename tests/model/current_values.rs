//! An exchange that retains, and its watchers, give what two plain lists give.

use std::time::Duration;

use leveret::{Broker, ExchangeKind, Listener, ManualClock, MessageBuilder};
use proptest::collection::vec;
use proptest::option::weighted as sometimes;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::check;

const KEYS: [&str; 5] = ["fx.eur", "fx.gbp", "fx.yen", "metal.gold", "metal.tin"];

#[derive(Clone, Debug)]
enum Step {
    /// With a delay and a time to live.
    Publish(&'static str, Option<u64>, Option<u64>),
    Forget(&'static str),
    /// The keys that start with this.
    Watch(&'static str),
    /// All that is ready for one watcher.
    Read(Index),
    Tick,
}

#[derive(Clone, Copy)]
struct Value {
    key: &'static str,
    number: usize,
    due: u64,
    expires: u64,
}

struct Watcher {
    listener: Listener<usize>,
    prefix: &'static str,
    unseen: Vec<Value>,
    missed: u64,
}

fn remove(values: &mut Vec<Value>, key: &str) -> Option<Value> {
    values.iter().position(|value| value.key == key).map(|index| values.remove(index))
}

fn tell_of_forgotten(watchers: &mut [Watcher], key: &str) {
    watchers.iter_mut().for_each(|it| it.missed += u64::from(remove(&mut it.unseen, key).is_some()));
}

#[test]
fn watchers_get_the_latest_value_of_every_key_that_has_changed() {
    let key = || select(&KEYS[..]);
    let step = prop_oneof![
        10 => (key(), sometimes(0.3, 1..3_u64), sometimes(0.2, 1..4_u64))
            .prop_map(|(key, delay, ttl)| Step::Publish(key, delay, ttl)),
        1 => key().prop_map(Step::Forget),
        2 => select(&["", "fx."][..]).prop_map(Step::Watch),
        3 => any::<Index>().prop_map(Step::Read),
        3 => Just(Step::Tick),
    ];
    check(400, (1..6_usize, vec(step, 1..60)), |(max_keys, steps)| play(max_keys, steps));
}

fn play(max_keys: usize, steps: Vec<Step>) {
    let clock = ManualClock::new();
    let broker = Broker::builder().clock(clock.clone()).build().unwrap();
    let prices = broker.exchange("prices").retain(max_keys).declare(ExchangeKind::Topic).unwrap();
    // Oldest first.
    let (mut current, mut watchers) = (Vec::<Value>::new(), Vec::<Watcher>::new());
    for (number, step) in steps.into_iter().enumerate() {
        let now = clock.elapsed().as_secs();
        watchers.iter_mut().for_each(|watcher| watcher.unseen.retain(|value| value.expires > now));
        match step {
            Step::Publish(key, delay, ttl) => {
                let message = prices.message(key, number);
                let message = delay.map(Duration::from_secs).into_iter().fold(message, MessageBuilder::delay);
                ttl.map(Duration::from_secs)
                    .into_iter()
                    .fold(message, MessageBuilder::ttl)
                    .publish()
                    .unwrap();

                let due = now + delay.unwrap_or(0);
                let value = Value { key, number, due, expires: ttl.map_or(u64::MAX, |ttl| due + ttl) };
                let matching = watchers.iter_mut().filter(|watcher| key.starts_with(watcher.prefix));
                for values in matching.map(|watcher| &mut watcher.unseen).chain([&mut current]) {
                    remove(values, key);
                    values.push(value);
                }
                if current.len() > max_keys {
                    tell_of_forgotten(&mut watchers, current.remove(0).key);
                }
            }
            Step::Forget(key) => {
                assert_eq!(prices.forget(key), remove(&mut current, key).is_some());
                tell_of_forgotten(&mut watchers, key);
            }
            Step::Watch(prefix) => {
                let listener = prices.watch([format!("{prefix}#")]).unwrap();
                let unseen = current.iter().filter(|value| value.key.starts_with(prefix)).copied().collect();
                watchers.push(Watcher { listener, prefix, unseen, missed: 0 });
            }
            Step::Read(index) if !watchers.is_empty() => {
                let Watcher { listener, unseen, missed, .. } = index.get_mut(&mut watchers);
                let mut got =
                    Vec::from_iter(std::iter::from_fn(|| Some(listener.try_recv().ok()?.into_body())));
                got.sort_unstable();
                let expected = unseen.extract_if(.., |value| value.due <= now).map(|value| value.number);
                assert_eq!((got, listener.missed()), (expected.collect(), *missed));
            }
            Step::Read(_) => {}
            Step::Tick => clock.advance(Duration::from_secs(1)),
        }
    }
}
