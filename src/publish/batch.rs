//! Publishing many messages a stretch at a time.

use std::mem;
use std::sync::Arc;
use std::vec;

use smallvec::SmallVec;

use super::router::Desk;
use super::{Address, Flight, Publication, Router, Terms};
use crate::error::{BatchError, Error};
use crate::message::same_bytes;
use crate::stats::BatchReceipt;
use crate::sync::yield_sometimes;
use crate::timer::Caller;
use crate::topology::Hub;

/// The most messages that are read ahead, and published between two chances to yield.
const STRETCH: usize = 256;

/// What has been read and not yet published.
struct Stretch<K, T> {
    bodies: vec::IntoIter<T>,
    /// The key of each run of like keys, and how many of its bodies are left.
    keys: Vec<K>,
    lens: Vec<usize>,
    /// How many of the runs are done with.
    done: usize,
}

/// What has been published, and what is admitted and waits for the disk.
struct Progress<'a, T: Send + 'static> {
    hub: &'a Arc<Hub>,
    router: &'a Router<T>,
    caller: Caller,
    receipt: BatchReceipt,
    flight: Flight<T>,
    /// What `flight` will add to the receipt.
    boarded: BatchReceipt,
}

/// Why a batch stopped, and the messages that had left their stretch and are not published.
type Stopped<T> = (Error, Vec<(String, T)>);

pub(crate) async fn publish_batch<K: AsRef<str>, T: Clone + Send + 'static>(
    hub: &Arc<Hub>,
    router: &Router<T>,
    mut items: impl Iterator<Item = (K, T)>,
    caller: Caller,
) -> Result<BatchReceipt, BatchError<T>> {
    let (receipt, boarded) = Default::default();
    let mut progress = Progress { hub, router, caller, receipt, flight: Flight::new(), boarded };
    loop {
        let mut stretch = Stretch::read(&mut items);
        let (count, mut outcome) = (stretch.bodies.len(), Ok(()));
        while outcome.is_ok()
            && let Some((key, body)) = stretch.publish_quickly(progress.desk(), &mut progress.receipt)
        {
            outcome = progress.publish(key, body).await;
        }
        // An iterator that promises no more may block, and what it has given must not wait on that.
        if outcome.is_ok() && !progress.flight.is_empty() && (count < STRETCH || items.size_hint().0 == 0) {
            outcome = progress.fly().await;
        }
        if let Err((error, mut rest)) = outcome {
            stretch.hand_back(&mut rest);
            if count == STRETCH {
                rest.extend(items.map(|(key, body)| (key.as_ref().to_owned(), body)));
            }
            return Err(BatchError::new(error, progress.receipt.published, rest));
        }
        if caller == Caller::Task && progress.flight.is_empty() {
            yield_sometimes(count as u32).await;
        }
        if count < STRETCH {
            return Ok(progress.receipt);
        }
    }
}

impl<'a, T: Clone + Send + 'static> Progress<'a, T> {
    /// The quick way is shut while messages wait for the disk, since it would overtake them.
    fn desk(&self) -> Option<Desk<'a, T>> {
        if self.flight.is_empty() { self.router.desk(self.hub) } else { None }
    }

    /// Publishes one message the long way, or adds it to those that will share a sync.
    async fn publish(&mut self, key: &str, mut body: T) -> Result<(), Stopped<T>> {
        loop {
            // Room may come only from consumers that get the flight's messages, so it goes first.
            let may_wait = self.flight.is_empty();
            let terms = if may_wait { Terms::default() } else { Terms::NO_WAIT };
            let address = Address::Exchange(self.router, T::clone);
            match Publication::admit(self.hub, address, key, body, terms, self.caller, &mut self.flight).await
            {
                Ok(one) if self.flight.is_empty() => self.receipt += BatchReceipt::of(1, one),
                Ok(one) => self.boarded += BatchReceipt::of(1, one),
                Err(refused) => {
                    let error;
                    (error, body) = refused.into_parts();
                    let outcome = if may_wait { Err((error, Vec::new())) } else { self.fly().await };
                    let Err((error, mut rest)) = outcome else { continue };
                    rest.push((key.to_owned(), body));
                    return Err((error, rest));
                }
            }
            return if self.flight.is_full() { self.fly().await } else { Ok(()) };
        }
    }

    async fn fly(&mut self) -> Result<(), Stopped<T>> {
        let flight = mem::replace(&mut self.flight, Flight::new());
        flight.fly(self.hub, self.caller).await.map_err(|(error, messages)| {
            (
                error,
                messages.into_iter().map(|message| (message.routing_key().into(), message.body)).collect(),
            )
        })?;
        self.receipt += mem::take(&mut self.boarded);
        Ok(())
    }
}

