//! Admission of messages with no deadline or delay, to plain queues that have room.
//!
//! Every queue of a route is locked before the first is pushed to. That makes a publish all or
//! nothing, and makes any two queues agree on the order of any two publishes.

use std::sync::Arc;
use std::vec;

use smallvec::SmallVec;

use super::Route;
use super::cache::RouteId;
use crate::message::Envelope;
use crate::queue::{Convoy, Door, Queue};
use crate::sync::{Gamble, Wakeups};

type Doors<'a, T> = SmallVec<[Door<'a, T>; 16]>;

/// How many messages a convoy must carry to repay hitching it.
const WORTH_A_CONVOY: usize = 4;

#[inline(always)]
pub(crate) fn push_one<T: Send + 'static>(queue: &Queue<T>, envelope: &Envelope, body: T) -> Result<(), T> {
    #[cold]
    fn unlock_and_wake<T: Send + 'static>(mut door: Door<'_, T>) {
        let mut wakeups = Wakeups::default();
        door.wake(1, &mut wakeups);
        drop(door);
        wakeups.run();
    }
    let mut door = queue.door();
    if door.quick_room(1) == 0 {
        return Err(body);
    }
    door.push(body, envelope);
    if door.has_waiters() {
        unlock_and_wake(door);
    }
    Ok(())
}

/// What publishing to several queues keeps from one message to the next.
pub(super) struct FanOut<T> {
    /// Room for copies, which are made before anything is locked. It is empty between publishes.
    copies: Vec<Option<T>>,
    /// The latest convoy, and the route that it may still be open for.
    convoy: Option<(Arc<Convoy<T>>, Option<RouteId>)>,
    gamble: Gamble,
}

impl<T> Default for FanOut<T> {
    fn default() -> Self {
        Self { copies: Vec::new(), convoy: None, gamble: Gamble::default() }
    }
}

impl<T: Clone + Send + 'static> FanOut<T> {
    #[inline(never)]
    pub fn push(&mut self, id: RouteId, route: &Route<T>, envelope: &Envelope, body: T) -> Result<(), T> {
        let copies = Scratch(&mut self.copies);
        copies.0.extend((1..route.len()).map(|_| Some(body.clone())));
        copies.0.push(Some(body));
        if let Some((convoy, open_for)) = &mut self.convoy
            && let Some(its_route) = *open_for
        {
            if its_route == id && convoy.load(copies.0, envelope) {
                return Ok(());
            }
            self.gamble.settle(convoy.len() >= WORTH_A_CONVOY);
            *open_for = None;
        }

        let mut doors = Doors::new();
        let wanted = if self.gamble.is_on() { most_at_once(route) } else { 1 };
        let room = lock_all(route, wanted, &mut doors);
        if room == 0 {
            drop(doors);
            return copies.0.pop().flatten().map_or(Ok(()), Err);
        }
        let mut wakeups = Wakeups::default();
        for (door, body) in doors.iter_mut().zip(copies.0.iter_mut().filter_map(Option::take)) {
            door.push(body, envelope);
            door.wake(1, &mut wakeups);
        }
        if room > WORTH_A_CONVOY && doors.len() > 1 && !doors.iter().any(Door::has_waiters) {
            let convoy = Convoy::start(self.convoy.take().map(|(old, _)| old), doors.len(), room - 1);
            doors.iter_mut().enumerate().for_each(|(column, door)| door.hitch(&convoy, column));
            self.convoy = Some((convoy, Some(id)));
        }
        drop(doors);
        wakeups.run();
        Ok(())
    }

    /// Takes as many of the first `len` bodies as fit, and returns how many that was.
    pub fn push_run(
        &mut self,
        route: &Route<T>,
        envelope: &Envelope,
        bodies: &mut vec::IntoIter<T>,
        len: usize,
    ) -> usize {
        let Some((_, others)) = route.split_last() else { return bodies.take(len).count() };
        // Look before copying, so that a small queue does not waste a whole run of copies each time.
        let most = len.min(most_at_once(route));
        let wanted = match others {
            [] => most,
            _ => route.iter().fold(most, |wanted, queue| queue.door().quick_room(wanted)),
        };
        let mut copies = Vec::with_capacity(wanted * others.len());
        others.iter().for_each(|_| copies.extend_from_slice(&bodies.as_slice()[..wanted]));
        let mut copies = copies.into_iter();

        let mut doors = Doors::new();
        let count = lock_all(route, wanted, &mut doors);
        if count < wanted && !others.is_empty() || count == 0 {
            return 0;
        }
        let mut wakeups = Wakeups::default();
        for (index, mut door) in doors.drain(..).enumerate() {
            let source = if index < others.len() { &mut copies } else { &mut *bodies };
            door.push_run(source.take(count), envelope);
            door.wake(count, &mut wakeups);
        }
        wakeups.run();
        count
    }
}

/// How many messages' copies for this route are handled together.
fn most_at_once<T>(route: &Route<T>) -> usize {
    (Convoy::<T>::MAX_COPIES / route.len().max(1)).clamp(1, 1024)
}

/// Returns how many of `wanted` messages all the queues have room for.
#[inline(always)]
fn lock_all<'a, T: Send + 'static>(
    route: &'a Route<T>,
    mut wanted: usize,
    doors: &mut Doors<'a, T>,
) -> usize {
    doors.extend(route.iter().map(|queue| {
        let mut door = queue.door();
        wanted = door.quick_room(wanted);
        door
    }));
    wanted
}

/// A reused buffer that is left empty, even if a `Clone` panics.
struct Scratch<'a, T>(&'a mut Vec<T>);

impl<T> Drop for Scratch<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.0.clear();
    }
}
