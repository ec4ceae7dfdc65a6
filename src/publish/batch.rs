//! Publishing many messages with one claim of the route cache, and one lock per run of like keys.

use std::collections::VecDeque;
use std::sync::Arc;

use super::router::Desk;
use super::{Address, Publication, Router, Terms};
use crate::error::BatchError;
use crate::message::same_bytes;
use crate::stats::BatchReceipt;
use crate::sync::yield_sometimes;
use crate::timer::Caller;
use crate::topology::Hub;

/// The most messages that are read ahead, and published between two chances to yield.
const STRETCH: usize = 256;

/// What has been read and not yet published.
struct Stretch<K, T> {
    bodies: VecDeque<T>,
    /// Each key, with how many bodies in a row have it.
    runs: VecDeque<(K, usize)>,
}

pub(crate) async fn publish_batch<K: AsRef<str>, T: Clone + Send + 'static>(
    hub: &Arc<Hub>,
    router: &Router<T>,
    mut items: impl Iterator<Item = (K, T)>,
    caller: Caller,
) -> Result<BatchReceipt, BatchError<T>> {
    let mut receipt = BatchReceipt::default();
    loop {
        let mut stretch = Stretch::read(&mut items);
        let count = stretch.bodies.len();
        while let Some((key, body)) = stretch.publish_quickly(router.desk(hub), &mut receipt) {
            let address = Address::Exchange(router, T::clone);
            match Publication::run(hub, address, key, body, Terms::default(), caller).await {
                Ok(one) => receipt += BatchReceipt::of(1, one),
                Err(refused) => {
                    let (error, body) = refused.into_parts();
                    let mut rest = vec![(key.to_owned(), body)];
                    stretch.hand_back(&mut rest);
                    if count == STRETCH {
                        rest.extend(items.map(|(key, body)| (key.as_ref().to_owned(), body)));
                    }
                    return Err(BatchError::new(error, receipt.published, rest));
                }
            }
        }
        if caller == Caller::Task {
            yield_sometimes(count as u32).await;
        }
        if count < STRETCH {
            return Ok(receipt);
        }
    }
}

impl<K: AsRef<str>, T: Clone + Send + 'static> Stretch<K, T> {
    fn read(items: &mut impl Iterator<Item = (K, T)>) -> Self {
        let expected = items.size_hint().0.min(STRETCH);
        let (mut bodies, mut runs) = (Vec::with_capacity(expected), Vec::<(K, usize)>::new());
        for (key, body) in items.take(STRETCH) {
            bodies.push(body);
            match runs.last_mut() {
                Some((last, len)) if is_same(last.as_ref(), key.as_ref()) => *len += 1,
                _ => {
                    if runs.len() == 2 {
                        runs.reserve(expected);
                    }
                    runs.push((key, 1));
                }
            }
        }
        Self { bodies: bodies.into(), runs: runs.into() }
    }

    /// Publishes until one takes more than the quick way, and returns that one.
    fn publish_quickly(
        &mut self,
        mut desk: Option<Desk<'_, T>>,
        receipt: &mut BatchReceipt,
    ) -> Option<(&str, T)> {
        loop {
            let (key, len) = self.runs.front_mut()?;
            match (*len, &mut desk) {
                (0, _) => _ = self.runs.pop_front(),
                (1, Some(desk)) => match desk.publish(key.as_ref(), self.bodies.pop_front()?) {
                    Ok(one) => {
                        *receipt += BatchReceipt::of(1, one);
                        self.runs.pop_front();
                    }
                    Err(body) => {
                        self.bodies.push_front(body);
                        break;
                    }
                },
                (_, Some(desk)) => match desk.publish_run(key.as_ref(), &mut self.bodies, *len) {
                    BatchReceipt { published: 0, .. } => break,
                    some => {
                        *len -= some.published;
                        *receipt += some;
                    }
                },
                (_, None) => break,
            }
        }
        let (key, len) = self.runs.front_mut()?;
        *len -= 1;
        Some((K::as_ref(key), self.bodies.pop_front()?))
    }

    fn hand_back(self, rest: &mut Vec<(String, T)>) {
        let keys = self.runs.iter().flat_map(|(key, len)| std::iter::repeat_n(key.as_ref().to_owned(), *len));
        rest.extend(keys.zip(self.bodies));
    }
}

/// A batch with one key mostly repeats one pointer.
#[inline]
fn is_same(a: &str, b: &str) -> bool {
    std::ptr::eq(a, b) || same_bytes(a.as_bytes(), b.as_bytes())
}
