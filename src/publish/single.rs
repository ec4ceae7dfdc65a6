//! The shortcut for any message whose route is one queue in memory. It asks the queue what admission
//! would ask, with no plan, and leaves every answer but "take it" to admission.

use super::offer::RoomWaiter;
use crate::error::Error;
use crate::message::Envelope;
use crate::queue::{Phase, Queue, Verdict};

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
        let takes = guard.phase() == Phase::Open
            && (waiter.is_some_and(|waiter| waiter.has_room_in(guard))
                || guard.verdict(stamp.need()) == Verdict::Take);
        if takes {
            guard.push(body, envelope, &stamp);
        }
        takes
    }))
}
