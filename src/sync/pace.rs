//! How threads wait before they park, and how tasks give way when they never have to wait.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use super::AdaptiveSkip;

/// Spins for `count` of the processor's pause instructions, about 20 ns each.
pub(crate) fn pause(count: u32) {
    for _ in 0..count {
        std::hint::spin_loop();
    }
}

/// What a thread tries before parking, which costs both sides a system call.
#[derive(Default)]
pub(crate) struct SpinWait {
    spins: u32,
    yields: u32,
}

impl SpinWait {
    const SPINS: u32 = if cfg!(leveret_loom) { 0 } else { 128 };
    const YIELDS: u32 = if cfg!(leveret_loom) { 0 } else { 12 };

    /// For a thread that does not remember whether spinning pays, and so does less of it.
    pub fn brief() -> Self {
        Self { spins: Self::SPINS / 8 * 5, yields: 0 }
    }

    /// Looks at `worth_trying` every `stride` pauses. Returns `false` once it is time to park.
    pub fn wait(&mut self, stride: u32, worth_trying: impl Fn() -> bool) -> bool {
        if self.spin(stride, &worth_trying) {
            return true;
        }
        while Self::YIELDS.saturating_sub(self.yields) > 0 {
            self.yields += 1;
            std::thread::yield_now();
            if worth_trying() {
                return true;
            }
        }
        false
    }

    /// Like [`Self::wait`], for a thread that waits again and again.
    ///
    /// Spinning cannot pay while the thread that it waits for shares its core, so it is skipped where it has not paid.
    pub fn wait_if_it_pays(&mut self, spinning: &mut AdaptiveSkip, worth_trying: impl Fn() -> bool) -> bool {
        if self.spins == 0 && spinning.is_on() {
            let paid = self.spin(1, &worth_trying);
            spinning.record(paid);
            if paid {
                return true;
            }
        }
        self.spins = Self::SPINS;
        self.wait(1, worth_trying)
    }

    fn spin(&mut self, stride: u32, worth_trying: impl Fn() -> bool) -> bool {
        while Self::SPINS.saturating_sub(self.spins) > 0 {
            self.spins += stride;
            pause(stride);
            if worth_trying() {
                return true;
            }
        }
        false
    }
}

/// Counts the async calls that have finished without waiting.
#[derive(Clone, Copy, Default)]
pub(crate) struct Budget(u32);

impl Budget {
    const CALLS_PER_TURN: u32 = if cfg!(leveret_loom) { u32::MAX } else { 512 };

    /// Returns `Pending`, having asked to be polled again, when the task has had its turn.
    #[inline]
    pub fn poll_spend(&mut self, context: &Context<'_>, calls: u32) -> Poll<()> {
        if self.0 < Self::CALLS_PER_TURN {
            self.0 = self.0.saturating_add(calls);
            return Poll::Ready(());
        }
        self.0 = 0;
        context.waker().wake_by_ref();
        Poll::Pending
    }
}

/// For callers with no `&mut` state of their own: the budget is the thread's.
#[inline]
pub(crate) fn poll_yield(context: &Context<'_>, calls: u32) -> Poll<()> {
    thread_local!(static BUDGET: Cell<Budget> = const { Cell::new(Budget(0)) });
    let mut budget = BUDGET.get();
    let turn = budget.poll_spend(context, calls);
    BUDGET.set(budget);
    turn
}

#[inline]
pub(crate) fn yield_sometimes(calls: u32) -> impl Future<Output = ()> + Send {
    poll_fn(move |context| poll_yield(context, calls))
}

/// Runs a future whose every wait was told that its caller is a thread, and so parks in place.
///
/// This is how a blocking call and its async twin share one body.
pub(crate) fn run_blocking<R>(future: impl Future<Output = R>) -> R {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result,
        Poll::Pending => unreachable!("a thread's waits park instead of returning"),
    }
}
