//! Queues together: publishing to several, dead letters between them, and time.

use std::collections::{HashMap, VecDeque};

use leveret::{DeathReason, Headers, Obstacle, Overflow, Resource};

use super::queue::Queue;
use super::{Letter, Options, Seen, Topology};

/// A queue's index. A deleted queue keeps its own, since its deliveries may still be settled.
pub type Id = usize;

#[derive(Debug, PartialEq)]
pub enum Refusal {
    Full(String),
    TooHeavy(String),
    Unroutable,
    Closed,
}

#[derive(Default)]
pub struct Broker {
    pub topology: Topology,
    pub queues: Vec<Queue>,
    pub closed: bool,
    /// Something has happened whose result is not promised, such as two queues sending dead letters
    /// to one place at one moment. From here on the model cannot tell what leveret holds.
    pub is_unsure: bool,
    now: u64,
    /// For each queue that has changed at this moment, the queue whose doing that was.
    causes: HashMap<Id, Id>,
}

impl Broker {
    pub fn declare(&mut self, name: &str, options: Options) -> Id {
        self.queues.push(Queue::new(name.into(), options, self.now));
        self.queues.len() - 1
    }

    pub fn close(&mut self) {
        self.closed = true;
        for queue in &mut self.queues {
            queue.closed = true;
            queue.admit_overdue();
        }
    }

    pub fn delete(&mut self, id: Id) -> usize {
        let queue = &mut self.queues[id];
        self.topology.delete(&Resource::Queue(queue.name.clone()));
        queue.deleted = true;
        queue.purge()
    }

    fn route(&self, message: &Seen) -> Vec<Id> {
        let names = match message.exchange.as_str() {
            "" => [message.key.clone()].into(),
            exchange => self.topology.route(exchange, &message.key, &Headers::new()),
        };
        let is_named = |id: &Id| !self.queues[*id].deleted && names.contains(&self.queues[*id].name);
        (0..self.queues.len()).filter(is_named).collect()
    }

    fn refusals(&self, route: &[Id], message: &Seen) -> Vec<Refusal> {
        let refusal = |queue: &Queue| match queue.options.overflow {
            _ if !queue.bears(message.job.weight) => Some(Refusal::TooHeavy(queue.name.clone())),
            Overflow::Block if !queue.would_take(message) => Some(Refusal::Full(queue.name.clone())),
            _ => None,
        };
        route.iter().filter_map(|id| refusal(&self.queues[*id])).collect()
    }

    fn takers(&self, route: &[Id], message: &Seen) -> usize {
        route.iter().filter(|id| self.queues[**id].would_take(message)).count()
    }

    /// Returns how many queues took it and how many dropped it, or every reason that may be given.
    pub fn publish(&mut self, message: &Seen, mandatory: bool) -> Result<(usize, usize), Vec<Refusal>> {
        let route = self.route(message);
        let mut refusals = self.refusals(&route, message);
        refusals.extend(self.closed.then_some(Refusal::Closed));
        refusals.extend((mandatory && route.is_empty()).then_some(Refusal::Unroutable));
        if !refusals.is_empty() {
            return Err(refusals);
        }
        let queued = self.takers(&route, message);
        route.iter().for_each(|id| self.queues[*id].accept(message.clone()));
        self.carry_letters();
        Ok((queued, route.len() - queued))
    }

    /// Tries the dead letters that wait for room, then lets one second pass.
    pub fn tick(&mut self) {
        // Nothing promises just when or how often they are tried. The first matters to a target with a
        // time to live, and the second if one move makes room for another.
        self.retry_parked(|target| target.options.ttl.is_some());
        self.retry_parked(|_| true);

        self.now += 1;
        self.causes.clear();
        for id in 0..self.queues.len() {
            self.queues[id].now = self.now;
            if self.queues[id].tidy() {
                self.note_cause(id, id);
            }
        }
        self.carry_all();
    }

