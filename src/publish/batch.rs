//! Publishing many messages, a stretch at a time. Runs of plain messages, and runs to one queue,
//! take a shortcut together. Any other message is admitted by itself.

use std::sync::Arc;
use std::{iter, mem, vec};

use super::outgoing::{Outgoing, PublishOptions};
use super::plain::{push_to_one, with_inboxes};
use super::publisher::{Address, Publisher};
use super::reserved::Reserved;
use super::route::{Destination, Route};
use super::router::Routes;
use super::single::push_run_to_single;
use crate::error::{BatchError, Error};
use crate::message::{Envelope, HeaderList, same_bytes};
use crate::stats::{BatchReceipt, Receipt};
use crate::sync::{Deferred, drop_each, yield_sometimes};
use crate::timer::Caller;
use crate::topology::Hub;

/// The most messages that are read ahead, and published between two chances to yield.
const STRETCH: usize = 256;

/// The clones made in one go should stay in the processor's cache.
const MAX_CLONED_BYTES: usize = 256 * 1024;

/// Why a batch stopped, and the messages that had left their stretch and are not published.
type Stopped<T> = (Error, Vec<(String, T)>);

/// `clone` does what the address's own function does, in a form that can be inlined.
pub(crate) async fn publish_batch<K: AsRef<str>, T: Send + 'static>(
    hub: &Arc<Hub>,
    address: Address<'_, T>,
    mut items: impl Iterator<Item = (K, T)>,
    clone: impl Fn(&T) -> T,
    caller: Caller,
) -> Result<BatchReceipt, BatchError<T>> {
    let (receipt, reserved, awaited) = Default::default();
    let mut batch = Batch { hub, address, caller, receipt, reserved, awaited };
    loop {
        let mut stretch = Stretch::read(&mut items);
        let (count, mut outcome) = (stretch.bodies.len(), Ok(()));
        while outcome.is_ok() {
            if hub.hooks.is_none() {
                stretch.push_runs(&mut batch, &clone);
            }
            let Some((key, mut message)) = stretch.next() else { break };
            outcome = batch.publish(key, &mut message).await;
        }
        // An iterator that promises no more may block, and what it has given must not wait on that.
        if outcome.is_ok() && (count < STRETCH || items.size_hint().0 == 0) {
            outcome = batch.commit().await;
        }
        if let Err((error, mut rest)) = outcome {
            rest.extend(iter::from_fn(|| {
                stretch.next().map(|(key, mut message)| (key.to_owned(), message.take_back()))
            }));
            if count == STRETCH {
                rest.extend(items.map(|(key, body)| (key.as_ref().to_owned(), body)));
            }
            return Err(BatchError::new(error, batch.receipt.published, rest));
        }
        if caller == Caller::Task && batch.reserved.is_empty() {
            yield_sometimes(count as u32).await;
        }
        if count < STRETCH {
            return Ok(batch.receipt);
        }
    }
}

struct Batch<'a, T: Send + 'static> {
    hub: &'a Arc<Hub>,
    address: Address<'a, T>,
    caller: Caller,
    /// Of what has been published.
    receipt: BatchReceipt,
    reserved: Reserved<T>,
    /// What `reserved` will add to the receipt.
    awaited: BatchReceipt,
}

impl<T: Send + 'static> Batch<'_, T> {
    /// Publishes one message, or adds it to those that will share a sync.
    async fn publish(&mut self, key: &str, message: &mut Outgoing<T>) -> Result<(), Stopped<T>> {
        let publisher = Publisher { hub: self.hub, address: self.address, key };
        let mut options = PublishOptions::default();
        let hooked = publisher.run_hooks(&mut options);
        loop {
            let admitted = match hooked.clone() {
                Ok(()) => publisher.admit(message, &mut options, &mut self.reserved, self.caller).await,
                Err(error) => Err(error),
            };
            let outcome = match admitted {
                Ok(receipt) => {
                    *if self.reserved.is_empty() { &mut self.receipt } else { &mut self.awaited } +=
                        BatchReceipt::of(1, receipt);
                    return if self.reserved.is_full() { self.commit().await } else { Ok(()) };
                }
                Err(error) if self.reserved.is_empty() => Err((*error, Vec::new())),
                Err(_) => self.commit().await,
            };
            if let Err((error, mut rest)) = outcome {
                rest.push((key.to_owned(), message.take_back()));
                return Err((error, rest));
            }
        }
    }

    async fn commit(&mut self) -> Result<(), Stopped<T>> {
        if !self.reserved.is_empty() {
            mem::take(&mut self.reserved).commit(&self.hub.services, self.caller).await.map_err(
                |(error, messages)| {
                    (
                        error,
                        messages
                            .into_iter()
                            .map(|message| (message.routing_key().into(), message.body))
                            .collect(),
                    )
                },
            )?;
            self.receipt += mem::take(&mut self.awaited);
        }
        Ok(())
    }
}

/// Holds back the wake-ups of a stretch, so that each consumer wakes to all of its messages.
struct WakeOnDrop(Deferred);

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        self.0.run();
    }
}

/// What has been read and not yet published.
struct Stretch<K, T> {
    bodies: vec::IntoIter<T>,
    /// The key of each run of like keys, and how many of the run's bodies are left.
    runs: Vec<(K, usize)>,
    /// The first run that may have a body left.
    current: usize,
    clones: Clones<T>,
}

/// Clones of the next few bodies: a row for each queue but the first, and in each row a column for each
/// body. They are kept until their bodies are published, so that no clone is made twice.
struct Clones<T> {
    slots: Vec<Option<T>>,
    columns: usize,
    /// The column of the next body.
    next: usize,
}

