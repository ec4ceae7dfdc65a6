//! In each cell no accepted message vanishes without a warning, none is done twice, none that could
//! have been delivered is left, and nothing hangs.

use std::panic::resume_unwind;
use std::thread;

use leveret::{Broker, Delivery, ManualClock, Queue, RecvError};
use tempfile::TempDir;

use crate::log::{logged, logging};
use crate::receivers::{Receiver, WAYS, Way};
use crate::support::*;

const JOBS: [u32; 3] = [0, 1, 2];

#[derive(Clone, Copy, Debug, PartialEq)]
enum End {
    Close,
    DropHandles,
    Shutdown,
    ShutdownAsync,
    DropReceiver,
    DropRuntime,
    Panic,
}

/// How the messages stand when the end begins.
#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Ready,
    Scheduled,
    Retrying,
    /// Other code holds them, and gives them back after the end has begun.
    Unsettled,
}

#[derive(Clone, Copy, Debug)]
struct Cell {
    end: End,
    way: Way,
    state: State,
    is_durable: bool,
}

/// What a program has in scope. The fields drop in the order in which a `main` would drop them.
struct Program {
    receiver: Receiver,
    held: Vec<Delivery<u32>>,
    queue: Queue<u32>,
    broker: Broker,
}

fn check_row(end: End) {
    let storages = if cfg!(feature = "durable") { &[false, true][..] } else { &[false] };
    for &is_durable in storages {
        for state in [State::Ready, State::Scheduled, State::Retrying, State::Unsettled] {
            for way in WAYS {
                let cell = Cell { end, way, state, is_durable };
                println!("{cell:?}");
                background(move || cell.check()).finish();
            }
        }
    }
}

impl Cell {
    fn check(self) {
        let ((_, clock), folder) = (logging(), TempDir::new().unwrap());
        let (finished, done) = crossbeam_channel::unbounded();
        let (broker, queue) = self.start(&clock, &folder);
        let held = self.fill(&queue);
        let program = Program { receiver: Receiver::new(self.way, &queue, finished), held, queue, broker };
        let drains = matches!(self.end, End::Close | End::DropHandles | End::Shutdown | End::ShutdownAsync);
        if drains {
            self.drain(program, &clock)
        } else {
            self.abandon(program)
        }

        let (mut accounted, log) = (Vec::from_iter(done.try_iter()), logged(&self.queue_name()));
        if drains {
            assert_eq!(accounted.len(), if self.stays_on_disk() { 0 } else { JOBS.len() });
            assert_eq!(log, [""; 0]);
        }
        if self.is_durable {
            let (_broker, queue) = self.start(&clock, &folder);
            accounted.extend(queue.take_all().into_iter().map(|job| job.into_body()));
        }
        accounted.sort_unstable();
        assert!(accounted.is_sorted_by(|a, b| a < b), "repeated: {accounted:?}");

        let counts = log.iter().filter_map(|line| line.split_once("messages=")?.1.parse::<usize>().ok());
        let (warned, missing) = (counts.sum::<usize>(), JOBS.len() - accounted.len());
        match (self.is_durable, self.end) {
            (true, _) => assert_eq!((missing, warned), (0, 0), "{log:?}"),
            // A panic warns at once, and the queue warns again if it is dropped before the process ends.
            (false, End::Panic) => assert!(warned >= missing && (warned == 0) == (missing == 0), "{log:?}"),
            (false, _) => assert_eq!(warned, missing, "{log:?}"),
        }
    }

    fn stays_on_disk(self) -> bool {
        self.is_durable && matches!(self.state, State::Scheduled | State::Retrying)
    }

    fn queue_name(self) -> String {
        format!("{:?}-{:?}-{:?}-{}", self.end, self.way, self.state, self.is_durable)
    }

