//! Time that is taken from a Tokio runtime, and a task on that runtime that rings the alarms.

use std::sync::{Arc, Weak, mpsc};
use std::task::{Wake, Waker};
use std::time::Instant;

use parking_lot::Mutex;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::time::{Instant as TokioInstant, sleep, timeout};

use super::{Source, Time, Timer};
use crate::sync::{ThreadGroup, catch_panic, yield_sometimes};

pub(super) struct TokioClock {
    runtime: Handle,
    epoch: TokioInstant,
    /// When `epoch` was read, in real time.
    pub real_epoch: Instant,
    /// Tells the task of an earlier alarm. Dropping this sender ends the task.
    earlier_alarm: tokio::sync::mpsc::Sender<()>,
    hold: Mutex<Weak<Release>>,
    /// Rings the alarms if the runtime ends before the broker does.
    pub threads: Arc<ThreadGroup>,
}

/// Dropping this ends the blocking task that keeps a paused clock still.
type Release = mpsc::Sender<()>;

/// While this lives, a paused Tokio clock does not jump to its next timer.
pub(crate) struct Hold {
    _release: Arc<Release>,
}

impl Timer {
    /// A timer on the current runtime. The error says what is wrong, and what to do instead.
    pub fn on_tokio() -> Result<Arc<Self>, &'static str> {
        let runtime =
            Handle::try_current().map_err(|_| "needs a Tokio runtime; call `build` inside the runtime")?;
        // Tokio has no other way to ask whether a runtime has timers.
        catch_panic(|| drop(sleep(Default::default())))
            .map_err(|_| "needs the runtime's timers; build the runtime with `enable_time`")?;
        let (earlier_alarm, alerts) = tokio::sync::mpsc::channel(1);
        let timer = Self::new(Source::Tokio(TokioClock {
            runtime: runtime.clone(),
            epoch: TokioInstant::now(),
            real_epoch: Instant::now(),
            earlier_alarm,
            hold: Mutex::default(),
            threads: ThreadGroup::for_callbacks(),
        }));
        timer.state.lock().is_watched = true;
        runtime.spawn(ring_alarms(Watcher(Arc::downgrade(&timer)), alerts));
        Ok(timer)
    }
}

impl TokioClock {
    pub fn now(&self) -> Time {
        // Entering a runtime panics while the thread's locals are being destroyed.
        let can_enter = Handle::try_current().map_or_else(|why| !why.is_thread_local_destroyed(), |_| true);
        // Tokio reads the clock of whichever runtime the thread is in.
        let _entered = can_enter.then(|| self.runtime.enter());
        Time(0).after(self.epoch.elapsed())
    }

    pub fn alert_task(&self) {
        _ = self.earlier_alarm.try_send(());
    }

    /// Tokio advances a paused clock whenever every task waits, unless a blocking task is running.
    pub fn hold(&self) -> Option<Hold> {
        if !self.is_paused() {
            return None;
        }
        let mut hold = self.hold.lock();
        let release = hold.upgrade().unwrap_or_else(|| {
            let (release, released) = mpsc::channel();
            self.runtime.spawn_blocking(move || released.recv());
            Arc::new(release)
        });
        *hold = Arc::downgrade(&release);
        Some(Hold { _release: release })
    }

    /// Tokio does not say so. But a paused clock stands still while the real clock moves.
    fn is_paused(&self) -> bool {
        self.runtime.runtime_flavor() == RuntimeFlavor::CurrentThread && {
            let (before, real) = (self.now(), Instant::now());
            while Instant::now() == real {}
            self.now() == before
        }
    }
}

impl Drop for TokioClock {
    fn drop(&mut self) {
        self.threads.stop();
    }
}

impl Hold {
    /// A waker that keeps the hold until it has woken `waker`.
    pub fn until_woken(self, waker: &Waker) -> Waker {
        Arc::new(HoldingWaker { waker: waker.clone(), hold: Mutex::new(Some(self)) }).into()
    }
}

struct HoldingWaker {
    waker: Waker,
    hold: Mutex<Option<Hold>>,
}

impl Wake for HoldingWaker {
    fn wake(self: Arc<Self>) {
        self.waker.wake_by_ref();
        *self.hold.lock() = None;
    }
}

/// The task's reference to its timer. A runtime that ends drops the task, and a thread takes over.
struct Watcher(Weak<Timer>);

impl Drop for Watcher {
    fn drop(&mut self) {
        self.0.upgrade().inspect(Timer::lose_watcher);
    }
}

async fn ring_alarms(watcher: Watcher, mut alerts: tokio::sync::mpsc::Receiver<()>) {
    while let Some(wait) = watcher.0.upgrade().map(|timer| timer.ring_or_plan()) {
        match wait {
            None => yield_sometimes(8).await,
            // With no timer set, a paused clock has nothing to jump to.
            Some(std::time::Duration::MAX) => _ = alerts.recv().await,
            Some(wait) => _ = timeout(wait, alerts.recv()).await,
        }
    }
}
