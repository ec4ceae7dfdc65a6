//! Admission of messages that need a [`Stamp`], to queues in memory that all take them now.

use std::collections::VecDeque;
use std::{iter, slice, vec};

use smallvec::SmallVec;

use super::Route;
use super::quick::Doors;
use crate::message::Envelope;
use crate::queue::{Queue, Stamp};
use crate::sync::{Wakeups, drop_each};

/// What is made in one go should stay in the processor's cache.
const MAX_STAMPED_BYTES: usize = 16 * 1024;

/// Hands the body back if there is more to it.
#[inline(never)]
pub(super) fn put_one<T: Send + 'static>(queue: &Queue<T>, envelope: &Envelope, body: T) -> Result<(), T> {
    if queue.spec.options.durable {
        return Err(body);
    }
    let Ok(stamp) = queue.stamp(&body, envelope, &mut None) else { return Err(body) };
    let mut door = queue.door();
    if !door.takes_now(&stamp) {
        return Err(body);
    }
    let mut wakeups = Wakeups::default();
    let needs_tending = door.put(body, envelope, stamp, &mut wakeups);
    drop(door);
    if needs_tending {
        queue.catch_up();
    }
    wakeups.run();
    Ok(())
}

/// Room for what is made before anything is locked. It is empty between publishes.
pub(super) struct Stamper<T> {
    /// For each message, one per queue.
    stamps: Vec<Stamp>,
    /// For each message, one per queue but the first.
    copies: VecDeque<T>,
    /// How many of a batch to stamp at once. It follows the room found, so that little is done in vain.
    reach: usize,
}

impl<T> Default for Stamper<T> {
    fn default() -> Self {
        Self { stamps: Vec::new(), copies: VecDeque::new(), reach: 1 }
    }
}

/// Messages with one envelope and one route, ready to be admitted.
struct Stamped<'a, T> {
    made: &'a mut Stamper<T>,
    route: &'a Route<T>,
    envelope: &'a Envelope,
}

impl<T: Send + 'static> Stamper<T> {
    /// Like [`put_one`], for a route of one queue or more.
    #[inline(never)]
    pub fn put(
        &mut self,
        route: &Route<T>,
        envelope: &Envelope,
        body: T,
        clone: fn(&T) -> T,
    ) -> Result<(), T> {
        let stamped = self.stamp(route, envelope, slice::from_ref(&body), clone);
        let mut body = Some(body);
        stamped.admit(iter::from_fn(|| body.take()));
        body.map_or(Ok(()), Err)
    }

    /// Takes up to `len` from the front of `bodies`, as far as there is room. Returns how many.
    pub fn put_run(
        &mut self,
        route: &Route<T>,
        envelope: &Envelope,
        bodies: &mut vec::IntoIter<T>,
        len: usize,
    ) -> usize
    where
        T: Clone,
    {
        let most = (MAX_STAMPED_BYTES / size_of::<(T, Stamp)>() / route.len().max(1)).max(1);
        let len = len.min(self.reach).min(most);
        let taken = self.stamp(route, envelope, &bodies.as_slice()[..len], T::clone).admit(bodies);
        self.reach = if taken < len { taken.max(1) } else { self.reach.saturating_mul(2) };
        taken
    }

    /// Runs all the user's code, and stops at a body that a queue would refuse or has to store.
    #[inline]
    fn stamp<'a>(
        &'a mut self,
        route: &'a Route<T>,
        envelope: &'a Envelope,
        bodies: &[T],
        clone: impl Fn(&T) -> T,
    ) -> Stamped<'a, T> {
        let (stamped, mut now) = (Stamped { made: self, route, envelope }, None);
        let Stamper { stamps, copies, .. } = &mut *stamped.made;
        if route.iter().any(|queue| queue.spec.options.durable) {
            return stamped;
        }
        for body in bodies {
            for queue in route {
                let Ok(stamp) = queue.stamp(body, envelope, &mut now) else { return stamped };
                stamps.push(stamp);
            }
            copies.extend((1..route.len()).map(|_| clone(body)));
        }
        stamped
    }
}

impl<T: Send + 'static> Stamped<'_, T> {
    /// Takes from `bodies`, which are those that were stamped, while there is room. Returns how many.
    #[inline]
    fn admit(self, mut bodies: impl Iterator<Item = T>) -> usize {
        let (route, envelope, Stamper { stamps, copies, .. }) = (self.route, self.envelope, &mut *self.made);
        let (count, mut taken) = (stamps.len() / route.len().max(1), 0);
        let mut is_full = false;
        while taken < count && !is_full {
            let (mut doors, mut wakeups, mut to_tend) =
                (Doors::new(), Wakeups::default(), SmallVec::<[_; 8]>::new());
            doors.extend(route.iter().map(|queue| queue.door()));
            // What one message pushes out or lets expire must have gone before the next comes in.
            while taken < count && to_tend.is_empty() {
                let stamps = &stamps[taken * route.len()..];
                is_full = !iter::zip(&mut doors, stamps).all(|(door, stamp)| door.takes_now(stamp));
                if is_full {
                    break;
                }
                for (at, (door, stamp)) in iter::zip(&mut doors, stamps).enumerate() {
                    let Some(body) = (if at == 0 { bodies.next() } else { copies.pop_front() }) else {
                        break;
                    };
                    if door.put(body, envelope, *stamp, &mut wakeups) {
                        to_tend.push(&*route[at]);
                    }
                }
                taken += 1;
            }
            drop(doors);
            Queue::catch_up_all(&to_tend);
            wakeups.run();
        }
        taken
    }
}

impl<T> Drop for Stamped<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.made.stamps.clear();
        drop_each(self.made.copies.drain(..));
    }
}
