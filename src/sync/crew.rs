//! A group of threads that are told to stop, and joined, together.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, Waker};
use std::thread::{self, JoinHandle, Thread};

use parking_lot::Mutex;

use super::{Wakeups, contain};

#[derive(Default)]
pub(crate) struct Crew {
    stopping: AtomicBool,
    roster: Mutex<Roster>,
}

#[derive(Default)]
struct Roster {
    threads: Vec<Thread>,
    unjoined: Vec<JoinHandle<()>>,
    working: usize,
    watchers: Vec<Waker>,
}

impl Crew {
    /// `work` must return soon after [`Self::is_stopping`] turns true; a stop unparks it.
    pub fn spawn(self: &Arc<Self>, name: &str, work: impl FnOnce(&Self) + Send + 'static) -> io::Result<()> {
        let crew = Arc::clone(self);
        // If spawning fails, this keeps `work`, which may own user values, from dropping under the lock.
        let work = Arc::new(Mutex::new(Some(work)));
        let theirs = Arc::clone(&work);
        let mut roster = self.roster.lock();
        let handle = thread::Builder::new().name(name.replace('\0', " ")).spawn(move || {
            let work = theirs.lock().take();
            contain(|| work.into_iter().for_each(|work| work(&crew)));
            crew.sign_off();
        })?;
        roster.working += 1;
        roster.threads.push(handle.thread().clone());
        roster.unjoined.push(handle);
        Ok(())
    }

    fn sign_off(&self) {
        let mut wakeups = Wakeups::default();
        let mut roster = self.roster.lock();
        roster.working -= 1;
        roster.watchers.drain(..).for_each(|waker| wakeups.push(waker));
        drop(roster);
        wakeups.run();
    }

    #[inline]
    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Acquire)
    }

    pub fn stop(&self) {
        self.stopping.store(true, Ordering::Release);
        self.roster.lock().threads.iter().for_each(Thread::unpark);
    }

    /// A member must not wait for its own crew.
    pub fn includes_this_thread(&self) -> bool {
        let me = thread::current().id();
        self.roster.lock().threads.iter().any(|thread| thread.id() == me)
    }

    /// Ready once every thread has ended.
    pub fn poll_joined(&self, waker: &Waker) -> Poll<()> {
        let waker = waker.clone();
        let mut roster = self.roster.lock();
        if roster.working > 0 {
            if !roster.watchers.iter().any(|watcher| watcher.will_wake(&waker)) {
                roster.watchers.push(waker);
            }
            return Poll::Pending;
        }
        let unjoined = std::mem::take(&mut roster.unjoined);
        drop(roster);
        // Their work is done, so this waits only for them to unwind their stacks.
        unjoined.into_iter().for_each(|handle| _ = handle.join());
        Poll::Ready(())
    }
}