    fn retry_parked(&mut self, is_touchy: fn(&Queue) -> bool) {
        let accepted = |this: &Self| -> u64 {
            this.queues.iter().filter(|queue| is_touchy(queue)).map(|queue| queue.stats().accepted).sum()
        };
        let before = accepted(self);
        self.queues.iter_mut().for_each(Queue::retry_parked);
        self.carry_letters();
        self.is_unsure |= accepted(self) != before;
    }

    /// Moves the dead letters that the latest call has made, and those that they make in turn.
    pub fn carry_letters(&mut self) {
        self.causes.clear();
        self.carry_all();
    }

    fn carry_all(&mut self) {
        let mut pending = VecDeque::new();
        (0..self.queues.len()).for_each(|id| self.collect(id, id, &mut pending));
        while let Some((source, cause, letter)) = pending.pop_front() {
            let message = self.readdress(source, &letter);
            let mut route = self.route(&message);
            let outcome = self.deliver(&message, &mut route);
            route.iter().for_each(|&target| self.note_cause(target, cause));
            self.is_unsure |= route.iter().filter(|id| !self.queues[**id].letters.is_empty()).count() > 1;
            self.queues[source].conclude(&letter, outcome);
            route.iter().chain([&source]).for_each(|&id| self.collect(id, cause, &mut pending));
        }
    }

    fn collect(&mut self, id: Id, cause: Id, pending: &mut VecDeque<(Id, Id, Letter)>) {
        for letter in std::mem::take(&mut self.queues[id].letters) {
            self.note_cause(id, cause);
            pending.push_back((id, cause, letter));
        }
    }

    fn note_cause(&mut self, id: Id, cause: Id) {
        self.is_unsure |= *self.causes.entry(id).or_insert(cause) != cause;
    }

    fn readdress(&self, source: Id, letter: &Letter) -> Seen {
        let (queue, old) = (&self.queues[source], letter.message.clone());
        let (exchange, key) = queue.options.dead_letter.unwrap();
        let (same, mut deaths): (Vec<_>, Vec<_>) = old
            .deaths
            .into_iter()
            .partition(|(name, reason, _)| (name, *reason) == (&queue.name, letter.reason));
        deaths.insert(0, (queue.name.clone(), letter.reason, same.first().map_or(0, |death| death.2) + 1));
        let key = key.map_or(old.key, String::from);
        Seen { exchange: exchange.into(), key, ttl: None, delay: None, deaths, ..old }
    }

    /// Leaves in `route` the queues that had a say.
    fn deliver(&mut self, message: &Seen, route: &mut Vec<Id>) -> Result<(), Obstacle> {
        if route.is_empty() {
            return Err(Obstacle::NoRoute);
        }
        let left_by_itself: Vec<_> = (message.deaths.iter())
            .take_while(|(_, reason, _)| matches!(reason, DeathReason::Expired | DeathReason::Evicted))
            .map(|(name, ..)| name)
            .collect();
        route.retain(|id| !left_by_itself.contains(&&self.queues[*id].name));
        // A cycle of full queues is kept moving, but nothing promises which letter goes first.
        let is_in_cycle =
            |queue: &Queue| queue.has_stuck() && message.deaths.iter().any(|it| it.0 == queue.name);
        let queues = || route.iter().map(|id| &self.queues[*id]);
        self.is_unsure |= queues().any(is_in_cycle) && !queues().all(|queue| queue.would_take(message));
        let refusals = self.refusals(route, message);
        if route.is_empty() {
            Err(Obstacle::Cycle)
        } else if refusals.iter().any(|refusal| matches!(refusal, Refusal::TooHeavy(_))) {
            Err(Obstacle::TargetRefused)
        } else if !refusals.is_empty() || self.takers(route, message) == 0 {
            Err(Obstacle::TargetFull)
        } else {
            route.iter().for_each(|id| self.queues[*id].accept(message.clone()));
            Ok(())
        }
    }
}
