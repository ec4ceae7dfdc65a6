//! What a consumer shares with its deliveries.

use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use crate::error::RecvError;
use crate::queue::{Entry, Interest, Miss, Outcome, Place, Queue, QueueSpec, Reader, Sink, Taker, Unacked};
use crate::topology::Hub;

pub(crate) struct ConsumerShared<T> {
    pub queue: Arc<Queue<T>>,
    /// The listener's place, if `queue` is a log.
    pub reader: Option<Arc<Reader<T>>>,
    pub taker: Taker,
    /// Kept alive so that a late `reject` still finds its dead-letter exchange.
    pub hub: Arc<Hub>,
}

/// How a receive that finds nothing goes on.
#[derive(Clone, Copy)]
pub(super) enum Waiting<'a> {
    /// It returns at once, and its thread may wait for the disk.
    No,
    /// Its thread goes to sleep, and may wait for the disk.
    Thread(&'a Waker),
    /// Its task returns to the executor, whatever it has to wait for.
    Task(&'a Waker, Interest),
}

impl<T: Send + 'static> ConsumerShared<T> {
    pub fn new(hub: &Arc<Hub>, queue: &Arc<Queue<T>>, taker: Taker) -> Arc<Self> {
        Arc::new(Self { queue: Arc::clone(queue), reader: None, taker, hub: Arc::clone(hub) })
    }

    /// A hint, which takes no lock.
    #[inline]
    pub(super) fn is_worth_trying(&self) -> bool {
        self.taker.window.as_ref().is_none_or(|window| !window.is_full()) && self.is_maybe_ready()
    }

    #[inline]
    fn is_maybe_ready(&self) -> bool {
        self.reader.as_ref().map_or_else(|| self.queue.is_maybe_ready(), |reader| reader.is_maybe_ready())
    }

    /// [`Queue::take`], for a queue or a log.
    #[inline]
    pub(super) fn take(
        &self,
        sink: &mut impl Sink<T>,
        max: usize,
        place: &mut Place,
        sleeper: Option<(&Waker, Interest)>,
    ) -> Result<usize, Miss> {
        match &self.reader {
            None => self.queue.take(&self.taker, sink, max, place, sleeper),
            Some(reader) => reader.take(sink, max, place, sleeper),
        }
    }

    pub(super) fn spec(&self) -> &QueueSpec {
        self.reader.as_ref().map_or(&self.queue.spec, |reader| &reader.spec)
    }

    pub(super) fn missed(&self) -> u64 {
        self.reader.as_ref().map_or_else(|| self.queue.missed(), |reader| reader.missed())
    }

    /// Puts up to `max` messages in `sink`. This is the one loop under every receive.
    pub(super) fn poll_take(
        &self,
        sink: &mut impl Sink<T>,
        max: usize,
        place: &mut Place,
        waiting: Waiting<'_>,
    ) -> Poll<Result<(), RecvError>> {
        let (sleeper, task) = match waiting {
            Waiting::No => (None, None),
            Waiting::Thread(waker) => (Some((waker, Interest::Receive)), None),
            Waiting::Task(waker, interest) => (Some((waker, interest)), Some(waker)),
        };
        // A waker must be cloned before the lock is taken, so it is offered only if a message is unlikely.
        let mut may_sleep = !self.is_maybe_ready();
        // A thread fills its batch from the disk. A task takes what is in memory, if anything is.
        let reads_disk = task.is_none() && self.queue.parts.store.is_some();
        // A listener's take frees its ordering keys, and a batch has at most one message of each key.
        let takes_once = self.taker.acks_at_once && self.queue.spec.options.ordered_by;
        let mut taken = 0;
        loop {
            let sleeper = sleeper.filter(|_| may_sleep && taken == 0);
            match self.take(sink, max - taken, place, sleeper) {
                Ok(_) if takes_once => return Poll::Ready(Ok(())),
                Ok(count) if (reads_disk || count >= Queue::<T>::FULL_SLICE) && taken + count < max => {
                    taken += count;
                }
                Ok(_) => return Poll::Ready(Ok(())),
                Err(miss) if taken > 0 && !(reads_disk && matches!(miss, Miss::Unprepared)) => {
                    return Poll::Ready(Ok(()));
                }
                Err(Miss::Ended(error)) => return Poll::Ready(Err(error)),
                Err(Miss::Empty) if may_sleep || matches!(waiting, Waiting::No) => return Poll::Pending,
                Err(Miss::Empty) => may_sleep = true,
                Err(Miss::Unfinished) => {
                    if let Some(waker) = task {
                        waker.wake_by_ref();
                        return Poll::Pending;
                    }
                }
                Err(Miss::Unprepared) => {
                    let max = self.taker.window.as_ref().map_or(max, |window| max.min(window.free()));
                    let store = self.queue.parts.store.as_ref().expect("only a store has to prepare");
                    let holding =
                        task.and_then(|waker| Some(self.hub.services.clocks.hold()?.until_woken(waker)));
                    ready!(store.prepare(&self.queue, max.max(1), holding.as_ref().or(task)));
                }
            }
        }
    }

    /// `entries` may leave out the plain ones.
    #[inline]
    pub(super) fn ack<'a>(&self, count: usize, entries: impl Iterator<Item = &'a Entry>) {
        self.queue.ack(count, entries);
        self.reopen(count);
    }

    pub(super) fn settle(&self, count: usize, messages: impl Iterator<Item = Unacked<T>>, outcome: Outcome) {
        self.queue.settle(messages, outcome);
        self.reopen(count);
    }

    #[inline]
    fn reopen(&self, count: usize) {
        if let Some(window) = &self.taker.window {
            self.queue.reopen(window, count);
        }
    }
}
