//! Admission of many ordinary messages at once: lock each of their queues once, and push in order
//! for as long as there is room.

use std::vec;

use smallvec::SmallVec;

use super::cache::{Known, RouteCache};
use super::quick::{Doors, most_at_once};
use crate::queue::Queue;
use crate::sync::Wakeups;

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
        let limit = self.reach.min(most_at_once::<T>(widest));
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
        // Whatever is left in these two is dropped after unlocking.
        let (mut copies, mut unroutable) = (copies.into_iter(), Vec::new());

        let mut doors: Doors<'_, T> = queues.iter().map(|queue| queue.door()).collect();
        let (mut wakeups, mut taken, mut fitted) = (Wakeups::default(), 0, true);
        for (Known { envelope, route }, width, len) in runs {
            let theirs = &door_of[self.starts[*route]..][..width];
            let count = theirs.iter().fold(len, |count, door| doors[*door].quick_room(count));
            for (index, door) in theirs.iter().enumerate() {
                let (door, source) = (&mut doors[*door], if index == 0 { &mut *bodies } else { &mut copies });
                match count {
                    0 => break,
                    1 => door.push(source.next().expect("one copy was made per queue"), envelope),
                    _ => door.push_run(source.take(count), envelope),
                }
                door.wake(count, &mut wakeups);
            }
            if width == 0 {
                unroutable.extend(bodies.take(count));
            }
            taken += count;
            if count < len {
                fitted = false;
                break;
            }
        }
        drop(doors);
        wakeups.run();
        self.reach = if fitted { self.reach.saturating_mul(2) } else { taken.max(1) };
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
