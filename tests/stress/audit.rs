//! The promises, checked against what the publishers and consumers of one round noted.

use std::collections::{HashMap, HashSet};

use leveret::{Overflow, QueueStats};

use crate::job::Tag;
use crate::publishers::Sent;
use crate::station::{Fate, Plan, Record, Sighting};

pub fn check_balance(stats: &QueueStats) {
    let lost = stats.discarded + stats.expired + stats.dropped + stats.purged;
    let unwanted = stats.cancelled + stats.withdrawn + stats.duplicates;
    let kept = stats.dead_lettered + stats.redriven + stats.taken + stats.held() as u64;
    assert_eq!(stats.accepted, stats.acked + lost + unwanted + kept, "{stats:?}");
}

/// Returns every message that was published.
pub fn check_witnesses(sent: &[Sent], witnessed: &[Record; 2]) -> HashSet<Tag> {
    let [one, other] = witnessed.each_ref().map(|record| {
        let tags = record.log.iter().map(|sighting| sighting.tag);
        tags.filter(|tag| tag.ttl.is_none() && tag.delay.is_none()).collect::<Vec<_>>()
    });
    assert!(one == other, "two queues admitted the same publishes in different orders");

    // A batch has no properties, so the witnesses have seen all of it that went.
    let seen: HashSet<_> = one.into_iter().collect();
    let prefixes = sent
        .iter()
        .flat_map(|sent| &sent.partly)
        .flat_map(|batch| batch.iter().take_while(|tag| seen.contains(tag)));
    sent.iter().flat_map(|sent| &sent.surely).chain(prefixes).copied().collect()
}

pub struct Round<'a> {
    pub published: &'a HashSet<Tag>,
    /// The log of the queue that gets all dead letters.
    pub dead: &'a [Sighting],
}

impl Round<'_> {
    pub fn check(&self, plan: &Plan, record: &Record) {
        self.check_books(plan, record);
        // A replayed message starts again from the back.
        if !plan.is_meddled_with {
            check_attempts(plan, &record.log);
            check_order(plan, &record.log);
        }
    }

    /// Every message that was routed to the queue has had one end, and is counted under that term.
    fn check_books(&self, plan: &Plan, Record { log, purged, before, after }: &Record) {
        let routed: HashSet<_> =
            self.published.iter().filter(|tag| tag.is_red || plan.pattern == "job.*").collect();
        let dead: Vec<_> =
            self.dead.iter().filter(|it| it.origin.as_deref() == plan.name.as_deref()).collect();
        let mut open = routed.clone();
        for sighting in log {
            assert!(open.contains(&sighting.tag), "a duplicate or a stranger: {sighting:?} in {plan:?}");
            if !matches!(sighting.fate, Fate::Returned | Fate::Postponed | Fate::Rejected) {
                open.remove(&sighting.tag);
            }
        }
        for sighting in &dead {
            assert!(open.remove(&sighting.tag), "a dead letter had two ends: {sighting:?} in {plan:?}");
        }

        check_balance(after);
        let rise = |term: fn(&QueueStats) -> u64| (term(after) - term(before)) as usize;
        let noted = |fate| log.iter().filter(|sighting| sighting.fate == fate).count();
        let terms = [
            ("accepted", rise(|it| it.accepted), routed.len()),
            ("acked", rise(|it| it.acked), noted(Fate::Acked) + noted(Fate::Heard)),
            ("discarded", rise(|it| it.discarded), noted(Fate::Discarded)),
            ("taken", rise(|it| it.taken), noted(Fate::Taken)),
            ("cancelled", rise(|it| it.cancelled), noted(Fate::Cancelled)),
            ("dead-lettered", rise(|it| it.dead_lettered), dead.len()),
            ("purged", rise(|it| it.purged), *purged as usize),
            ("lost", rise(|it| it.expired + it.dropped + it.purged), open.len()),
        ];
        for (term, theirs, ours) in terms {
            assert_eq!(theirs, ours, "{term} in {plan:?}");
        }

        if plan.overflow == Overflow::Block && !plan.is_meddled_with {
            let may_expire = |tag: &Tag| !plan.has_dead_letters && plan.ttl.or(tag.ttl).is_some();
            assert_eq!(open.into_iter().find(|tag| !may_expire(tag)), None, "lost in {plan:?}");
            assert_eq!(after.dropped, 0, "{plan:?}");
        }
    }
}

/// A message is out with one consumer at a time, and its attempts count up to the limit at most.
fn check_attempts(plan: &Plan, log: &[Sighting]) {
    let mut deliveries = HashMap::new();
    for sighting in log.iter().filter(|sighting| sighting.fate.is_delivery()) {
        let spent = deliveries.entry(sighting.tag).or_insert(0);
        let count = *spent + 1;
        *spent += u32::from(sighting.fate != Fate::Postponed);
        assert_eq!(sighting.attempt.unwrap_or(count), count, "{sighting:?} in {plan:?}");
        assert!(count <= plan.max_attempts, "{sighting:?} in {plan:?}");
    }
}

fn check_order(plan: &Plan, log: &[Sighting]) {
    let (mut by_consumer, mut by_key, mut seen) = (HashMap::new(), HashMap::new(), HashSet::new());
    for sighting @ Sighting { tag, consumer, fate, .. } in log {
        if tag.delay.is_some() || !fate.is_delivery() {
            continue;
        }
        // Each consumer gets first deliveries in the order in which each publisher sent them.
        let line = (
            consumer,
            tag.publisher,
            plan.max_priority.map(|_| tag.priority),
            plan.is_ordered.then_some(tag.group),
        );
        if seen.insert(tag) && consumer.is_some() {
            let earlier = by_consumer.insert(line, tag.number);
            assert!(earlier < Some(tag.number), "{sighting:?} came after {earlier:?} in {plan:?}");
        }
        // With an ordering key, so do all consumers together, retries included. A listener's note may
        // be late, since the key is free by then.
        if plan.is_ordered && *fate != Fate::Heard {
            let earlier = by_key.insert((tag.publisher, tag.group), tag.number);
            assert!(
                earlier <= Some(tag.number),
                "{sighting:?} came after {earlier:?} of its key in {plan:?}"
            );
        }
    }
}
