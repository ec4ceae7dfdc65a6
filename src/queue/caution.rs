//! Counting the attempts of a message that may be what crashed the process.
//!
//! Such a message kills the process before its attempt is written behind. So the first receives of
//! messages that outlived a crash wait for the disk. The rest need not: each run gets that much
//! further, until the culprit is among the first.
//!
//! A thread takes its messages and then waits. A task must neither block nor hold a message while it
//! is pending, so it has the attempts of those next in line written first, and then takes them.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::task::{Poll, Waker};

use super::Queue;
use super::entry::{Entry, Loan, Meta};
use super::journal::{Change, Landing, RecordIds, Run, Standing};
use super::update::Locked;
use crate::error::Result;
use crate::message::Message;
use crate::timer::Caller;

#[derive(Default)]
pub(super) struct Caution {
    /// How many more receives wait for the disk.
    waits_left: AtomicUsize,
    /// How many tasks have marked messages as `attempt_stored` before that is true.
    unwritten: Arc<AtomicUsize>,
}

impl Caution {
    /// For a queue that has been given back messages which outlived a crash.
    pub fn begin(&self) {
        self.waits_left.store(1000, Relaxed);
    }

    fn may_wait(&self) -> bool {
        self.waits_left.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
    }
}

impl Meta {
    fn needs_caution(&self) -> bool {
        self.run == Run::Crashed && !self.attempt_stored
    }
}

impl<T: Send + 'static> Queue<T> {
    /// If the process ends before the next delivery of `message` is settled, that was an attempt.
    #[inline]
    pub(super) fn note_attempt(&self, message: &Message<T>, meta: &Meta) {
        let attempts = meta.failures.saturating_add(1);
        self.note(meta, || Change::Stands(Standing { attempts, ..Standing::of(message, meta) }));
    }

    /// Call this, unlocked, before a consumer gets messages that have just been lent.
    #[inline]
    pub(super) fn store_attempts<'a>(&self, lent: impl IntoIterator<Item = &'a Loan<T>>) {
        let Some(journal) = self.journal() else { return };
        let caution = &journal.caution;
        if lent.into_iter().any(|loan| loan.slip.meta().needs_caution()) && caution.may_wait()
            || caution.unwritten.load(Acquire) > 0
        {
            journal.storage.flush();
        }
    }

    /// Ready once taking up to `max` messages would not wait for the disk, unless another thread's
    /// consumer gets in between.
    #[inline(never)]
    pub fn poll_attempts_stored(&self, max: usize, waker: &Waker) -> Poll<()> {
        let Some(journal) = self.journal() else { return Poll::Ready(()) };
        let caution = &journal.caution;
        let has_marked = caution.waits_left.load(Relaxed) > 0
            && self.update(|locked| locked.note_attempts_ahead(max, caution));
        if !has_marked && caution.unwritten.load(Acquire) == 0 {
            return Poll::Ready(());
        }
        let written =
            Written { unwritten: has_marked.then(|| Arc::clone(&caution.unwritten)), waker: waker.clone() };
        journal.storage.submit(Vec::new(), Box::new(written), Caller::Task);
        Poll::Pending
    }
}

impl<T: Send + 'static> Locked<'_, T> {
    /// Returns whether any of the next `max` messages needed it.
    fn note_attempts_ahead(&mut self, max: usize, caution: &Caution) -> bool {
        if self.hands_out_nothing() {
            return false;
        }
        let (queue, schedule) = (self.queue, self.schedule());
        let next: Vec<_> = std::iter::from_fn(|| schedule.lend()).take(max).map(Entry::from).collect();
        let is_needed = next.iter().any(|entry| entry.meta.needs_caution()) && caution.may_wait();
        caution.unwritten.fetch_add(is_needed.into(), AcqRel);
        for mut entry in next.into_iter().rev() {
            if is_needed && entry.meta.needs_caution() {
                entry.meta.attempt_stored = true;
                queue.note_attempt(&entry.message, &entry.meta);
            }
            schedule.put_back(entry, None);
        }
        is_needed
    }
}

/// Wakes a task after the next commit. If that fails, the messages are delivered all the same.
struct Written {
    unwritten: Option<Arc<AtomicUsize>>,
    waker: Waker,
}

impl Landing for Written {
    fn land(&mut self, _: Result<RecordIds>) {
        self.unwritten.iter().for_each(|unwritten| _ = unwritten.fetch_sub(1, AcqRel));
    }

    fn finish(self: Box<Self>) {
        self.waker.wake();
    }
}
