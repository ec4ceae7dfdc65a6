//! Taking dead letters out of a queue to send them back, and keeping those that cannot go.

use super::admin::Selection;
use super::schedule::Status;
use super::{Entry, Phase, Queue, QueueGuard, Removed};
use crate::message::{Envelope, Message};
use crate::sync::Deferred;
use crate::timer::Time;

impl<T: Send + 'static> Queue<T> {
    /// Offers each ready message that is `chosen` to `send`, oldest first, and returns how many went.
    /// `send` hands back a message that cannot go, and that message returns to its place.
    pub fn redrive(
        &self,
        chosen: &dyn Fn(&Envelope) -> bool,
        send: impl FnMut(&Entry, Message<T>, &mut Deferred) -> Result<(), Message<T>>,
    ) -> usize {
        // A message that is due must not take the room of a letter that comes back.
        self.while_emptying(|| self.send_letters(chosen, send))
    }

    fn send_letters(
        &self,
        chosen: &dyn Fn(&Envelope) -> bool,
        mut send: impl FnMut(&Entry, Message<T>, &mut Deferred) -> Result<(), Message<T>>,
    ) -> usize {
        let is_ready = |status| matches!(status, Status::Ready | Status::Returned | Status::Behind);
        let (mut letters, mut count) = (Vec::<Removed<T>>::new(), 0);
        let start =
            |guard: &mut QueueGuard<'_, T>, count, _: Option<&Entry>| guard.state.moves.fresh += count;
        let selection = Selection { status: is_ready, envelope: Some(chosen) };
        self.extract(selection, start, |removed, _| letters.push(removed));
        letters.sort_by_key(|letter| letter.entry.seq);
        for letter in letters {
            let (entry, mut deferred) = (letter.entry, Deferred::default());
            let outcome = self.load(letter).map(|message| send(&entry, message, &mut deferred));
            self.update_deferring(&mut deferred, |guard| {
                guard.state.moves.fresh -= 1;
                if !matches!(outcome, Some(Err(_))) {
                    guard.release_identity(&entry, true);
                }
                match outcome {
                    Some(Ok(())) => {
                        (guard.state.books.redriven, count) = (guard.state.books.redriven + 1, count + 1)
                    }
                    Some(Err(message)) => guard.keep(&entry, message),
                    None => guard.forget_unreadable(),
                }
            });
            deferred.run();
        }
        count
    }
}

impl<T: Send + 'static> QueueGuard<'_, T> {
    fn keep(&mut self, entry: &Entry, message: Message<T>) {
        // With the clock read, unlocking expires a message that has come back late.
        self.now();
        let (placement, schedule) = (self.placement(&message, Status::Returned, Time(0)), self.schedule());
        let slot = schedule.insert_without_key(entry, placement);
        self.keep_body(slot, entry, &mut Some(message), Status::Returned);
        if self.state.phase == Phase::Deleted {
            self.defer(|queue, _| queue.drop_all());
        }
    }
}
