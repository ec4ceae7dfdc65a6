//! Queues together: publishing to several, dead letters between them, and time.

use std::collections::{HashMap, VecDeque};

use leveret::{Binding, DeathReason, Headers, Obstacle, Overflow, Receipt, Resource};

use super::queue::Queue;
use super::{Job, Letter, Options, Seen, Topology};

/// A queue's index. A deleted queue keeps its own, since its deliveries may still be settled.
pub type Id = usize;

#[derive(Debug, PartialEq)]
pub enum Refusal {
    Full(String),
    TooHeavy(String),
    Unroutable,
    Closed,
}

/// A mapping, named by a group. It leaves out that group's jobs, and moves the other jobs into that group.
pub fn map(group: u8, job: &Job) -> Option<Job> {
    (job.group != group).then_some(Job { group, ..*job })
}

/// An exchange, a queue and a condition.
type Link = (String, Resource, Binding);

#[derive(Default)]
pub struct Broker {
    pub topology: Topology,
    /// The bindings that have had a mapping since they were last made, in the order of binding.
    mappings: Vec<(Link, u8)>,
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
            queue.end();
        }
    }

    pub fn delete(&mut self, id: Id) -> usize {
        let queue = &mut self.queues[id];
        self.topology.delete(&Resource::Queue(queue.name.clone()));
        queue.deleted = true;
        let count = queue.purge();
        queue.end();
        count
    }

    pub fn bind(&mut self, link: Link, mapping: Option<u8>) {
        self.topology.bind(&link.0, &link.1, &link.2);
        self.mappings.retain(|(other, _)| *other != link);
        self.mappings.extend(mapping.map(|group| (link, group)));
    }

    /// The live bindings: first the plain ones, and then those with a mapping, in the order of binding.
    pub fn links(&self) -> Vec<(Link, Option<u8>)> {
        let bindings = &self.topology.bindings;
        let plain = bindings.iter().filter(|link| self.mappings.iter().all(|(other, _)| other != *link));
        let mapped = self.mappings.iter().filter(|(link, _)| bindings.contains(link));
        let mapped = mapped.map(|(link, group)| (link.clone(), Some(*group)));
        plain.map(|link| (link.clone(), None)).chain(mapped).collect()
    }

    /// What a queue that the message is routed to gets. `None` if its mappings leave the queue out.
    fn copy_for(&self, id: Id, message: &Seen) -> Option<Seen> {
        let leads_there = |((exchange, queue, binding), _): &(Link, _)| {
            (exchange.as_str(), queue.name()) == (&message.exchange, &self.queues[id].name)
                && self.topology.matches(exchange, binding, &message.key)
        };
        let mut mappings = self.links().into_iter().filter(leads_there).map(|(_, mapping)| mapping);
        let job = match message.exchange.as_str() {
            "" => message.job,
            _ => {
                mappings.find_map(|mapping| mapping.map_or(Some(message.job), |it| map(it, &message.job)))?
            }
        };
        Some(Seen { job, ..message.clone() })
    }

    fn hand_out_copies(&mut self, route: &[Id], message: &Seen) {
        for &id in route {
            let copy = self.copy_for(id, message).unwrap();
            self.queues[id].accept(copy);
        }
    }

    fn route(&self, message: &Seen) -> Vec<Id> {
        let names = match message.exchange.as_str() {
            "" => [message.key.clone()].into(),
            exchange => self.topology.route(exchange, &message.key, &Headers::new()),
        };
        let is_named = |id: &Id| !self.queues[*id].deleted && names.contains(&self.queues[*id].name);
        (0..self.queues.len()).filter(is_named).collect()
    }

    fn refusals(&self, route: &[Id], duplicates: &[Id], message: &Seen) -> Vec<Refusal> {
        let refusal = |queue: &Queue| match queue.options.overflow {
            _ if !queue.bears(message.job.weight) => Some(Refusal::TooHeavy(queue.name.clone())),
            Overflow::Block if !queue.would_take(message) => Some(Refusal::Full(queue.name.clone())),
            _ => None,
        };
        let too_heavy = duplicates.iter().filter(|id| !self.queues[**id].bears(message.job.weight));
        route.iter().chain(too_heavy).filter_map(|id| refusal(&self.queues[*id])).collect()
    }

    fn takers(&self, route: &[Id], message: &Seen) -> usize {
        route.iter().filter(|id| self.queues[**id].would_take(message)).count()
    }

    /// The error has every reason that may be given.
    pub fn publish(&mut self, message: &Seen, mandatory: bool) -> Result<Receipt, Vec<Refusal>> {
        let (mut route, mut receipt) = (self.route(message), Receipt::default());
        receipt.filtered = route.extract_if(.., |id| self.copy_for(*id, message).is_none()).count();
        let is_unroutable = mandatory && route.is_empty();
        let duplicates: Vec<_> = route.extract_if(.., |id| self.queues[*id].is_duplicate(message)).collect();
        let mut refusals = self.refusals(&route, &duplicates, message);
        refusals.extend(self.closed.then_some(Refusal::Closed));
        refusals.extend(is_unroutable.then_some(Refusal::Unroutable));
        if !refusals.is_empty() {
            return Err(refusals);
        }
        (receipt.queued, receipt.duplicates) = (self.takers(&route, message), duplicates.len());
        receipt.dropped = route.len() - receipt.queued;
        duplicates.iter().for_each(|id| self.queues[*id].count_duplicate());
        self.hand_out_copies(&route, message);
        self.carry_letters();
        Ok(receipt)
    }

    pub fn redrive(&mut self, source: Id) -> usize {
        let live = (0..self.queues.len()).filter(|id| *id != source && !self.queues[*id].deleted);
        let by_name: HashMap<_, _> = live.map(|id| (self.queues[id].name.clone(), id)).collect();
        let origin_of = |message: &Seen| by_name.get(&message.deaths.first()?.0).copied();
        let mut count = 0;
        for (place, mut message) in self.queues[source].start_redrive(|message| origin_of(message).is_some())
        {
            let origin = &mut self.queues[origin_of(&message).unwrap()];
            self.is_unsure |= origin.has_stuck() && !origin.would_take(&message);
            let goes = origin.bears(message.job.weight) && origin.would_take(&message);
            if goes {
                if let Some(address) = message.earlier_address.0.take() {
                    (message.exchange, message.key) = address;
                }
                origin.accept(message);
                count += 1;
            }
            // A letter that stays may have lost its turn to a later message with its key.
            self.is_unsure |= !goes && self.queues[source].options.ordered;
            self.queues[source].end_redrive(place, goes);
            self.carry_letters();
        }
        self.queues[source].finish_redrive();
        count
    }

    /// Tries the dead letters that wait for room, then lets one second pass.
    pub fn tick(&mut self) {
        // Nothing promises just when or how often they are tried. The first matters to a target with a
        // time to live or a window for ids, and the second if one move makes room for another.
        self.retry_parked(|target| target.options.ttl.or(target.options.deduplicate).is_some());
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
        let earlier_address = super::queue::EarlierAddress(Some((old.exchange.clone(), old.key.clone())));
        let key = key.map_or(old.key, String::from);
        Seen { exchange: exchange.into(), key, ttl: None, delay: None, deaths, earlier_address, ..old }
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
        let is_cycle = route.is_empty();
        route.retain(|id| self.copy_for(*id, message).is_some());
        // A cycle of full queues is kept moving, but nothing promises which letter goes first.
        let is_in_cycle =
            |queue: &Queue| queue.has_stuck() && message.deaths.iter().any(|it| it.0 == queue.name);
        let queues = || route.iter().map(|id| &self.queues[*id]);
        self.is_unsure |= queues().any(is_in_cycle) && !queues().all(|queue| queue.would_take(message));
        let refusals = self.refusals(route, &[], message);
        if is_cycle {
            Err(Obstacle::Cycle)
        } else if route.is_empty() {
            Err(Obstacle::NoRoute)
        } else if refusals.iter().any(|refusal| matches!(refusal, Refusal::TooHeavy(_))) {
            Err(Obstacle::TargetRefused)
        } else if !refusals.is_empty() || self.takers(route, message) == 0 {
            Err(Obstacle::TargetFull)
        } else {
            self.hand_out_copies(route, message);
            Ok(())
        }
    }
}
