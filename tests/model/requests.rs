//! Requests to two queues with every mix of options. In the model a request is a message that is never
//! parked or dead-lettered, and that leaves its queues with its caller.

use std::pin::Pin;
use std::time::Duration;

use futures_lite::future::{block_on, poll_once};
use leveret::{Broker, Delivery, Error, Exchange, ExchangeKind, ManualClock, Queue, Request, Resource};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::check;
use crate::naive::{self, ExchangeOptions, Job, Options, Outcome, Seen};
use crate::queues::inputs::{options, outcome};
use crate::queues::{settle, with_options};

type Ask = Request<Job, usize>;

#[derive(Clone, Debug)]
enum Step {
    /// With a group, a weight and a timeout.
    Ask(u8, usize, u64),
    Leave(Index),
    Receive(usize),
    Reply(Index),
    Settle(Index, Outcome),
    Purge(usize),
    Tick,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    /// By the queue with this index.
    Answered(usize),
    Unanswered,
    TimedOut,
}

struct Caller {
    job: usize,
    deadline: u64,
    answer: Option<usize>,
    call: Pin<Box<dyn Future<Output = Ending>>>,
}

struct World {
    clock: ManualClock,
    exchange: Exchange<Ask>,
    queues: Vec<Queue<Ask>>,
    naive: naive::Broker,
    callers: Vec<Caller>,
    /// Each with its queue, and its place in the model.
    held: Vec<(Delivery<Ask>, usize, u64)>,
    jobs: usize,
}

#[test]
fn requests_behave_as_the_naive_model_does() {
    let step = prop_oneof![
        8 => (0..3_u8, 0..2_usize, 1..8_u64).prop_map(|(group, weight, timeout)| Step::Ask(group, weight, timeout)),
        2 => any::<Index>().prop_map(Step::Leave),
        10 => (0..2_usize).prop_map(Step::Receive),
        2 => any::<Index>().prop_map(Step::Reply),
        8 => (any::<Index>(), outcome()).prop_map(|(index, outcome)| Step::Settle(index, outcome)),
        1 => (0..2_usize).prop_map(Step::Purge),
        3 => Just(Step::Tick),
    ];
    check(300, (vec(options(), 2), vec(step, 1..80)), |(options, steps)| {
        let mut world = World::new(options);
        for step in steps {
            world.step(step);
            world.audit();
        }
    });
}

impl World {
    fn new(options: Vec<Options>) -> Self {
        let (clock, mut naive, mut queues) = (ManualClock::new(), naive::Broker::default(), Vec::new());
        let broker = Broker::builder().clock(clock.clone()).build().unwrap();
        let [exchange, _] =
            ["asks", "failed"].map(|name| broker.exchange(name).declare(ExchangeKind::Fanout).unwrap());
        let fanout = ExchangeOptions { kind: ExchangeKind::Fanout, alternate: None, auto_delete: false };
        naive.topology.exchanges.insert("asks".into(), fanout);
        for (name, options) in ["one", "two"].into_iter().zip(options) {
            let builder = with_options(broker.queue(name), &options, |ask: &Ask| *ask.question());
            queues.push(builder.bind(&exchange, "").declare().unwrap());
            naive.declare(name, Options { temporary: true, dead_letter: None, ..options });
            naive.bind(("asks".into(), Resource::Queue(name.into()), "".into()), None);
        }
        Self { clock, exchange, queues, naive, callers: Vec::new(), held: Vec::new(), jobs: 0 }
    }

    fn step(&mut self, step: Step) {
        match step {
            Step::Ask(group, weight, timeout) => self.ask(group, weight, timeout),
            Step::Leave(index) if !self.callers.is_empty() => {
                self.callers.remove(index.index(self.callers.len()));
            }
            Step::Receive(id) => {
                let (delivery, loan) = (self.queues[id].try_recv().ok(), self.naive.queues[id].lend());
                self.naive.queues[id].admit_overdue();
                let expected = loan.as_ref().map(|(message, _, attempt)| (message.job, *attempt));
                assert_eq!(delivery.as_ref().map(|it| (*it.body().question(), it.attempt())), expected);
                self.held.extend(delivery.zip(loan).map(|(delivery, (_, place, _))| (delivery, id, place)));
            }
            Step::Reply(index) if !self.held.is_empty() => {
                let (delivery, id, _) = index.get(&self.held);
                let caller = self.callers.iter_mut().find(|it| it.job == delivery.body().question().id);
                assert_eq!(delivery.body().is_awaited(), caller.is_some());
                delivery.body().reply(*id);
                caller.into_iter().for_each(|caller| caller.answer = Some(*id));
            }
            Step::Settle(index, outcome) if !self.held.is_empty() => {
                let (delivery, id, place) = self.held.remove(index.index(self.held.len()));
                settle!(delivery, outcome);
                self.naive.queues[id].settle(place, outcome);
                self.withdraw_unawaited();
                self.naive.queues[id].tidy();
            }
            Step::Purge(id) => assert_eq!(self.queues[id].purge().unwrap(), self.naive.queues[id].purge()),
            Step::Tick => {
                self.clock.advance(Duration::from_secs(1));
                self.naive.tick();
            }
            Step::Leave(_) | Step::Reply(_) | Step::Settle(..) => {}
        }
    }

    fn ask(&mut self, group: u8, weight: usize, timeout: u64) {
        self.jobs += 1;
        let (job, exchange) = (Job { id: self.jobs, group, weight }, self.exchange.clone());
        let call = Box::pin(async move {
            match exchange.request_async("", job, Duration::from_secs(timeout)).await.map_err(Error::from) {
                Ok(queue) => Ending::Answered(queue),
                Err(Error::Unanswered { .. }) => Ending::Unanswered,
                Err(Error::RequestTimeout { .. }) => Ending::TimedOut,
                Err(other) => panic!("{other}"),
            }
        });
        match self.naive.publish(&Seen { job, exchange: "asks".into(), ..Seen::default() }, true) {
            Ok(_) => {
                let deadline = self.clock.elapsed().as_secs() + timeout;
                // The next audit polls this call first, which publishes the request.
                self.callers.insert(0, Caller { job: job.id, deadline, answer: None, call });
            }
            // The call waits for room, and its caller leaves.
            Err(_) => assert_eq!(block_on(poll_once(call)), None),
        }
    }

    fn withdraw_unawaited(&mut self) {
        for job in (1..=self.jobs).filter(|job| self.callers.iter().all(|caller| caller.job != *job)) {
            self.naive.queues.iter_mut().for_each(|queue| queue.withdraw(job));
        }
    }

    fn audit(&mut self) {
        let (now, queues) = (self.clock.elapsed().as_secs(), &self.naive.queues);
        self.callers.retain_mut(|Caller { job, deadline, answer, call }| {
            let expected = (answer.map(Ending::Answered))
                .or(queues.iter().all(|queue| !queue.has(*job)).then_some(Ending::Unanswered))
                .or((*deadline <= now).then_some(Ending::TimedOut));
            // A call may also just yield, once.
            let ending = block_on(poll_once(&mut *call)).or_else(|| block_on(poll_once(call)));
            assert_eq!(ending, expected, "the call of job {job}");
            ending.is_none()
        });
        self.withdraw_unawaited();
        for (queue, naive) in self.queues.iter().zip(&self.naive.queues) {
            assert_eq!(queue.stats(), naive.stats(), "the books of {}", queue.name());
        }
    }
}