    #[cfg_attr(not(feature = "durable"), expect(unused_variables))]
    fn start(self, clock: &ManualClock, folder: &TempDir) -> (Broker, Queue<u32>) {
        let builder = Broker::builder().clock(clock.clone());
        #[cfg(feature = "durable")]
        if self.is_durable {
            let broker = builder.storage(folder.path()).build().unwrap();
            return (broker.clone(), broker.queue(self.queue_name()).durable().declare().unwrap());
        }
        let broker = builder.build().unwrap();
        (broker.clone(), broker.queue(self.queue_name()).declare().unwrap())
    }

    /// Returns the deliveries that stay unsettled.
    fn fill(self, queue: &Queue<u32>) -> Vec<Delivery<u32>> {
        let delay = secs(u64::from(self.state == State::Scheduled));
        JOBS.into_iter().for_each(|job| _ = queue.message(job).delay(delay).publish().unwrap());
        match self.state {
            State::Ready | State::Scheduled => {}
            State::Retrying => take::<_, 3>(queue).into_iter().for_each(|job| job.retry_after(secs(1))),
            State::Unsettled => return take::<_, 3>(queue).into(),
        }
        Vec::new()
    }

    /// The ends that let the receiver finish.
    fn drain(self, Program { receiver, held, queue, broker }: Program, clock: &ManualClock) {
        let release = move || {
            held.into_iter().for_each(Delivery::requeue);
            if !self.stays_on_disk() {
                clock.advance(secs(1));
            }
        };
        let receiving = background(|| receiver.run());
        let report = match self.end {
            End::Shutdown => {
                let shutdown = background(move || broker.shutdown(secs(3600)));
                release();
                shutdown.finish()
            }
            End::ShutdownAsync => {
                let mut shutdown = Box::pin(broker.shutdown_async(secs(3600)));
                if self.state != State::Ready && !self.stays_on_disk() {
                    drop(Polled::pending(shutdown.as_mut()));
                }
                release();
                smol::block_on(shutdown)
            }
            _ => {
                let mut probe = queue.subscribe().unwrap();
                if self.end == End::Close {
                    broker.close()
                } else {
                    drop((broker, queue))
                }
                if self.state != State::Ready {
                    let expected = if self.stays_on_disk() { RecvError::Closed } else { RecvError::Empty };
                    assert_eq!(probe.try_recv().unwrap_err(), expected);
                }
                release();
                return receiving.finish();
            }
        };
        receiving.finish();
        let stored = if self.stays_on_disk() { JOBS.len() } else { 0 };
        assert_eq!((report.lost(), report.stored(), report.is_clean()), (0, stored, stored == 0), "{report}");
    }

    /// The ends that take the receiver away.
    fn abandon(self, program: Program) {
        if self.end == End::Panic {
            let main = thread::spawn(move || {
                let _in_scope = program;
                resume_unwind(Box::new("main fails"))
            });
            return assert!(main.join().is_err());
        }
        let Program { receiver, held, queue, broker } = program;
        if self.end == End::DropRuntime {
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            runtime.spawn(async move {
                let _held = held;
                receiver.run_as_task().await;
            });
            runtime.block_on(tokio::task::yield_now());
            drop((runtime, queue, broker));
        } else {
            drop((receiver, queue, broker, held));
        }
    }
}

#[test]
fn closing_delivers_all_that_is_not_delayed_on_disk() {
    check_row(End::Close);
}

#[test]
fn dropping_the_handles_delivers_all_that_is_not_delayed_on_disk() {
    check_row(End::DropHandles);
}

#[test]
fn a_shutdown_delivers_all_that_is_not_delayed_on_disk() {
    check_row(End::Shutdown);
}

#[test]
fn an_async_shutdown_delivers_all_that_is_not_delayed_on_disk() {
    check_row(End::ShutdownAsync);
}

#[test]
fn dropping_the_consumer_or_the_guard_loses_nothing_in_silence() {
    check_row(End::DropReceiver);
}

#[test]
fn dropping_the_runtime_loses_nothing_in_silence() {
    check_row(End::DropRuntime);
}

#[test]
fn a_panic_in_main_loses_nothing_in_silence() {
    check_row(End::Panic);
}
