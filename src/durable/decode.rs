//! Turning a message's records back into a message.

use super::calendar::{Date, Epoch};
use super::layout::{StoredMessage, StoredReplay, StoredState};
use super::log::Found;
use super::{cbor, envelope};
use crate::codec::{Codec, CodecError};
use crate::message::{Envelope, Message};
use crate::queue::Status;

/// A message's record, its state and its place, taken together. No user code has run yet.
pub(super) struct Parsed<'a> {
    stored: StoredMessage<'a>,
    state: StoredState<'a>,
    has_served_delay: bool,
    /// When its time to live started.
    start: Date,
}

impl<'a> Parsed<'a> {
    pub fn new(found: &Found<'a>) -> Result<Self, CodecError> {
        let stored = StoredMessage::decode(found.payload).ok_or("its record is malformed")?;
        let mut state = match found.state {
            Some((_, state)) => StoredState::decode(state).ok_or("its state is malformed")?,
            None => StoredState { expires: stored.expires, ..StoredState::default() },
        };
        let mut start = stored.stored.max(stored.due.unwrap_or(0));
        if let Some((place, replay)) =
            found.place.and_then(|(place, note)| Some((place, StoredReplay::decode(note)?)))
        {
            start = replay.date;
            if found.state.is_none_or(|(id, _)| id < place) {
                state = StoredState {
                    expires: replay.expires,
                    last_error: state.last_error,
                    ..StoredState::default()
                };
            }
        }
        Ok(Self { stored, state, has_served_delay: found.place.is_some() || found.state.is_some(), start })
    }

    /// What the message is waiting for, and the date at which that wait ends.
    pub fn status(&self) -> (Status, Option<Date>) {
        match (self.state.parked, self.state.due, self.stored.due.filter(|_| !self.has_served_delay)) {
            (Some((reason, obstacle)), ..) => (Status::Parked(reason, obstacle), None),
            (_, Some(due), _) if self.state.is_postponed => (Status::Postponed, Some(due)),
            (_, Some(due), _) => (Status::Retrying, Some(due)),
            (.., Some(due)) => (Status::Scheduled, Some(due)),
            _ => (Status::Ready, None),
        }
    }

    /// When the message expires in a queue that now has a time to live of `ttl` nanoseconds.
    pub fn expires(&self, ttl: u64) -> Date {
        self.state.expires.unwrap_or(Date::MAX).min(self.start.saturating_add(ttl))
    }

    /// `has_crashed` says that a run crashed while the message was in this queue.
    pub fn envelope(&self, has_crashed: bool, epoch: Epoch) -> Result<Envelope, CodecError> {
        let (mut envelope, state) = (envelope::decode(&self.stored)?, &self.state);
        let has_crashed = has_crashed || self.stored.has_crashed;
        if has_crashed || state.attempts > 0 || state.parked.is_some() || state.last_error.is_some() {
            let history = envelope.history_mut();
            history.outlived_a_crash = has_crashed;
            (history.failures, history.was_abandoned) = (state.attempts, state.was_abandoned);
            history.parked_at = state.parked.and(state.due).map(|date| epoch.time_of(date));
            history.last_error = state.last_error.map(Into::into).or(history.last_error.take());
        }
        Ok(envelope)
    }

    /// Runs the user's codec.
    pub fn message<T: 'static>(
        &self,
        envelope: Envelope,
        codec: &impl Codec<T>,
    ) -> Result<Message<T>, CodecError> {
        let (stored, expected) = (self.stored.content_type, codec.content_type());
        if stored != stored_content_type(expected) {
            let stored =
                if stored.is_empty() { cbor::CONTENT_TYPE.into() } else { String::from_utf8_lossy(stored) };
            return Err(format!("it was stored as {stored}, and the queue's codec reads {expected}").into());
        }
        Ok(Message { body: codec.decode(self.stored.body)?, envelope })
    }
}

/// CBOR, which is the most common, takes no bytes. So the empty type has to take some.
pub(super) fn stored_content_type(content_type: &str) -> &[u8] {
    match content_type {
        cbor::CONTENT_TYPE => b"",
        "" => b"\0",
        other => other.as_bytes(),
    }
}
