//! Work that is decided under a lock and done after unlocking, because the work may run user code.

use std::collections::VecDeque;
use std::task::Waker;

use super::contain;

type Task = Box<dyn FnOnce(&mut Deferred) + Send>;

/// Wakers to wake and tasks to run. A task may add more tasks, so no chain of them recurses.
#[derive(Default)]
pub(crate) struct Deferred {
    /// Kept apart, so that waking one waiter allocates nothing.
    first: Option<Waker>,
    unused: Option<Waker>,
    rest: Option<Box<Rest>>,
}

#[derive(Default)]
struct Rest {
    wakers: Vec<Waker>,
    tasks: VecDeque<Task>,
}

impl Deferred {
    #[inline]
    pub fn wake(&mut self, waker: Waker) {
        match self.first {
            None => self.first = Some(waker),
            Some(_) => self.rest.get_or_insert_default().wakers.push(waker),
        }
    }

    /// Tasks run in the order in which they were added.
    pub fn push(&mut self, task: impl FnOnce(&mut Self) + Send + 'static) {
        self.rest.get_or_insert_default().tasks.push_back(Box::new(task));
    }

    pub fn drop_later(&mut self, value: impl Send + 'static) {
        self.push(move |_| drop(value));
    }

    /// For a waker that is no longer needed.
    #[inline]
    pub fn discard(&mut self, waker: Option<Waker>) {
        if let Some(waker) = waker.and_then(|waker| self.unused.replace(waker)) {
            self.drop_later(waker);
        }
    }

    #[inline]
    pub fn append(&mut self, other: Self) {
        other.first.into_iter().for_each(|waker| self.wake(waker));
        self.discard(other.unused);
        match (&mut self.rest, other.rest) {
            (_, None) => {}
            (None, rest) => self.rest = rest,
            (Some(ours), Some(mut theirs)) => {
                ours.wakers.append(&mut theirs.wakers);
                ours.tasks.append(&mut theirs.tasks);
            }
        }
    }

    #[inline]
    fn is_empty(&self) -> bool {
        self.first.is_none() && self.unused.is_none() && self.rest.is_none()
    }

    /// Call this with no lock held. A panic in one waker or task stops no other.
    #[inline]
    pub fn run(&mut self) {
        if !self.is_empty() {
            self.run_all();
        }
    }

    fn run_all(&mut self) {
        loop {
            self.first.take().into_iter().for_each(|waker| contain(|| waker.wake()));
            self.unused.take().into_iter().for_each(|waker| contain(|| drop(waker)));
            let Some(rest) = &mut self.rest else { return };
            rest.wakers.drain(..).for_each(|waker| contain(|| waker.wake()));
            match rest.tasks.pop_front() {
                Some(task) => contain(|| task(self)),
                None => return self.rest = None,
            }
        }
    }
}
