//! The payloads of the log's records for messages, their states and their ids.
//!
//! `docs/storage-format.md` describes the same bytes in words.

use super::calendar::Date;
use super::log::wire::{Cursor, SmallBytes, put_number, put_slice};
use crate::message::{DeathReason, Obstacle};
use crate::queue::IdHash;

/// The byte for a reason or an obstacle is its position here, so these lists may only grow at the end.
const REASONS: [DeathReason; 4] =
    [DeathReason::Rejected, DeathReason::MaxAttempts, DeathReason::Expired, DeathReason::Evicted];
const OBSTACLES: [Obstacle; 7] = [
    Obstacle::NoDeadLetterExchange,
    Obstacle::NoRoute,
    Obstacle::TargetFull,
    Obstacle::Cycle,
    Obstacle::TargetRefused,
    Obstacle::Panicked,
    Obstacle::NeedsClone,
];

#[derive(Clone, Copy, Default)]
pub(super) struct StoredMessage<'a> {
    pub priority: u8,
    /// When the message was stored, or migrated.
    pub stored: Date,
    pub expires: Option<Date>,
    /// When its delay ends.
    pub due: Option<Date>,
    /// The message, or the source of a dead letter, was stored when a run crashed.
    pub has_crashed: bool,
    /// Empty for CBOR.
    pub content_type: &'a [u8],
    pub exchange: &'a [u8],
    pub key: &'a [u8],
    /// The rest of the envelope as a CBOR map, or empty.
    pub details: &'a [u8],
    pub body: &'a [u8],
}

impl<'a> StoredMessage<'a> {
    pub fn encode(&self) -> Vec<u8> {
        self.append_to(self.body.to_vec())
    }

    /// Makes the payload from a codec's bytes, in place of `self.body`. The body comes first in the payload,
    /// so that it need not be copied.
    pub fn append_to(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        let (start, slices) = (bytes.len(), [self.content_type, self.exchange, self.key, self.details]);
        bytes.reserve_exact(48 + slices.iter().map(|slice| slice.len()).sum::<usize>());
        bytes.extend([flags([self.has_crashed, self.expires.is_some(), self.due.is_some()]), self.priority]);
        put_dates(&mut bytes, [Some(self.stored), self.expires, self.due]);
        slices.into_iter().for_each(|slice| put_slice(&mut bytes, slice));
        bytes.extend((start as u32).to_le_bytes());
        bytes
    }

    pub fn decode(payload: &'a [u8]) -> Option<Self> {
        let (rest, body_length) = payload.split_last_chunk()?;
        let mut bytes = Cursor(rest);
        let body = bytes.take(u32::from_le_bytes(*body_length).into())?;
        let [has_crashed, has_expiry, has_delay] = read_flags(&mut bytes)?;
        Some(Self {
            has_crashed,
            priority: bytes.byte()?,
            stored: read_date(&mut bytes)?,
            expires: read_date_if(has_expiry, &mut bytes)?,
            due: read_date_if(has_delay, &mut bytes)?,
            content_type: bytes.slice()?,
            exchange: bytes.slice()?,
            key: bytes.slice()?,
            details: bytes.slice()?,
            body,
        })
    }
}

/// What has become of a message since it was stored.
#[derive(Clone, Copy, Default)]
pub(super) struct StoredState<'a> {
    pub attempts: u32,
    /// A delivery was dropped unsettled.
    pub was_abandoned: bool,
    /// This replaces the message's own date.
    pub expires: Option<Date>,
    /// When its backoff or its postponement ends, or else when it was parked.
    pub due: Option<Date>,
    /// A consumer has postponed the message. Otherwise `due` is the end of a backoff.
    pub is_postponed: bool,
    pub parked: Option<(DeathReason, Obstacle)>,
    pub last_error: Option<&'a str>,
}

