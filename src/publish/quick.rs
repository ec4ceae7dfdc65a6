//! Admission of messages with no deadline or delay, to plain queues that have room.
//!
//! Every queue of a route is locked before the first is pushed to. That makes a publish all or
//! nothing, and makes any two queues agree on the order of any two publishes.

use std::collections::VecDeque;

use smallvec::SmallVec;

use super::Route;
use crate::message::Envelope;
use crate::queue::{Door, Queue};
use crate::sync::Wakeups;

type Doors<'a, T> = SmallVec<[Door<'a, T>; 16]>;

/// The most copies that one pass of a run makes, unless a single message needs more.
const MAX_COPIES: usize = 4096;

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

#[inline(never)]
pub(super) fn fan_out<T: Clone + Send + 'static>(
    route: &Route<T>,
    envelope: &Envelope,
    body: T,
    copies: &mut Vec<T>,
) -> Result<(), T> {
    let copies = Scratch(copies);
    copies.0.extend((1..route.len()).map(|_| body.clone()));
    let mut doors = Doors::new();
    if lock_all(route, 1, &mut doors) == 0 {
        drop(doors);
        return Err(body);
    }
    copies.0.push(body);
    let mut wakeups = Wakeups::default();
    for (door, body) in doors.iter_mut().zip(copies.0.drain(..)) {
        door.push(body, envelope);
        door.wake(1, &mut wakeups);
    }
    drop(doors);
    wakeups.run();
    Ok(())
}

/// Takes as many of the first `len` bodies as fit, and returns how many that was.
pub(super) fn fan_out_run<T: Clone + Send + 'static>(
    route: &Route<T>,
    envelope: &Envelope,
    bodies: &mut VecDeque<T>,
    len: usize,
    copies: &mut Vec<T>,
) -> usize {
    let Some((_, others)) = route.split_last() else { return bodies.drain(..len).count() };
    // Look before copying, so that a small queue does not waste a whole run of copies each time.
    let most = len.min((MAX_COPIES / route.len()).max(1));
    let wanted = match others {
        [] => most,
        _ => route.iter().fold(most, |wanted, queue| queue.door().quick_room(wanted)),
    };
    let copies = Scratch(copies);
    others.iter().for_each(|_| copies.0.extend_from_slice(&bodies.make_contiguous()[..wanted]));

    let mut doors = Doors::new();
    let count = lock_all(route, wanted, &mut doors);
    if count == 0 {
        drop(doors);
        return 0;
    }
    let mut wakeups = Wakeups::default();
    if let Some(mut door) = doors.pop() {
        door.push_run(bodies.drain(..count), envelope);
        door.wake(count, &mut wakeups);
    }
    while let Some(mut door) = doors.pop() {
        let start = doors.len() * wanted;
        door.push_run(copies.0.drain(start..start + count), envelope);
        door.wake(count, &mut wakeups);
    }
    wakeups.run();
    count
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
    fn drop(&mut self) {
        self.0.clear();
    }
}
