//! The thread that rings a timer's alarms. It starts on first need.
//!
//! A shutdown stops that thread, but a request or a handler may go on waiting with a timeout. Such a
//! waiter gets a thread outside the broker's thread group, which ends with the last waiter.

use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::Duration;

use parking_lot::MutexGuard;

use super::{Source, State, Time, Timer};
use crate::sync::ThreadGroup;

const THREAD_NAME: &str = "leveret-timer";

impl Timer {
    /// `None` for a manual clock, whose alarms are rung by whoever advances the clock.
    fn threads(&self) -> Option<&Arc<ThreadGroup>> {
        match &self.source {
            Source::System { threads, .. } => Some(threads),
            Source::Manual { .. } => None,
            #[cfg(feature = "tokio")]
            Source::Tokio(clock) => Some(&clock.threads),
        }
    }

    fn is_stopping(&self) -> bool {
        self.threads().is_some_and(|threads| threads.is_stopping())
    }

    /// Sees that somebody will look at the alarms by `at`.
    pub(super) fn alert_watcher(self: &Arc<Self>, mut state: MutexGuard<'_, State>, at: Time) {
        if !state.is_watched {
            self.start_thread(&mut state);
        } else if at < state.next_look {
            state.next_look = at;
            state.thread.iter().for_each(Thread::unpark);
            drop(state);
            #[cfg(feature = "tokio")]
            if let Source::Tokio(clock) = &self.source {
                clock.alert_task();
            }
        }
    }

    /// Lets the thread of a stopped timer end, once nobody waits.
    pub(super) fn release_watcher(&self, state: &State) {
        if state.alarms.waiters == 0 && self.is_stopping() {
            state.thread.iter().for_each(Thread::unpark);
        }
    }

    /// For a thread or a task that ends. Another thread takes over if one is needed.
    pub(super) fn lose_watcher(self: &Arc<Self>) {
        let mut state = self.state.lock();
        (state.is_watched, state.thread) = (false, None);
        self.start_thread(&mut state);
    }

    /// If the system has no thread to give, the next alarm asks again.
    fn start_thread(self: &Arc<Self>, state: &mut State) {
        let Some(threads) = self.threads().filter(|_| !state.alarms.is_empty()) else { return };
        let timer = Arc::clone(self);
        state.is_watched = if !threads.is_stopping() {
            threads.spawn(THREAD_NAME, move |threads| timer.watch(|| !threads.is_stopping())).is_ok()
        } else {
            let watch = move || timer.watch(|| timer.state.lock().alarms.waiters > 0);
            state.alarms.waiters > 0 && thread::Builder::new().name(THREAD_NAME.into()).spawn(watch).is_ok()
        };
    }

    fn watch(self: &Arc<Self>, is_needed: impl Fn() -> bool) {
        self.state.lock().thread = Some(thread::current());
        while is_needed() {
            self.ring_or_plan().into_iter().for_each(thread::park_timeout);
        }
        self.lose_watcher();
    }

    /// Rings one alarm that is due. If none is due, returns how long the watcher may sleep.
    pub(super) fn ring_or_plan(&self) -> Option<Duration> {
        if let Some((_, alarm)) = self.take_due(self.now()) {
            alarm.go_off();
            return None;
        }
        let mut state = self.state.lock();
        let next = state.alarms.first_time();
        state.next_look = next;
        drop(state);
        Some(if next == Time::NEVER { Duration::MAX } else { next.since(self.now()) })
    }
}
