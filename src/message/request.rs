//! The mark in a request's envelope, through which the queues and the caller hear of each other.
//!
//! A queue notes here where each copy of the request waits, and why an attempt failed. A caller that
//! leaves withdraws the waiting copies, so that taking a message never has to look for this mark.
//!
//! The mark's lock is a leaf.

use std::any::TypeId;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::Envelope;

/// A queue, as the caller of a request sees it.
pub(crate) trait Withdraw: Send + Sync {
    /// Removes the copy of `request` at `slot`, if the copy is still there.
    fn withdraw(&self, request: &Arc<RequestMark>, slot: u32);
}

pub(crate) struct RequestMark {
    body_type: TypeId,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    has_caller_left: bool,
    last_error: Option<Box<str>>,
    /// For each queue, the slot in which its copy last waited.
    copies: SmallVec<[(Weak<dyn Withdraw>, u32); 1]>,
}

impl RequestMark {
    /// For a request whose body is a `T`.
    pub fn new<T: 'static>() -> Arc<Self> {
        Arc::new(Self { body_type: TypeId::of::<T>(), state: Mutex::default() })
    }

    /// Notes where a copy waits. Returns `false` if the caller has left, so that the copy must go.
    pub fn note_copy(&self, queue: Weak<dyn Withdraw>, slot: u32) -> bool {
        let mut state = self.state.lock();
        match state.copies.iter_mut().find(|(known, _)| known.ptr_eq(&queue)) {
            Some((_, earlier)) => *earlier = slot,
            None => state.copies.push((queue, slot)),
        }
        !state.has_caller_left
    }

    pub fn note_error(&self, error: &str) {
        self.state.lock().last_error = Some(error.into());
    }

    pub fn last_error(&self) -> Option<String> {
        self.state.lock().last_error.as_deref().map(Into::into)
    }

    /// Withdraws every copy that waits. A copy that a consumer holds goes when it comes back.
    pub fn leave(self: &Arc<Self>) {
        let mut state = self.state.lock();
        state.has_caller_left = true;
        let copies = std::mem::take(&mut state.copies);
        drop(state);
        for (queue, slot) in copies {
            queue.upgrade().inspect(|queue| queue.withdraw(self, slot));
        }
    }
}

impl Envelope {
    /// The mark, if a `T` with this envelope is a request. A mapped binding may have made a body of
    /// another type from the request, and that copy is an ordinary message.
    #[inline]
    pub fn request<T: 'static>(&self) -> Option<&Arc<RequestMark>> {
        self.request_mark().filter(|mark| mark.body_type == TypeId::of::<T>())
    }
}
