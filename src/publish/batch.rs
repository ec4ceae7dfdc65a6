//! Publishing many messages with one claim of the route cache, and one lock per run of like keys.

use std::iter::{Fuse, Peekable};
use std::sync::Arc;

use super::router::Desk;
use super::{Address, Publication, Router, Terms};
use crate::error::BatchError;
use crate::stats::BatchReceipt;
use crate::sync::yield_sometimes;
use crate::timer::Caller;
use crate::topology::Hub;

/// The most messages that are held back to be admitted together, or published between two yields.
const STRETCH: usize = 256;

struct Batch<K, T, I: Iterator<Item = (K, T)>> {
    items: Peekable<Fuse<I>>,
    /// Bodies taken from `items` and not yet published, and the key that they share.
    run: Vec<T>,
    key: Option<K>,
    receipt: BatchReceipt,
}

pub(crate) async fn publish_batch<K: AsRef<str>, T: Clone + Send + 'static>(
    hub: &Arc<Hub>,
    router: &Router<T>,
    items: impl Iterator<Item = (K, T)>,
    caller: Caller,
) -> Result<BatchReceipt, BatchError<T>> {
    let mut batch = Batch {
        items: items.fuse().peekable(),
        run: Vec::new(),
        key: None,
        receipt: BatchReceipt::default(),
    };
    let mut counted = 0;
    loop {
        batch.advance(router.desk(hub).as_mut());
        if !batch.run.is_empty() {
            let key = batch.key.as_ref().map_or("", K::as_ref);
            let (address, body) = (Address::Exchange(router, T::clone), batch.run.remove(0));
            match Publication::run(hub, address, key, body, Terms::default(), caller).await {
                Ok(receipt) => batch.receipt += BatchReceipt::of(1, receipt),
                Err(refused) => {
                    let (error, body) = refused.into_parts();
                    let run = [body].into_iter().chain(batch.run).map(|body| (key.to_owned(), body));
                    let rest = run.chain(batch.items.map(|(key, body)| (key.as_ref().to_owned(), body)));
                    return Err(BatchError::new(error, batch.receipt.published, rest.collect()));
                }
            }
        }
        if caller == Caller::Task {
            yield_sometimes((batch.receipt.published - counted) as u32).await;
            counted = batch.receipt.published;
        }
        if batch.run.is_empty() && batch.items.peek().is_none() {
            return Ok(batch.receipt);
        }
    }
}

impl<K: AsRef<str>, T: Clone + Send + 'static, I: Iterator<Item = (K, T)>> Batch<K, T, I> {
    /// Publishes a stretch the quick way. If it leaves anything in `run`, the first needs more than that.
    fn advance(&mut self, desk: Option<&mut Desk<'_, T>>) {
        let Some(desk) = desk else {
            if let Some((key, body)) = self.run.is_empty().then(|| self.items.next()).flatten() {
                self.start_run(key, body);
            }
            return;
        };
        let end = self.receipt.published + STRETCH;
        while self.flush(desk)
            && self.receipt.published < end
            && let Some((key, body)) = self.items.next()
        {
            if self.items.peek().is_some_and(|(next, _)| is_same(next.as_ref(), key.as_ref())) {
                self.start_run(key, body);
                continue;
            }
            match desk.publish(key.as_ref(), body) {
                Ok(receipt) => self.receipt += BatchReceipt::of(1, receipt),
                Err(body) => return self.start_run(key, body),
            }
        }
    }

    fn start_run(&mut self, key: K, body: T) {
        self.run.reserve(self.items.size_hint().0.min(STRETCH - 1) + 1);
        self.run.push(body);
        while self.run.len() < STRETCH
            && let Some((_, body)) = self.items.next_if(|(next, _)| is_same(next.as_ref(), key.as_ref()))
        {
            self.run.push(body);
        }
        self.key = Some(key);
    }

    /// Returns whether the whole run went.
    #[inline]
    fn flush(&mut self, desk: &mut Desk<'_, T>) -> bool {
        while !self.run.is_empty() {
            let receipt = desk.publish_run(self.key.as_ref().map_or("", K::as_ref), &mut self.run);
            if receipt.published == 0 {
                return false;
            }
            self.receipt += receipt;
        }
        true
    }
}

/// A batch with one key mostly repeats one pointer.
#[inline]
fn is_same(a: &str, b: &str) -> bool {
    std::ptr::eq(a, b) || a == b
}
