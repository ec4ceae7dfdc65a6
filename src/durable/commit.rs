//! A publisher's wait for the disk.

use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::Mutex;

use crate::error::Result;
use crate::queue::{NotCommitted, RecordIds, Reservation};
use crate::sync::Deferred;
use crate::timer::{Caller, block_until};

/// Whoever waits for records to be on disk.
pub(super) trait OnCommit: Send {
    /// Called in the order in which records were submitted. It must run no user code.
    fn committed(&mut self, outcome: Result<RecordIds>);

    /// Called after `committed`, with nothing locked.
    fn finish(self: Box<Self>);
}

enum Answer {
    Awaited(Option<Waker>),
    Given(Result<(), NotCommitted>),
}

pub(super) struct PendingCommit {
    reservation: Option<Box<dyn Reservation>>,
    answer: Arc<Mutex<Answer>>,
    outcome: Result<(), NotCommitted>,
    deferred: Deferred,
}

impl PendingCommit {
    /// The commit, and the wait for its answer.
    pub fn new(
        reservation: Box<dyn Reservation>,
        caller: Caller,
    ) -> (Box<Self>, impl Future<Output = Result<(), NotCommitted>> + Send) {
        let answer = Arc::new(Mutex::new(Answer::Awaited(None)));
        let commit = Self {
            reservation: Some(reservation),
            answer: Arc::clone(&answer),
            outcome: Ok(()),
            deferred: Deferred::default(),
        };
        let poll = move |waker: &Waker| {
            let awaited = Answer::Awaited(Some(waker.clone()));
            let earlier = mem::replace(&mut *answer.lock(), awaited);
            if let Answer::Given(outcome) = earlier { Poll::Ready(outcome) } else { Poll::Pending }
        };
        let wait = poll_fn(move |context| match caller {
            Caller::Thread => Poll::Ready(block_until(&poll)),
            Caller::Task => poll(context.waker()),
        });
        (Box::new(commit), wait)
    }
}

impl OnCommit for PendingCommit {
    fn committed(&mut self, outcome: Result<RecordIds>) {
        match outcome {
            Ok(ids) => self
                .reservation
                .iter_mut()
                .for_each(|reservation| reservation.complete(ids, &mut self.deferred)),
            Err(error) => {
                self.outcome = self.reservation.take().map_or(Ok(()), |reservation| Err((error, reservation)))
            }
        }
    }

    fn finish(mut self: Box<Self>) {
        self.deferred.run();
        let earlier = mem::replace(&mut *self.answer.lock(), Answer::Given(self.outcome));
        if let Answer::Awaited(Some(waker)) = earlier {
            waker.wake();
        }
    }
}
