//! RabbitMQ's queue types, and what each type does not support. The lists are those of
//! `capabilities/0` in the queue modules of RabbitMQ 4.2.

use std::fmt;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum QueueType {
    Classic,
    Quorum,
    Stream,
}

impl QueueType {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "classic" | "rabbit_classic_queue" => Some(Self::Classic),
            "quorum" | "rabbit_quorum_queue" => Some(Self::Quorum),
            "stream" | "rabbit_stream_queue" => Some(Self::Stream),
            _ => None,
        }
    }

    /// A policy with such a key does not match a queue of this type at all. Every other key is
    /// supported, even a key that means nothing to a queue.
    pub fn lacks_policy_key(self, key: &str) -> bool {
        use QueueType::{Classic, Quorum, Stream};
        let lacking: &[Self] = match key {
            "max-age" | "stream-max-segment-size-bytes" | "initial-cluster-size" => &[Classic, Quorum],
            "delivery-limit" | "dead-letter-strategy" | "target-group-size" => &[Classic, Stream],
            "max-in-memory-length" | "max-in-memory-bytes" => &[Classic, Stream],
            "max-priority" | "queue-mode" | "queue-master-locator" => &[Quorum, Stream],
            "ha-mode" | "ha-params" | "ha-sync-mode" => &[Quorum, Stream],
            "ha-promote-on-shutdown" | "ha-promote-on-failure" => &[Quorum, Stream],
            "expires" | "message-ttl" | "max-length" | "overflow" => &[Stream],
            "dead-letter-exchange" | "dead-letter-routing-key" => &[Stream],
            _ => &[],
        };
        lacking.contains(&self)
    }

    /// RabbitMQ refuses to declare a queue of this type with such an argument. Only the arguments
    /// that have a meaning here are listed.
    pub fn lacks_argument(self, argument: &str) -> bool {
        match argument {
            "x-delivery-limit" => self != Self::Quorum,
            "x-max-priority" => self != Self::Classic,
            "x-message-ttl" | "x-max-length" | "x-overflow" => self == Self::Stream,
            "x-dead-letter-exchange" | "x-dead-letter-routing-key" => self == Self::Stream,
            _ => false,
        }
    }
}

impl fmt::Display for QueueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Classic => "classic queue",
            Self::Quorum => "quorum queue",
            Self::Stream => "stream",
        })
    }
}
