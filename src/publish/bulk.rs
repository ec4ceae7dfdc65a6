//! Admission of many ordinary messages at once: lock each of their queues once, and push in order
//! for as long as there is room.

use std::vec;

use smallvec::SmallVec;

use super::cache::{Known, RouteCache};
use super::quick::Doors;
use crate::message::Envelope;
use crate::queue::{Door, Queue};
use crate::sync::{Spares, Wakeups, drop_each};

/// The copies made in one go should stay in the processor's cache.
const MAX_COPIED_BYTES: usize = 256 * 1024;

/// What bulk admission keeps from one batch to the next.
pub(super) struct Bulk {
    /// The envelope and route of each run of like keys.
    pub plan: Vec<Known>,
    /// How many messages to try at once. It follows the room found, so that a small queue wastes no
    /// routing or copying on messages that will not fit.
    pub reach: usize,
    /// By route, where its queues start in a list of all. Only the plan's routes are up to date.
    starts: Vec<usize>,
}

impl Default for Bulk {
    fn default() -> Self {
        Self { plan: Vec::new(), reach: usize::MAX, starts: Vec::new() }
    }
}

impl Bulk {
    /// `lens` has the length of each run of the plan. Returns how many bodies it has taken.
    pub fn admit<T: Clone + Send + 'static>(
        &mut self,
        cache: &RouteCache<T>,
        lens: &[usize],
        bodies: &mut vec::IntoIter<T>,
    ) -> usize {
        let (queues, door_of, widest) = self.list_queues(cache);
        let limit = self.reach.min((MAX_COPIED_BYTES / size_of::<(T, u8)>() / widest.max(1)).max(1));
        let runs = self.plan.iter().zip(lens).scan(limit, |left, (known, len)| {
            let len = (*len).min(*left);
            *left -= len;
            (len > 0).then_some((known, cache.queues(known.route).len(), len))
        });

        let (mut copies, mut originals) = (Vec::new(), bodies.as_slice());
        for (_, width, len) in runs.clone().filter(|_| widest > 1) {
            copies.reserve(width.saturating_sub(1) * len);
            (1..width).for_each(|_| copies.extend_from_slice(&originals[..len]));
            originals = &originals[len..];
        }
        let (mut copies, mut unroutable) = (Spares(copies.into_iter()), Vec::new());

        let mut doors: Doors<'_, T> = queues.iter().map(|queue| queue.door()).collect();
        let (mut wakeups, mut taken, mut next_reach) = (Wakeups::default(), 0, self.reach.saturating_mul(2));
        for (Known { envelope, route }, width, len) in runs {
            let theirs = &door_of[self.starts[*route]..][..width];
            let room = theirs.iter().fold(len, |room, door| doors[*door].quick_room(room));
            if room < len {
                // The copies were laid out for the whole run, so what fits is left for the next try.
                next_reach = (taken + room).max(1);
                break;
            }
            if let Some((first, others)) = theirs.split_first() {
                push(&mut doors[*first], bodies, len, envelope, &mut wakeups);
                others
                    .iter()
                    .for_each(|door| push(&mut doors[*door], &mut copies.0, len, envelope, &mut wakeups));
            } else {
                unroutable.extend(bodies.take(len));
            }
            taken += len;
        }
        drop(doors);
        wakeups.run();
        drop_each(unroutable);
        self.reach = next_reach;
        taken
    }

    /// The plan's queues in locking order; for each route, from its start on, where in that order
    /// its queues are; and how many queues the widest route has.
    fn list_queues<'a, T: Send + 'static>(
        &mut self,
        cache: &'a RouteCache<T>,
    ) -> (List<&'a Queue<T>>, List<usize>, usize) {
        let (mut listed, mut widest) = (List::<(usize, &Queue<T>)>::new(), 0);
        for &Known { route, .. } in &self.plan {
            if self.starts.len() <= route {
                self.starts.resize(route + 1, 0);
            }
            if listed.get(self.starts[route]).is_none_or(|(owner, _)| *owner != route) {
                self.starts[route] = listed.len();
                listed.extend(cache.queues(route).iter().map(|queue| (route, &**queue)));
                widest = widest.max(cache.queues(route).len());
            }
        }
        // A queue that has just been deleted may share its id with a new one.
        let rank = |queue: &Queue<T>| (queue.spec.id, queue.spec.serial);
        let mut queues: List<_> = listed.iter().map(|(_, queue)| *queue).collect();
        queues.sort_unstable_by_key(|queue| rank(queue));
        queues.dedup_by_key(|queue| rank(queue));
        let door_of = listed
            .iter()
            .map(|(_, queue)| queues.partition_point(|other| rank(other) < rank(queue)))
            .collect();
        (queues, door_of, widest)
    }
}

type List<V> = SmallVec<[V; 16]>;

#[inline(always)]
fn push<T: Send + 'static>(
    door: &mut Door<'_, T>,
    source: &mut vec::IntoIter<T>,
    len: usize,
    envelope: &Envelope,
    wakeups: &mut Wakeups,
) {
    if len > 1 {
        door.push_run(source.take(len), envelope);
    } else if let Some(body) = source.next() {
        door.push(body, envelope);
    }
    door.wake(len, wakeups);
}
