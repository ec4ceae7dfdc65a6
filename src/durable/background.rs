//! The thread that reads the disk for callers that may be tasks, so that no executor waits for the disk.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::{self, Thread};

use parking_lot::Mutex;

use crate::sync::{ThreadGroup, contain};

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(super) struct Background(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    is_running: bool,
    thread: Option<Thread>,
}

impl Background {
    /// Runs `job` after the jobs before it. The first job starts the thread. If there can be no thread,
    /// the job runs here.
    pub fn run(&self, threads: &Arc<ThreadGroup>, job: Job) {
        let mut state = self.0.lock();
        if !state.is_running && !threads.is_stopping() {
            let shared = Arc::clone(&self.0);
            state.is_running = threads.spawn("leveret-reader", move |threads| work(&shared, threads)).is_ok();
        }
        if state.is_running {
            state.jobs.push_back(job);
            state.thread.iter().for_each(Thread::unpark);
        } else {
            drop(state);
            job();
        }
    }
}

fn work(shared: &Mutex<State>, threads: &ThreadGroup) {
    shared.lock().thread = Some(thread::current());
    loop {
        let mut state = shared.lock();
        let job = state.jobs.pop_front();
        if job.is_none() && threads.is_stopping() {
            return state.is_running = false;
        }
        drop(state);
        job.map_or_else(thread::park, contain);
    }
}
