//! The shortcut for any message whose route is one queue in memory. It asks the queue what admission
//! would ask, with no plan, and leaves every answer but "take it" to admission.

use std::vec;

use super::offer::RoomWaiter;
use crate::error::Error;
use crate::message::Envelope;
use crate::queue::{Phase, Queue, Stamp};

/// Returns whether the queue took the body. The queue must [need only room](Queue::needs_only_room).
#[inline(never)]
pub(super) fn push_to_single<T: Send + 'static>(
    queue: &Queue<T>,
    envelope: &Envelope,
    body: &mut Option<T>,
    waiter: Option<&mut RoomWaiter>,
) -> Result<bool, Box<Error>> {
    let mut now = None;
    let stamp = queue.stamp(body.as_ref().expect("a message is admitted once"), envelope, &mut now)?;
    Ok(queue.update_at(now, |guard| {
        let takes = waiter.is_some_and(|waiter| guard.phase() == Phase::Open && waiter.has_room_in(guard))
            || guard.takes_now(stamp.need());
        if takes {
            guard.push(body, envelope, &stamp);
        }
        takes
    }))
}

/// Like [`push_to_single`], for up to `max` of a batch's `bodies` under one lock. Returns how many the queue took.
pub(super) fn push_run_to_single<T: Send + 'static>(
    queue: &Queue<T>,
    envelope: &Envelope,
    bodies: &mut vec::IntoIter<T>,
    max: usize,
) -> usize {
    let (max, mut now) = (max.min(queue.update(|guard| guard.likely_room())), None);
    let mut stamps = Vec::with_capacity(max);
    stamps
        .extend(bodies.as_slice()[..max].iter().map_while(|body| queue.stamp(body, envelope, &mut now).ok()));
    queue.update_at(now, |guard| {
        let push = |stamp: &&Stamp| {
            guard.takes_now(stamp.need()).then(|| guard.push(&mut bodies.next(), envelope, stamp)).is_some()
        };
        stamps.iter().take_while(push).count()
    })
}
