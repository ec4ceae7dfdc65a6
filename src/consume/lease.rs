//! What a consumer shares with its deliveries.

use std::sync::Arc;
use std::task::{Poll, Waker};

use super::delivery::{Delivery, Origin};
use crate::error::RecvError;
use crate::queue::{Loan, Outcome, Place, Queue, Slip, Source, Watcher, Window};
use crate::topology::Hub;

pub(crate) struct Lease<T> {
    pub queue: Arc<Queue<T>>,
    pub window: Option<Window>,
    /// Whether, after a close, it waits for unsettled deliveries however long they take.
    pub is_patient: bool,
    /// Kept alive so that a late `reject` still finds its dead-letter exchange.
    pub hub: Arc<Hub>,
}

impl<T: Send + 'static> Lease<T> {
    pub fn new(hub: &Arc<Hub>, queue: &Arc<Queue<T>>, prefetch: Option<usize>) -> Arc<Self> {
        Arc::new(Self {
            queue: Arc::clone(queue),
            window: prefetch.map(Window::new),
            is_patient: false,
            hub: Arc::clone(hub),
        })
    }

    /// Another lease on the same queue, with no deliveries out.
    pub fn renewed(&self, prefetch: Option<usize>, is_patient: bool) -> Arc<Self> {
        let (queue, hub) = (Arc::clone(&self.queue), Arc::clone(&self.hub));
        Arc::new(Self { queue, window: prefetch.map(Window::new), is_patient, hub })
    }

    pub fn poll_ready(
        &self,
        place: &mut Place,
        waiter: Option<(&Waker, Watcher)>,
    ) -> Poll<Result<(), RecvError>> {
        self.queue.poll_ready(place, self.window.as_ref(), self.is_patient, waiter)
    }

    /// Puts the next message in `slot`, if one is ready and the window has a place for it.
    #[inline]
    pub fn lend(&self, slot: &mut Option<Loan<T>>) -> Source {
        if self.window.as_ref().is_some_and(|window| window.free() == 0) {
            return Source::Other;
        }
        let source = self.queue.lend(slot);
        self.occupy(slot.iter().len());
        source
    }

    #[inline]
    pub fn deliver(self: &Arc<Self>) -> Option<Delivery<T>> {
        let mut loan = None;
        self.lend(&mut loan);
        self.unstage(&mut loan)
    }

    /// Makes a delivery of what [`Self::lend`] has just put in `slot`.
    #[inline(always)]
    pub fn unstage(self: &Arc<Self>, slot: &mut Option<Loan<T>>) -> Option<Delivery<T>> {
        // First, since a call that could unwind would make the loan pass through the stack.
        let origin = slot.is_some().then(|| self.origin())?;
        Some(Delivery::new(Loan::take(slot)?, origin))
    }

    /// The least that a delivery needs in order to be settled.
    #[inline(always)]
    pub(super) fn origin(self: &Arc<Self>) -> Origin<T> {
        match self.window.is_some() || self.queue.tracks_acks() {
            true => Origin::Lease(Arc::clone(self)),
            false => Origin::Tally(self.queue.tally.share()),
        }
    }

    #[inline]
    pub fn occupy(&self, count: usize) {
        if let Some(window) = &self.window {
            window.occupy(count);
        }
    }

    /// After a receive has found nothing: `Ok` if something has come since, or else why not.
    pub fn check(&self) -> Result<(), RecvError> {
        match self.poll_ready(&mut Place::default(), None) {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => Err(RecvError::Empty),
        }
    }

    #[inline]
    pub fn ack<'a>(&self, count: usize, slips: impl IntoIterator<Item = &'a Slip>) {
        self.queue.ack(count, slips);
        self.reopen(count);
    }

    /// Out of line and by value, so that an ack which needs no lease keeps no slip in memory.
    #[inline(never)]
    pub fn ack_one(self: Arc<Self>, slip: Slip) {
        self.ack(1, [&slip]);
    }

    pub fn settle(&self, count: usize, loans: impl Iterator<Item = Loan<T>>, outcome: Outcome) {
        self.queue.settle(loans, outcome);
        self.reopen(count);
    }

    #[inline]
    fn reopen(&self, count: usize) {
        if let Some(window) = &self.window {
            self.queue.reopen(window, count);
        }
    }
}
