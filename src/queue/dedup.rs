//! Leaving out a publish whose id the queue still holds, or has accepted within its window.

use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::dedup_table::{IdHash, IdTable, Sighting, StoredId, Window};
use super::{Identity, Need, QueueGuard, RecordId, Verdict};
use crate::message::Envelope;
use crate::sync::Ticket;
use crate::timer::Time;

/// An id's memory is freed up to this long after its window, so that one alarm serves many ids.
const SLACK: Duration = Duration::from_secs(1);

/// The publishers that wait for room, by the id of their message: each one's line and ticket.
pub(super) type WaitingIds = HashMap<Identity, HashSet<(usize, Ticket)>>;

impl<T: Send + 'static> QueueGuard<'_, T> {
    /// The hash of a message's id, if the queue deduplicates and the message has an id.
    fn id_of(&self, envelope: &Envelope) -> Option<IdHash> {
        self.options().deduplicate.and(envelope.properties().id.as_deref()).map(IdHash::of)
    }

    fn ids(&mut self) -> &mut IdTable {
        self.state.identities().ids.get_or_insert_default()
    }

    /// What to do with a publish because of its id. `None` leaves the matter to the queue's room.
    ///
    /// `Wait` means that an earlier message with the id is on its way to the disk, and may yet fail.
    pub fn verdict_on_id(&mut self, envelope: &Envelope) -> Option<Verdict> {
        let (id, now) = (self.id_of(envelope)?, self.now());
        match self.ids().look_up(id, now) {
            Sighting::New => None,
            Sighting::Committing => Some(Verdict::Wait),
            Sighting::Duplicate => Some(Verdict::Duplicate),
        }
    }

    /// Counts a message that got [`Verdict::Duplicate`].
    pub fn count_duplicate(&mut self) {
        self.state.books.accepted += 1;
        self.state.books.duplicates += 1;
    }

    /// Notes the id of a message that the queue now holds, or has set room aside for. `record` is the
    /// message's own, if the message is stored.
    pub(super) fn hold_id(&mut self, envelope: &Envelope, is_committing: bool, record: Option<RecordId>) {
        if let Some((id, window)) = self.id_of(envelope).zip(self.options().deduplicate) {
            let (until, window) =
                (self.now().after(window), if is_committing { Window::NotBegun } else { Window::Open });
            let stored = record.and_then(|record| StoredId::new(record.number() + 1));
            let replaced = self.ids().remember(id, window, until, 1, stored);
            self.remove_stored_id(replaced);
            let repeats = (!is_committing).then(|| self.state.identities().waiting_ids.remove(&id.identity));
            for (line, ticket) in repeats.flatten().into_iter().flatten() {
                self.state.publishers[line].alert(ticket, &mut self.deferred);
            }
        }
    }

    /// Follows a change of a publisher's ticket in the line for room.
    #[inline]
    pub(super) fn note_waiting_id(&mut self, need: Need, earlier: Option<Ticket>, now: Option<Ticket>) {
        let Some(identity) = need.identity else { return };
        let waiting_ids = &mut self.state.identities().waiting_ids;
        let tickets = waiting_ids.entry(identity).or_default();
        earlier.into_iter().for_each(|ticket| _ = tickets.remove(&(need.line(), ticket)));
        tickets.extend(now.map(|ticket| (need.line(), ticket)));
        if tickets.is_empty() {
            waiting_ids.remove(&identity);
        }
        if waiting_ids.is_empty() {
            waiting_ids.shrink_to(16);
        }
    }

    pub(super) fn release_id(&mut self, identity: Identity, keeps_window: bool) {
        let ended = self.ids().release(identity, keeps_window);
        self.remove_stored_id(ended);
    }

    fn remove_stored_id(&self, stored: Option<StoredId>) {
        if let Some((stored, store)) = stored.zip(self.queue.parts.store.as_ref()) {
            store.forget_id(stored.get());
        }
    }

    /// When the queue next has ids to forget.
    #[inline]
    pub(super) fn next_id_due(&self) -> Time {
        let ids = self.state.identities.as_ref().and_then(|identities| identities.ids.as_ref());
        ids.map_or(Time::NEVER, |ids| ids.first_time().after(SLACK))
    }

    /// Forgets up to `max` ids whose window has passed.
    pub(super) fn forget_ids(&mut self, max: usize) {
        // A manual clock may advance by years, and a held id must not be looked at every second of those.
        let now = self.now();
        let later = now.max(self.queue.services.clocks.timer().horizon());
        let later = later.after(self.options().deduplicate.unwrap_or_default().max(SLACK));
        for _ in 0..max {
            if self.ids().first_time() > now {
                return;
            }
            let passed = self.ids().forget_first(later);
            self.remove_stored_id(passed);
        }
    }
}
