//! Admission of one message in the common cases. Each hands the body back if there is more to it.
//!
//! Every queue of a route is locked before the first is pushed to. That makes a publish all or
//! nothing, and makes any two queues agree on the order of any two publishes.

use std::hint::cold_path;
use std::sync::Arc;

use smallvec::SmallVec;

use super::Route;
use super::cache::RouteId;
use super::stamped::{Stamper, put_one};
use crate::message::Envelope;
use crate::queue::{Convoy, Door, Queue};
use crate::sync::{Gamble, Wakeups, drop_each};

pub(super) type Doors<'a, T> = SmallVec<[Door<'a, T>; 16]>;

/// How many messages a convoy must carry to repay hitching it.
const WORTH_A_CONVOY: usize = 4;
/// Bounds the memory that a stopped convoy keeps for its envelopes.
const MAX_CONVOY: usize = 1024;

/// For a message with no deadline or delay.
#[inline(always)]
pub(crate) fn push_one<T: Send + 'static>(queue: &Queue<T>, envelope: &Envelope, body: T) -> Result<(), T> {
    #[cold]
    fn unlock_and_wake<T: Send + 'static>(mut door: Door<'_, T>) {
        let mut wakeups = Wakeups::default();
        door.wake(1, &mut wakeups);
        drop(door);
        wakeups.run();
    }
    if queue.is_plain() {
        let mut door = queue.door();
        if door.quick_room(1) > 0 {
            door.push(body, envelope);
            if door.has_waiters() {
                unlock_and_wake(door);
            }
            return Ok(());
        }
    }
    // Otherwise the compiler takes the push above for one case of many, and does not inline it.
    cold_path();
    // Not returned as it is, or the plain way too would pass its result through memory.
    put_one(queue, envelope, body)?;
    Ok(())
}

/// What publishing to several queues keeps from one message to the next.
pub(super) struct FanOut<T> {
    /// Room for copies, which are made before anything is locked. It is empty between publishes.
    copies: Vec<T>,
    /// The latest convoy, and the route that it may still be open for.
    convoy: Option<(Arc<Convoy<T>>, Option<RouteId>)>,
    gamble: Gamble,
    pub stamper: Stamper<T>,
}

impl<T> Default for FanOut<T> {
    fn default() -> Self {
        Self { copies: Vec::new(), convoy: None, gamble: Gamble::default(), stamper: Stamper::default() }
    }
}

impl<T: Clone + Send + 'static> FanOut<T> {
    /// For a message with no deadline or delay.
    #[inline(never)]
    pub fn push(&mut self, id: RouteId, route: &Route<T>, envelope: &Envelope, body: T) -> Result<(), T> {
        let is_in_convoy = self.convoy.as_ref().is_some_and(|(_, open_for)| *open_for == Some(id));
        if !is_in_convoy && !is_plain(route) {
            return self.stamper.put(route, envelope, body, T::clone);
        }
        let copies = Scratch(&mut self.copies);
        copies.0.extend((1..route.len()).map(|_| body.clone()));
        copies.0.push(body);
        if let Some((convoy, open_for)) = &mut self.convoy
            && let Some(its_route) = *open_for
        {
            if its_route == id && convoy.load(copies.0, envelope) {
                return Ok(());
            }
            self.gamble.settle(convoy.len() >= WORTH_A_CONVOY);
            *open_for = None;
        }

        let mut room = if self.gamble.is_on() { MAX_CONVOY } else { 1 };
        let mut doors = Doors::new();
        doors.extend(route.iter().map(|queue| {
            let mut door = queue.door();
            room = door.quick_room(room);
            door
        }));
        if room == 0 {
            drop(doors);
            let body = copies.0.pop();
            drop_each(copies.0.drain(..));
            return body.map_or(Ok(()), |body| self.stamper.put(route, envelope, body, T::clone));
        }
        let mut wakeups = Wakeups::default();
        for (door, body) in doors.iter_mut().zip(copies.0.drain(..)) {
            door.push(body, envelope);
            door.wake(1, &mut wakeups);
        }
        if room > WORTH_A_CONVOY && !doors.iter().any(Door::has_waiters) {
            let convoy = Convoy::start(self.convoy.take().map(|(old, _)| old), &mut doors, room - 1);
            self.convoy = Some((convoy, Some(id)));
        }
        drop(doors);
        wakeups.run();
        Ok(())
    }
}

#[inline]
pub(super) fn is_plain<T: Send + 'static>(route: &Route<T>) -> bool {
    route.iter().all(|queue| queue.is_plain())
}

/// A reused buffer that is left empty, even if a `Clone` panics.
struct Scratch<'a, T>(&'a mut Vec<T>);

impl<T> Drop for Scratch<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.0.clear();
    }
}
