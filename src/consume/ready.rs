//! A crossbeam channel that holds a token whenever a receive is worth trying.

use std::sync::Arc;
use std::task::{Wake, Waker};

use crossbeam_channel::{Receiver, Sender};

use super::shared::ConsumerShared;
use crate::queue::{Interest, Miss, Place};

pub(super) struct ReadyChannel {
    pub receiver: Receiver<()>,
    pub place: Place,
    waker: Waker,
}

struct ChannelWaker(Sender<()>);

impl Wake for ChannelWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        _ = self.0.try_send(());
    }
}

impl ReadyChannel {
    pub fn new() -> Box<Self> {
        let (sender, receiver) = crossbeam_channel::bounded(1);
        Box::new(Self { receiver, place: Place::default(), waker: Arc::new(ChannelWaker(sender)).into() })
    }

    /// Sees that the channel has a token, or will get one. A receive that `found_nothing` has proved
    /// any token wrong.
    #[inline(never)]
    pub fn arm<T: Send + 'static>(&mut self, shared: &ConsumerShared<T>, found_nothing: bool) {
        if found_nothing {
            _ = self.receiver.try_recv();
        }
        if self.receiver.is_empty() {
            let sleeper = Some((&self.waker, Interest::Stream));
            if !matches!(shared.take(&mut None, 0, &mut self.place, sleeper), Err(Miss::Empty)) {
                self.waker.wake_by_ref();
            }
        }
    }
}
