//! A channel for one answer, from any number of repliers to one caller.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Poll, Waker};

use parking_lot::Mutex;

use crate::sync::contain;

struct Channel<A> {
    /// Whether an answer is still possible and wanted. It is written only under the lock.
    is_open: AtomicBool,
    repliers: AtomicUsize,
    state: Mutex<State<A>>,
}

struct State<A> {
    answer: Option<A>,
    waker: Option<Waker>,
}

impl<A> Channel<A> {
    /// Ends the wait, unless it has ended already. An unused answer is dropped after unlocking.
    fn close(&self, answer: Option<A>) {
        let mut state = self.state.lock();
        if self.is_open.load(Relaxed) {
            self.is_open.store(false, Release);
            state.answer = answer;
            let waker = state.waker.take();
            drop(state);
            waker.into_iter().for_each(|waker| contain(|| waker.wake()));
        }
    }
}

pub(super) fn channel<A>() -> (Replier<A>, Reply<A>) {
    let state = Mutex::new(State { answer: None, waker: None });
    let channel = Arc::new(Channel { is_open: true.into(), repliers: 1.into(), state });
    (Replier(Arc::clone(&channel)), Reply(channel))
}

/// Dropping the last replier ends the wait with no answer.
pub(super) struct Replier<A>(Arc<Channel<A>>);

impl<A> Replier<A> {
    pub fn reply(&self, answer: A) {
        self.0.close(Some(answer));
    }

    pub fn is_awaited(&self) -> bool {
        self.0.is_open.load(Acquire)
    }
}

impl<A> Clone for Replier<A> {
    fn clone(&self) -> Self {
        self.0.repliers.fetch_add(1, Relaxed);
        Self(Arc::clone(&self.0))
    }
}

impl<A> Drop for Replier<A> {
    fn drop(&mut self) {
        if self.is_awaited() && self.0.repliers.fetch_sub(1, AcqRel) == 1 {
            self.0.close(None);
        }
    }
}

/// The caller's end.
pub(super) struct Reply<A>(Arc<Channel<A>>);

impl<A> Reply<A> {
    pub fn is_ready(&self) -> bool {
        !self.0.is_open.load(Acquire)
    }

    /// Ready with `None` if every replier has gone without an answer.
    pub fn poll(&self, waker: &Waker) -> Poll<Option<A>> {
        // Cloning and dropping a waker are user code, so both happen unlocked.
        let mut waker = (!self.is_ready()).then(|| waker.clone());
        let mut state = self.0.state.lock();
        if self.is_ready() {
            return Poll::Ready(state.answer.take());
        }
        std::mem::swap(&mut state.waker, &mut waker);
        Poll::Pending
    }
}

impl<A> Drop for Reply<A> {
    fn drop(&mut self) {
        if !self.is_ready() {
            let _waker = self.0.state.lock().waker.take();
            self.0.close(None);
        }
    }
}
