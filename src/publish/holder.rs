//! The messages that a stored queue's remembered bindings have matched, until the bindings are made again.
//!
//! Putting those messages in the queue runs the user's mapping and codec, so it follows the binding and
//! holds no lock. Meanwhile a *gate* makes publishers to the queue wait, or they would overtake their own
//! earlier messages.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::thread::{self, ThreadId};

use parking_lot::Mutex;

use crate::routing::{Binding, Target};
use crate::sync::{catch_panic, contain, drop_each};
use crate::topology::{Editor, ForeignObject, Hub};

/// The most messages that are held for one queue.
const MAX_HELD: usize = 10_000;

pub(crate) struct Holder {
    pub(super) queue: Arc<str>,
    /// The holder has this serial as a destination, and the next as a gate.
    pub(super) serial: u64,
    hub: Weak<Hub>,
    /// Each binding with the name of its exchange.
    bindings: Vec<(Arc<str>, Binding)>,
    /// Shared by all of a broker's holders.
    in_vain: Arc<AtomicU64>,
    pub(super) state: Mutex<State>,
}

/// The object behind a remembered binding's target.
pub(super) struct RememberedBinding {
    pub holder: Arc<Holder>,
    pub position: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Waiting,
    Renewed,
    Forgotten,
}

#[derive(Default)]
pub(super) struct State {
    /// By the position of the binding.
    statuses: Vec<Status>,
    /// `None` for a binding that has left the topology.
    targets: Vec<Option<Target>>,
    messages: VecDeque<Held>,
    /// The thread that is putting messages in the queue, or is about to.
    gate: Option<ThreadId>,
    is_releasing: bool,
    has_overflowed: bool,
}

pub(super) struct Held {
    /// The positions of the bindings that matched.
    pub matched: Arc<[usize]>,
    pub message: Box<dyn HeldMessage>,
}

/// A message of any type.
pub(super) trait HeldMessage: Send {
    /// Admits the message as if these bindings of `queue` had routed it. Returns whether that worked.
    fn release(self: Box<Self>, hub: &Arc<Hub>, queue: &str, bindings: &[&(Arc<str>, Binding)]) -> bool;
}

impl State {
    pub fn is_full(&self) -> bool {
        self.messages.len() >= MAX_HELD
    }

    pub fn is_gated(&self) -> bool {
        self.gate.is_some_and(|thread| thread != thread::current().id())
    }

    /// Whether it is too early to tell what becomes of a message.
    fn is_undecided(&self, matched: &[usize]) -> bool {
        let has = |status| matched.iter().any(|position| self.statuses[*position] == status);
        has(Status::Waiting) && !has(Status::Renewed)
    }

    /// Returns whether the caller must call [`Holder::release`], as the message's route was out of date.
    pub fn push(&mut self, held: Held) -> bool {
        let is_late = !self.is_undecided(&held.matched);
        self.messages.push_back(held);
        is_late
    }
}

impl Holder {
    /// Starts to hold what `bindings` match for `queue`.
    pub fn start(
        editor: &mut Editor<'_>,
        hub: &Arc<Hub>,
        queue: &str,
        bindings: Vec<(Arc<str>, Binding)>,
        in_vain: &Arc<AtomicU64>,
    ) -> Arc<Self> {
        let (serial, _of_gate) = (editor.take_serial(), editor.take_serial());
        let state = Mutex::new(State { statuses: vec![Status::Waiting; bindings.len()], ..State::default() });
        let (queue, hub, in_vain) = (queue.into(), Arc::downgrade(hub), Arc::clone(in_vain));
        let holder = Arc::new(Self { queue, serial, hub, bindings, in_vain, state });
        for (position, (exchange, binding)) in holder.bindings.iter().enumerate() {
            let object =
                ForeignObject::new::<()>(RememberedBinding { holder: Arc::clone(&holder), position });
            let target = editor.remember(exchange, binding, object);
            holder.state.lock().targets.push(Some(target));
        }
        holder
    }

    pub fn len(&self) -> usize {
        self.state.lock().messages.len()
    }

    /// Notes that the binding at `position` has been made again. Returns whether the calling thread must
    /// call [`Self::release`], once the topology is unlocked.
    pub fn renew(&self, position: usize) -> bool {
        let mut state = self.state.lock();
        state.statuses[position] = Status::Renewed;
        let is_first = state.gate.is_none();
        state.gate.get_or_insert_with(|| thread::current().id());
        is_first
    }

    /// Forgets the bindings that have not been made again. The caller holds no lock.
    pub fn give_up(&self) {
        let mut state = self.state.lock();
        let waiting = state.statuses.iter_mut().filter(|status| **status == Status::Waiting);
        waiting.for_each(|status| *status = Status::Forgotten);
        drop(state);
        self.release();
    }

    /// Puts in the queue what the renewed bindings hold, and drops what only forgotten bindings hold. Then
    /// those bindings leave the topology. The caller holds no lock.
    pub fn release(&self) {
        let (hub, mut state) = (self.hub.upgrade(), self.state.lock());
        if mem::replace(&mut state.is_releasing, true) {
            return;
        }
        state.gate = Some(thread::current().id());
        let mut lost = 0;
        loop {
            let all = mem::take(&mut state.messages).into_iter();
            let (undecided, decided): (VecDeque<_>, _) =
                all.partition(|held| state.is_undecided(&held.matched));
            state.messages = undecided;
            if decided.is_empty() {
                break;
            }
            drop(state);
            lost += decided
                .into_iter()
                .map(|held| self.release_one(hub.as_ref(), held))
                .filter(|went| !went)
                .count();
            state = self.state.lock();
        }
        (state.gate, state.is_releasing) = (None, false);
        let State { statuses, targets, .. } = &mut *state;
        let take = |(position, target): (usize, &mut Option<Target>)| {
            Some((position, target.take_if(|_| statuses[position] != Status::Waiting)?))
        };
        let ended = Vec::from_iter(targets.iter_mut().enumerate().filter_map(take));
        drop(state);
        self.report(
            lost,
            "a binding of the last run was not made again, or its queue refused them; \
            bind the queue as it is declared, or `delete_queue` a queue that is no longer wanted",
        );
        if let Some(hub) = hub.filter(|_| !ended.is_empty()) {
            hub.change(|editor| {
                for (position, target) in ended {
                    editor.forget_remembered(&self.bindings[position].0, target);
                }
            });
        }
    }

    fn release_one(&self, hub: Option<&Arc<Hub>>, Held { matched, message }: Held) -> bool {
        let Some(hub) = hub else { return (drop_each([message]), false).1 };
        let bindings = Vec::from_iter(matched.iter().map(|position| &self.bindings[*position]));
        catch_panic(|| message.release(hub, &self.queue, &bindings)).unwrap_or(false)
    }

    /// Counts a message that could not be held. Only the first is warned of.
    pub(super) fn report_overflow(&self) {
        if mem::replace(&mut self.state.lock().has_overflowed, true) {
            self.in_vain.fetch_add(1, Relaxed);
        } else {
            self.report(
                1,
                "it has not been declared and bound again, and no more can be held for it; \
                declare it before publishing, or `delete_queue` it if it is no longer wanted",
            );
        }
    }

    fn report(&self, messages: usize, why: &str) {
        if messages > 0 {
            self.in_vain.fetch_add(messages as u64, Relaxed);
            let queue = &*self.queue;
            contain(
                || tracing::warn!(target: "leveret", queue, messages, "a stored queue has missed messages: {why}"),
            );
        }
    }
}
