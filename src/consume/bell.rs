//! A crossbeam channel that holds a token whenever a receive is worth trying.

use std::sync::Arc;
use std::task::{Wake, Waker};

use crossbeam_channel::{Receiver, Sender};

use super::Lease;
use crate::queue::{Place, Watcher};

pub(super) struct Bell {
    pub receiver: Receiver<()>,
    pub place: Place,
    waker: Waker,
}

struct Clapper(Sender<()>);

impl Wake for Clapper {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        _ = self.0.try_send(());
    }
}

impl Bell {
    pub fn new() -> Box<Self> {
        let (sender, receiver) = crossbeam_channel::bounded(1);
        Box::new(Self { receiver, place: Place::default(), waker: Arc::new(Clapper(sender)).into() })
    }

    /// Sees that it has a token, or will get one. `has_own` is whether a private lane has messages.
    #[inline(never)]
    pub fn arm<T: Send + 'static>(&mut self, lease: &Lease<T>, has_own: bool) {
        let waiter = Some((&self.waker, Watcher::Casual));
        if self.receiver.is_empty() && (has_own || lease.poll_ready(&mut self.place, waiter).is_ready()) {
            self.waker.wake_by_ref();
        }
    }

    /// Drops a token that a receive has just proved wrong.
    pub fn silence(&self) {
        _ = self.receiver.try_recv();
    }
}