impl<K: AsRef<str>, T: Clone + Send + 'static> Stretch<K, T> {
    fn read(items: &mut impl Iterator<Item = (K, T)>) -> Self {
        let expected = items.size_hint().0.min(STRETCH);
        let (mut bodies, mut keys, mut lens) = (Vec::with_capacity(expected), Vec::<K>::new(), Vec::new());
        bodies.extend(items.take(STRETCH).enumerate().map(|(index, (key, body))| {
            if !keys.last().is_some_and(|last| is_same(last.as_ref(), key.as_ref())) {
                if keys.len() == 2 {
                    keys.reserve(expected);
                    lens.reserve(expected);
                }
                keys.push(key);
                lens.push(index);
            }
            body
        }));
        // So far each run has only its start.
        lens.iter_mut().rfold(bodies.len(), |end, start| mem::replace(start, end - *start));
        Self { bodies: bodies.into_iter(), keys, lens, done: 0 }
    }

    /// Publishes until one takes more than the quick way, and returns that one.
    fn publish_quickly(
        &mut self,
        desk: Option<Desk<'_, T>>,
        receipt: &mut BatchReceipt,
    ) -> Option<(&str, T)> {
        self.done += usize::from(self.lens.get(self.done) == Some(&0));
        if let Some(mut desk) = desk {
            while self.bodies.len() > 0 {
                let keys: SmallVec<[_; 64]> =
                    self.keys[self.done..].iter().take(desk.reach()).map(K::as_ref).collect();
                let finished =
                    desk.publish_runs(&keys, &mut self.lens[self.done..], &mut self.bodies, receipt);
                drop(keys);
                match finished {
                    Some(finished) => self.done += finished,
                    None if self.publish_stamped(&mut desk, receipt) => {}
                    None => break,
                }
            }
        }
        let body = self.bodies.next()?;
        self.lens[self.done] -= 1;
        Some((self.keys[self.done].as_ref(), body))
    }

    /// Publishes for as long as messages go to queues that are not plain. Returns whether any did.
    fn publish_stamped(&mut self, desk: &mut Desk<'_, T>, receipt: &mut BatchReceipt) -> bool {
        let before = self.bodies.len();
        while let Some((key, len)) = self.keys.get(self.done).zip(self.lens.get_mut(self.done))
            && let count @ 1.. = desk.publish_stamped(key.as_ref(), *len, &mut self.bodies, receipt)
        {
            *len -= count;
            self.done += usize::from(*len == 0);
        }
        self.bodies.len() < before
    }

    fn hand_back(self, rest: &mut Vec<(String, T)>) {
        let runs = self.keys.iter().zip(self.lens);
        let keys = runs.flat_map(|(key, len)| std::iter::repeat_n(key.as_ref().to_owned(), len));
        rest.extend(keys.zip(self.bodies));
    }
}

/// A batch with one key mostly repeats one pointer.
#[inline]
fn is_same(a: &str, b: &str) -> bool {
    std::ptr::eq(a, b) || same_bytes(a.as_bytes(), b.as_bytes())
}
