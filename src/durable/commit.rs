//! A publisher's wait for the disk.

use std::future::poll_fn;
use std::mem;
use std::path::Path;
use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::Mutex;

use super::log::{CommitError, CommitWaiter};
use crate::error::{Error, Result, StorageError};
use crate::queue::{NotCommitted, RecordIds, Reservation};
use crate::sync::Deferred;
use crate::timer::{Caller, block_until};

/// The error for a commit to the log in `folder`.
pub(super) fn explain(folder: &Path, error: CommitError) -> Error {
    match error {
        CommitError::Closed => Error::Closed,
        CommitError::Io(cause) => StorageError::Io { folder: folder.into(), cause }.into(),
    }
}

enum Answer {
    Awaited(Option<Waker>),
    Given(Result<(), NotCommitted>),
}

pub(super) struct PendingCommit {
    folder: Arc<Path>,
    reservation: Option<Box<dyn Reservation>>,
    answer: Arc<Mutex<Answer>>,
    outcome: Result<(), NotCommitted>,
    deferred: Deferred,
}

impl PendingCommit {
    /// The commit, and the wait for its answer.
    pub fn new(
        folder: &Arc<Path>,
        reservation: Box<dyn Reservation>,
        caller: Caller,
    ) -> (Box<Self>, impl Future<Output = Result<(), NotCommitted>> + Send + use<>) {
        let answer = Arc::new(Mutex::new(Answer::Awaited(None)));
        let commit = Self {
            folder: Arc::clone(folder),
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

impl CommitWaiter for PendingCommit {
    fn committed(&mut self, outcome: Result<u64, CommitError>) {
        let Some(mut reservation) = self.reservation.take() else { return };
        match outcome {
            Ok(first_id) => {
                reservation.complete(RecordIds(first_id), &mut self.deferred);
                self.reservation = Some(reservation);
            }
            Err(error) => self.outcome = Err((explain(&self.folder, error), reservation)),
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
