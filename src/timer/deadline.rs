//! Waiting with a time limit, for threads and tasks alike.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use super::{Alarm, AlarmId, Clocks, Time, Timer};
use crate::sync::ThreadGroup;

/// Who waits. A thread parks inside [`Deadline::wait`]; a task returns to its executor.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Caller {
    Thread,
    Task,
}

/// A time limit on the system clock and, if the broker has a manual or a Tokio clock, on that clock too.
pub(crate) struct Deadline<'a> {
    system: Limit<'a>,
    custom: Option<Limit<'a>>,
    /// Whether the limit is more than zero, and no wait has looked at it yet.
    is_new: bool,
}

struct Limit<'a> {
    timer: &'a Arc<Timer>,
    at: Time,
    /// With the addresses that tell its waker from others. The timer keeps that waker alive.
    alarm: Option<(AlarmId, [usize; 2])>,
}

impl<'a> Deadline<'a> {
    /// `Duration::MAX` never ends, and reads no clock.
    #[inline]
    pub fn new(clocks: &'a Clocks, timeout: Duration) -> Self {
        let limit = |timer: &'a Arc<Timer>| {
            let at = if timeout == Duration::MAX { Time::NEVER } else { timer.now().after(timeout) };
            Limit { timer, at, alarm: None }
        };
        Self {
            system: limit(&clocks.system),
            custom: clocks.custom.as_ref().map(limit),
            is_new: !timeout.is_zero(),
        }
    }

    /// A limit on the system clock alone.
    pub fn real(clocks: &'a Clocks, timeout: Duration) -> Self {
        Self { custom: None, ..Self::new(clocks, timeout) }
    }

    /// Waits for threads that are stopping. Leaves behind those that outlast the deadline, and
    /// returns their names.
    pub async fn join(&mut self, threads: &ThreadGroup, caller: Caller) -> Vec<String> {
        if !threads.is_left_behind() && self.wait(caller, |waker| threads.poll_joined(waker)).await.is_some()
        {
            return Vec::new();
        }
        threads.leave_behind()
    }

    pub fn extend(&mut self, by: Duration) {
        for limit in std::iter::once(&mut self.system).chain(&mut self.custom) {
            limit.disarm();
            limit.at = limit.at.after(by);
        }
    }

    pub fn has_passed(&self) -> bool {
        self.remaining().is_zero()
    }

    /// A timeout that would end when this does.
    pub fn remaining(&self) -> Duration {
        self.custom.iter().map(Limit::remaining).fold(self.system.remaining(), Duration::min)
    }

    /// Polls until ready, or returns `None` if it is still pending once the deadline has passed.
    pub async fn wait<R>(&mut self, caller: Caller, mut poll: impl FnMut(&Waker) -> Poll<R>) -> Option<R> {
        if caller == Caller::Task {
            return poll_fn(|context| self.step(caller, context.waker(), &mut poll)).await;
        }
        let waker = ThreadWaker::current();
        loop {
            match waker.poll(|waker| self.step(caller, waker, &mut poll)) {
                Poll::Ready(result) => return result,
                Poll::Pending if self.system.at == Time::NEVER => thread::park(),
                Poll::Pending => thread::park_timeout(self.system.remaining()),
            }
        }
    }

    /// One poll of [`Self::wait`].
    #[inline]
    pub fn step<R>(
        &mut self,
        caller: Caller,
        waker: &Waker,
        poll: impl FnOnce(&Waker) -> Poll<R>,
    ) -> Poll<Option<R>> {
        if let Poll::Ready(result) = poll(waker) {
            return Poll::Ready(Some(result));
        }
        // A limit that has only just been set need not read the clock again.
        let is_new = caller == Caller::Task && std::mem::take(&mut self.is_new);
        if !is_new && self.has_passed() {
            return Poll::Ready(None);
        }
        if caller == Caller::Task {
            self.system.arm(waker);
        }
        let Some(custom) = &mut self.custom else { return Poll::Pending };
        custom.arm(waker);
        // No thread watches a manual clock, so an advance just before arming would go unseen.
        if custom.remaining().is_zero() { Poll::Ready(None) } else { Poll::Pending }
    }
}

impl Limit<'_> {
    #[inline]
    fn remaining(&self) -> Duration {
        if self.at == Time::NEVER { Duration::MAX } else { self.at.since(self.timer.now()) }
    }

    #[inline]
    fn arm(&mut self, waker: &Waker) {
        let identity = [waker.data().addr(), std::ptr::from_ref(waker.vtable()).addr()];
        if self.at != Time::NEVER && self.alarm.is_none_or(|(_, set)| set != identity) {
            self.disarm();
            self.alarm = Some((self.timer.set(self.at, Alarm::Wake(waker.clone())), identity));
        }
    }

    #[inline]
    fn disarm(&mut self) {
        if let Some((id, _)) = self.alarm.take() {
            self.timer.cancel(id);
        }
    }
}

impl Drop for Limit<'_> {
    #[inline]
    fn drop(&mut self) {
        self.disarm();
    }
}

/// Parks this thread until `poll` is ready.
#[cfg(feature = "durable")]
pub(crate) fn block_until<R>(poll: impl Fn(&Waker) -> Poll<R>) -> R {
    let waker = ThreadWaker::current();
    loop {
        match waker.poll(&poll) {
            Poll::Ready(result) => return result,
            Poll::Pending => thread::park(),
        }
    }
}

/// Unparks one thread, and counts how often it has done so.
struct ThreadWaker {
    thread: Thread,
    wakes: AtomicUsize,
}

impl Wake for ThreadWaker {
    fn wake(self: Arc<Self>) {
        self.wakes.fetch_add(1, Release);
        self.thread.unpark();
    }
}

impl ThreadWaker {
    fn current() -> Arc<Self> {
        fn make() -> Arc<ThreadWaker> {
            Arc::new(ThreadWaker { thread: thread::current(), wakes: AtomicUsize::new(0) })
        }
        thread_local!(static WAKER: Arc<ThreadWaker> = make());
        // The local is gone if this runs in another local's destructor.
        WAKER.try_with(Arc::clone).unwrap_or_else(|_| make())
    }

    /// Polls once, before the thread parks. A poll may run user code, such as an expired body's `Drop`.
    /// If that code parks too, it uses up the unpark that was meant for this wait.
    fn poll<R>(self: &Arc<Self>, poll: impl FnOnce(&Waker) -> Poll<R>) -> Poll<R> {
        let before = self.wakes.load(Acquire);
        let outcome = poll(&Arc::clone(self).into());
        if outcome.is_pending() && self.wakes.load(Acquire) != before {
            self.thread.unpark();
        }
        outcome
    }
}
