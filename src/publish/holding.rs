//! A [`Holder`] as a destination of messages of one type. It refuses nothing, and counts in no receipt.

use std::sync::Arc;

use parking_lot::MutexGuard;
use smallvec::SmallVec;

use super::admit::Admission;
use super::holder::{Held, HeldMessage, Holder, RememberedBinding, State};
use super::offer::{Action, ForeignCopy, Offer, Origin, Refusal};
use super::outgoing::Outgoing;
use super::reserved::Reserved;
use super::route::{Destination, Foreign};
use crate::error::Error;
use crate::message::{Envelope, Message};
use crate::queue::{AnyQueue, QueueSpec, Record, Stamp, Verdict};
use crate::routing::{Binding, Target};
use crate::sync::{Deferred, catch_panic};
use crate::timer::{Time, Timer};
use crate::topology::{Found, Hub, Topology};

/// Adds a destination for each holder that the `foreign` targets lead to, and returns the other targets.
pub(super) fn resolve<T: Send + 'static>(
    hub: &Hub,
    topology: &Topology,
    found: &Found,
    mut foreign: Vec<Target>,
    destinations: &mut SmallVec<[Destination<T>; 1]>,
) -> Vec<Target> {
    let mut matches = Vec::new();
    foreign.retain(|target| {
        let remembered = topology.foreign_at(*target).object::<RememberedBinding>();
        matches.extend(remembered);
        remembered.is_none()
    });
    matches.sort_by_key(|remembered| remembered.holder.serial);
    for group in matches.chunk_by(|a, b| a.holder.serial == b.holder.serial) {
        let holder = Arc::clone(&group[0].holder);
        let mut queues = found.targets.iter().filter_map(|target| topology.queue_behind(*target));
        let role = match queues.find(|node| node.spec.name == holder.queue).and_then(|node| node.erased()) {
            Some(queue) => Role::Gate(Arc::clone(queue)),
            None => Role::Hold(group.iter().map(|remembered| remembered.position).collect()),
        };
        let (clone, timer) = (hub.cloner(), Arc::clone(hub.services.clocks.timer()));
        destinations.push(Destination::Foreign(Arc::new(Holding { holder, role, clone, timer })));
    }
    foreign
}

#[derive(Clone)]
enum Role {
    /// The bindings at these positions match.
    Hold(Arc<[usize]>),
    /// The message reaches the queue by itself, and must not overtake what was held.
    Gate(Arc<dyn AnyQueue>),
}

struct Holding<T> {
    holder: Arc<Holder>,
    role: Role,
    clone: Option<fn(&T) -> T>,
    timer: Arc<Timer>,
}

impl<T: Send + 'static> Foreign<T> for Holding<T> {
    fn serial(&self) -> u64 {
        self.holder.serial + u64::from(matches!(self.role, Role::Gate(_)))
    }

    fn queue(&self) -> Option<&QueueSpec> {
        None
    }

    fn is_a_match(&self) -> bool {
        false
    }

    fn copy(&self, body: &T, envelope: &Envelope) -> Result<Option<Box<dyn ForeignCopy>>, Box<Error>> {
        if envelope.request::<T>().is_some() {
            return Ok(None);
        }
        let is_wanted = matches!(self.role, Role::Hold(_)) && !self.holder.state.lock().is_full();
        let body = self.clone.filter(|_| is_wanted).and_then(|clone| catch_panic(|| clone(body)).ok());
        let message = body.map(|body| {
            let message = Message { body, envelope: envelope.clone() }.acked_upstream();
            Box::new(Published { message, at: self.timer.now() }) as _
        });
        Ok(Some(Box::new(HeldCopy { holder: Arc::clone(&self.holder), role: self.role.clone(), message })))
    }
}

struct HeldCopy {
    holder: Arc<Holder>,
    role: Role,
    message: Option<Box<dyn HeldMessage>>,
}

impl ForeignCopy for HeldCopy {
    fn stamp(&self, _: &Envelope, _: &mut Option<Time>) -> Result<(Stamp, Option<Record>), Box<Error>> {
        Ok((Stamp::PLAIN, None))
    }

    fn lock(&mut self, _: Option<Time>) -> Box<dyn Offer + '_> {
        let Self { holder, role, message } = self;
        Box::new(HolderOffer {
            state: holder.state.lock(),
            holder,
            role,
            message,
            deferred: Deferred::default(),
        })
    }
}

struct HolderOffer<'a> {
    holder: &'a Arc<Holder>,
    state: MutexGuard<'a, State>,
    role: &'a Role,
    message: &'a mut Option<Box<dyn HeldMessage>>,
    deferred: Deferred,
}

impl Offer for HolderOffer<'_> {
    fn receivers(&self) -> usize {
        0
    }

    fn check(&mut self, _: &Stamp, _: &Envelope, origin: &mut Origin<'_>) -> Result<Verdict, Refusal> {
        match (self.role, origin) {
            (Role::Gate(queue), Origin::Publisher(_)) if self.state.is_gated() => {
                Err(Refusal::Committing(Arc::clone(queue)))
            }
            _ => Ok(Verdict::Take),
        }
    }

    fn apply(&mut self, action: Action, _: Verdict, _: &Stamp, _: &Envelope) {
        let (Role::Hold(matched), Action::Push | Action::PushReserved) = (self.role, action) else { return };
        let holder = Arc::clone(self.holder);
        let Some(message) = self.message.take_if(|_| !self.state.is_full()) else {
            return self.deferred.push(move |_| holder.report_overflow());
        };
        if self.state.push(Held { matched: Arc::clone(matched), message }) {
            self.deferred.push(move |_| holder.release());
        }
    }

    fn unlock(self: Box<Self>) -> Deferred {
        self.deferred
    }
}

struct Published<T> {
    message: Message<T>,
    at: Time,
}

impl<T: Send + 'static> HeldMessage for Published<T> {
    fn release(self: Box<Self>, hub: &Arc<Hub>, queue: &str, bindings: &[&(Arc<str>, Binding)]) -> bool {
        let route = hub.read(|topology| {
            let target =
                |(exchange, binding): &&(Arc<str>, Binding)| topology.target_of(exchange, queue, binding);
            let mut found =
                Found { targets: bindings.iter().filter_map(target).collect(), ..Found::default() };
            found.targets.sort_unstable();
            found.targets.dedup();
            super::resolve::resolve::<T>(hub, topology, &found)
        });
        let Some(route) = route.ok().filter(|route| !route.destinations.is_empty()) else { return false };
        let (Message { body, envelope }, mut deferred) = (self.message, Deferred::default());
        let admission = Admission {
            hub,
            route: &route,
            envelope: &envelope,
            origin: Origin::Holder { published: self.at },
            skips_tap: false,
            is_mandatory: false,
            is_only_try: false,
            clone: None,
            reserved: &mut Reserved::default(),
        };
        let mut message = Outgoing::new(body);
        let outcome = admission.admit(&mut message, &mut deferred);
        deferred.run();
        message.clear();
        outcome.is_ok()
    }
}