/// A panic in dropping an unused clone must not cost the publisher the originals.
impl<T> Drop for Clones<T> {
    fn drop(&mut self) {
        drop_each(self.slots.drain(..).flatten());
    }
}

impl<K: AsRef<str>, T: Send + 'static> Stretch<K, T> {
    fn read(items: &mut impl Iterator<Item = (K, T)>) -> Self {
        let expected = items.size_hint().0.min(STRETCH);
        let (mut bodies, mut runs) = (Vec::with_capacity(expected), Vec::<(K, usize)>::new());
        bodies.extend(items.take(STRETCH).enumerate().map(|(index, (key, body))| {
            if !runs.last().is_some_and(|(last, _)| is_same(last.as_ref(), key.as_ref())) {
                if runs.len() == 2 {
                    runs.reserve(expected);
                }
                runs.push((key, index));
            }
            body
        }));
        // So far each run has only its start.
        runs.iter_mut().rfold(bodies.len(), |end, (_, start)| mem::replace(start, end - *start));
        Self {
            bodies: bodies.into_iter(),
            runs,
            current: 0,
            clones: Clones { slots: Vec::new(), columns: 0, next: 0 },
        }
    }

    fn next(&mut self) -> Option<(&str, Outgoing<T>)> {
        let mut message = Outgoing::new(self.bodies.next()?);
        if self.clones.next < self.clones.columns {
            let column = self.clones.slots.iter_mut().skip(self.clones.next).step_by(self.clones.columns);
            message.copies.get_or_insert_default().clones.extend(column.map(Option::take));
            self.clones.next += 1;
        }
        self.current += usize::from(self.runs[self.current].1 == 0);
        let (key, len) = &mut self.runs[self.current];
        *len -= 1;
        Some((K::as_ref(key), message))
    }

    /// Publishes until a message takes more than a shortcut.
    fn push_runs(&mut self, batch: &mut Batch<'_, T>, clone: &impl Fn(&T) -> T) {
        let Batch { hub, address, receipt, reserved, awaited, .. } = batch;
        let routes = match *address {
            Address::Exchange(router, _) => router.routes(hub).ok(),
            Address::Queue(direct) => Some(Routes::Direct(direct)),
            Address::Named(..) => None,
        };
        let Some(mut routes) = routes else { return };
        let mut wakes = WakeOnDrop(Deferred::default());
        while self.bodies.len() > 0 {
            self.current += usize::from(self.runs[self.current].1 == 0);
            let (key, len) = &mut self.runs[self.current];
            let key = K::as_ref(key);
            let Ok(found) = routes.find(key, HeaderList::none()) else { return };
            // Plain messages must not overtake messages that wait for the disk.
            let is_plain = found.route.is_plain && reserved.is_empty();
            let has_clones = self.clones.next < self.clones.columns;
            let pushed = match &found.route.destinations[..] {
                [Destination::Queue(queue)] if is_plain && *len == 1 && !has_clones => {
                    push_to_one(queue, found.envelope, || self.bodies.next(), |more| wakes.0.append(more))
                        .map(|queues| (1, queues))
                }
                _ if is_plain => {
                    self.clones.push_run(found.route, found.envelope, &mut self.bodies, *len, clone)
                }
                _ if has_clones || *len == 1 => None,
                _ if let Some(queue) = found.route.single_queue().filter(|_| reserved.is_empty()) => {
                    Some((push_run_to_single(queue, found.envelope, &mut self.bodies, *len), 1))
                }
                _ => Some((reserved.push_run(found.route, found.envelope, &mut self.bodies, *len), 1)),
            };
            let Some((count, queues)) = pushed.filter(|(count, _)| *count > 0) else { return };
            let these = BatchReceipt::of(count, Receipt::taken_by(queues));
            found.route.count_forwarded(count);
            routes.count(key, these);
            *if reserved.is_empty() { &mut *receipt } else { &mut *awaited } += these;
            *len -= count;
        }
    }
}

impl<T: Send + 'static> Clones<T> {
    /// Pushes up to `len` of `bodies` to every queue of a plain route. Returns how many, and how many queues got each.
    #[inline]
    fn push_run(
        &mut self,
        route: &Route<T>,
        envelope: &Envelope,
        bodies: &mut vec::IntoIter<T>,
        mut len: usize,
        clone: &impl Fn(&T) -> T,
    ) -> Option<(usize, usize)> {
        let rows = route.destinations.len() - 1;
        if rows > 0 && self.next == self.columns {
            drop_each(self.slots.drain(..).flatten());
            (self.columns, self.next) = (len.min((MAX_CLONED_BYTES / size_of::<(T, u8)>() / rows).max(1)), 0);
            self.slots.reserve(rows * self.columns);
            let originals = &bodies.as_slice()[..self.columns];
            (0..rows).for_each(|_| self.slots.extend(originals.iter().map(|body| Some(clone(body)))));
        }
        if self.next < self.columns {
            // The route may have changed since the clones were made.
            len =
                if self.slots.len() == rows * self.columns { self.columns - self.next } else { return None };
        }
        with_inboxes(route, len, |inboxes, count| {
            let Some((first, others)) = inboxes.split_first_mut() else { return };
            first.push_all(bodies.take(count), envelope);
            for (row, inbox) in others.iter_mut().enumerate() {
                let clones = self.slots[row * self.columns + self.next..][..count].iter_mut();
                inbox.push_all(clones.map(|clone| clone.take().expect("a clone is pushed once")), envelope);
            }
            self.next = self.columns.min(self.next + count);
        })
    }
}

/// A batch with one key mostly repeats one pointer.
#[inline]
fn is_same(a: &str, b: &str) -> bool {
    std::ptr::eq(a, b) || same_bytes(a.as_bytes(), b.as_bytes())
}
