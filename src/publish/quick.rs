//! Admission of messages with no deadline or delay, to plain queues that have room.
//!
//! Every queue of a route is locked before the first is pushed to. That makes a publish all or
//! nothing, and makes any two queues agree on the order of any two publishes.

use smallvec::SmallVec;

use super::Route;
use crate::message::Envelope;
use crate::queue::{Door, Queue};
use crate::sync::Wakeups;

type Doors<'a, T> = SmallVec<[Door<'a, T>; 16]>;

/// The most copies that one pass of a run makes, unless a single message needs more.
const MAX_COPIES: usize = 4096;

#[inline]
pub(crate) fn push_one<T: Send + 'static>(queue: &Queue<T>, envelope: &Envelope, body: T) -> Result<(), T> {
    let mut door = queue.door();
    if door.quick_room(1) == 0 {
        return Err(body);
    }
    let mut wakeups = Wakeups::default();
    door.push(body, envelope, &mut wakeups);
    drop(door);
    wakeups.run();
    Ok(())
}

#[inline(never)]
pub(super) fn fan_out<T: Clone + Send + 'static>(
    route: &Route<T>,
    envelope: &Envelope,
    body: T,
    copies: &mut Vec<T>,
) -> Result<(), T> {
    if !route.iter().all(|queue| queue.is_plain()) {
        return Err(body);
    }
    let copies = Scratch(copies);
    copies.0.extend((1..route.len()).map(|_| body.clone()));
    let mut doors = Doors::new();
    if lock_all(route, 1, &mut doors) == 0 {
        drop(doors);
        return Err(body);
    }
    copies.0.push(body);
    let mut wakeups = Wakeups::default();
    while let Some(mut door) = doors.pop()
        && let Some(body) = copies.0.pop()
    {
        door.push(body, envelope, &mut wakeups);
    }
    wakeups.run();
    Ok(())
}

/// Takes from the front of `bodies` as many as fit, and returns how many that was.
pub(super) fn fan_out_run<T: Clone + Send + 'static>(
    route: &Route<T>,
    envelope: &Envelope,
    bodies: &mut Vec<T>,
    copies: &mut Vec<T>,
) -> usize {
    let Some((_, others)) = route.split_last() else { return bodies.drain(..).count() };
    // Look before copying, so that a small queue does not waste a whole run of copies each time.
    let most = bodies.len().min((MAX_COPIES / route.len()).max(1));
    let wanted = match others {
        [] => most,
        _ => route.iter().fold(most, |wanted, queue| queue.door().quick_room(wanted)),
    };
    let copies = Scratch(copies);
    others.iter().for_each(|_| copies.0.extend_from_slice(&bodies[..wanted]));

    let mut doors = Doors::new();
    let count = lock_all(route, wanted, &mut doors);
    if count == 0 {
        drop(doors);
        return 0;
    }
    let mut wakeups = Wakeups::default();
    if let Some(mut door) = doors.pop() {
        door.push_run(bodies.drain(..count), envelope, &mut wakeups);
    }
    while let Some(mut door) = doors.pop() {
        let start = doors.len() * wanted;
        door.push_run(copies.0.drain(start..start + count), envelope, &mut wakeups);
    }
    wakeups.run();
    count
}

/// Returns how many of `wanted` messages all the queues have room for. It stops at one with none.
#[inline]
fn lock_all<'a, T: Send + 'static>(
    route: &'a Route<T>,
    mut wanted: usize,
    doors: &mut Doors<'a, T>,
) -> usize {
    doors.reserve_exact(route.len());
    for queue in route {
        let mut door = queue.door();
        wanted = door.quick_room(wanted);
        if wanted == 0 {
            break;
        }
        doors.push(door);
    }
    wanted
}

/// A reused buffer that is left empty, even if a `Clone` panics.
struct Scratch<'a, T>(&'a mut Vec<T>);

impl<T> Drop for Scratch<'_, T> {
    fn drop(&mut self) {
        self.0.clear();
    }
}