impl<'a> StoredState<'a> {
    pub fn encode(&self) -> SmallBytes {
        let Self { attempts, was_abandoned, expires, due, is_postponed, parked, last_error } = *self;
        let has = [expires.is_some(), due.is_some(), parked.is_some(), last_error.is_some()];
        let mut bytes = SmallBytes::new();
        bytes.push(flags([was_abandoned, is_postponed, has[0], has[1], has[2], has[3]]));
        put_number(&mut bytes, attempts.into());
        put_dates(&mut bytes, [expires, due]);
        if let Some((reason, obstacle)) = parked {
            bytes.extend([byte_of(&REASONS, reason), byte_of(&OBSTACLES, obstacle)]);
        }
        last_error.into_iter().for_each(|error| bytes.extend_from_slice(error.as_bytes()));
        bytes
    }

    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let mut bytes = Cursor(bytes);
        let [was_abandoned, is_postponed, has_expiry, has_due, is_parked, has_error] =
            read_flags(&mut bytes)?;
        Some(Self {
            was_abandoned,
            is_postponed,
            attempts: bytes.number()?.try_into().ok()?,
            expires: read_date_if(has_expiry, &mut bytes)?,
            due: read_date_if(has_due, &mut bytes)?,
            parked: if is_parked { Some(read_parking(&mut bytes)?) } else { None },
            last_error: if has_error { Some(str::from_utf8(bytes.0).ok()?) } else { None },
        })
    }
}

/// The note that comes with the place of a replayed message. The place of a message whose delay has
/// ended has an empty note.
#[derive(Clone, Copy)]
pub(super) struct StoredReplay {
    pub date: Date,
    pub expires: Option<Date>,
}

impl StoredReplay {
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        put_dates(&mut bytes, [Some(self.date), self.expires]);
        bytes
    }

    pub fn decode(note: &[u8]) -> Option<Self> {
        let mut note = Cursor(note);
        Some(Self { date: read_date(&mut note)?, expires: read_date(&mut note) })
    }
}

/// An id that a queue remembers for deduplication.
#[derive(Clone, Copy)]
pub(super) struct StoredId {
    pub hash: IdHash,
    pub accepted: Date,
}

impl StoredId {
    pub fn encode(&self) -> Vec<u8> {
        let IdHash { identity, rest } = self.hash;
        [&identity.get().to_le_bytes()[..], &rest.to_le_bytes(), &self.accepted.to_le_bytes()].concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut bytes = Cursor(bytes);
        let identity = u64::from_le_bytes(bytes.array()?).try_into().ok()?;
        let hash = IdHash { identity, rest: u32::from_le_bytes(bytes.array()?) };
        Some(Self { hash, accepted: read_date(&mut bytes)? })
    }
}

fn flags<const N: usize>(bits: [bool; N]) -> u8 {
    bits.into_iter().rev().fold(0, |byte, bit| byte << 1 | u8::from(bit))
}

fn read_flags<const N: usize>(bytes: &mut Cursor<'_>) -> Option<[bool; N]> {
    let byte = bytes.byte().filter(|byte| byte >> N == 0)?;
    Some(std::array::from_fn(|bit| byte >> bit & 1 == 1))
}

fn put_dates<const N: usize>(bytes: &mut impl Extend<u8>, dates: [Option<Date>; N]) {
    dates.into_iter().flatten().for_each(|date| bytes.extend(date.to_le_bytes()));
}

pub(super) fn read_date(bytes: &mut Cursor<'_>) -> Option<Date> {
    bytes.array().map(Date::from_le_bytes)
}

fn read_date_if(is_present: bool, bytes: &mut Cursor<'_>) -> Option<Option<Date>> {
    if is_present { read_date(bytes).map(Some) } else { Some(None) }
}

fn byte_of<T: PartialEq>(all: &[T], value: T) -> u8 {
    all.iter().position(|other| *other == value).unwrap_or_default() as u8
}

fn read_parking(bytes: &mut Cursor<'_>) -> Option<(DeathReason, Obstacle)> {
    let [reason, obstacle] = bytes.array()?.map(usize::from);
    Some((*REASONS.get(reason)?, *OBSTACLES.get(obstacle)?))
}
