//! A group of threads that are told to stop, and joined, together.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, Waker};
use std::thread::{self, JoinHandle, Thread, ThreadId};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::{Deferred, contain};

/// How long a running callback gets to return, where waiting for ever would hang the program.
pub(crate) const CALLBACK_GRACE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct ThreadGroup {
    runs_callbacks: bool,
    stopping: AtomicBool,
    left_behind: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    threads: Vec<Thread>,
    unjoined: Vec<JoinHandle<()>>,
    working: HashMap<ThreadId, String>,
    watchers: Vec<Waker>,
}

impl ThreadGroup {
    /// For threads that wait for nothing but user code once they are told to stop.
    pub fn for_callbacks() -> Arc<Self> {
        Arc::new(Self { runs_callbacks: true, ..Self::default() })
    }

    pub fn runs_callbacks(&self) -> bool {
        self.runs_callbacks
    }

    /// `work` must return soon after [`Self::is_stopping`] turns true; a stop unparks it.
    pub fn spawn(self: &Arc<Self>, name: &str, work: impl FnOnce(&Self) + Send + 'static) -> io::Result<()> {
        let group = Arc::clone(self);
        // If spawning fails, this keeps `work`, which may own user values, from dropping under the lock.
        let work = Arc::new(Mutex::new(Some(work)));
        let theirs = Arc::clone(&work);
        let mut state = self.state.lock();
        let handle = thread::Builder::new().name(name.replace('\0', " ")).spawn(move || {
            let work = theirs.lock().take();
            contain(|| work.into_iter().for_each(|work| work(&group)));
            group.note_thread_ended();
        })?;
        state.working.insert(handle.thread().id(), name.into());
        state.threads.push(handle.thread().clone());
        state.unjoined.push(handle);
        Ok(())
    }

    fn note_thread_ended(&self) {
        let mut deferred = Deferred::default();
        let mut state = self.state.lock();
        state.working.remove(&thread::current().id());
        state.watchers.drain(..).for_each(|waker| deferred.wake(waker));
        drop(state);
        deferred.run();
    }

    #[inline]
    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Acquire)
    }

    pub fn stop(&self) {
        self.stopping.store(true, Ordering::Release);
        self.state.lock().threads.iter().for_each(Thread::unpark);
    }

    /// Gives up on the threads that are still working, and returns their names in order.
    pub fn leave_behind(&self) -> Vec<String> {
        self.left_behind.store(true, Ordering::Release);
        let mut names: Vec<_> = self.state.lock().working.values().cloned().collect();
        names.sort_unstable();
        names
    }

    /// Whether somebody has already waited for these threads in vain.
    pub fn is_left_behind(&self) -> bool {
        self.left_behind.load(Ordering::Acquire)
    }

    /// A thread must not wait for its own group.
    pub fn includes_this_thread(&self) -> bool {
        let me = thread::current().id();
        self.state.lock().threads.iter().any(|thread| thread.id() == me)
    }

    /// Ready once every thread has ended.
    pub fn poll_joined(&self, waker: &Waker) -> Poll<()> {
        let waker = waker.clone();
        let mut state = self.state.lock();
        if !state.working.is_empty() {
            if !state.watchers.iter().any(|watcher| watcher.will_wake(&waker)) {
                state.watchers.push(waker);
            }
            return Poll::Pending;
        }
        let unjoined = std::mem::take(&mut state.unjoined);
        drop(state);
        // Their work is done, so this waits only for them to unwind their stacks.
        unjoined.into_iter().for_each(|handle| _ = handle.join());
        Poll::Ready(())
    }
}
