//! The broker's promises, each shown through the public API. One module per area.

mod bad_input;
mod batches;
mod callbacks;
mod consuming;
mod dead_letters;
mod ending;
mod events;
mod executors;
mod fan_out;
mod headers;
mod ordering;
mod overflow;
mod reentrancy;
mod retries;
mod route_cache;
mod routing;
mod select;
mod support;
mod time;
mod topics;
mod topology;
mod values;
mod waiting_for_room;
mod waking;
mod warnings;
mod weight;
