//! Streams and events. Work is finished by the time its call returns, so only their handles need keeping.

use super::context;
use super::handles::Handles;
use crate::counters::count_synchronisation;
use crate::error::{Result, Status};

/// The null stream, the legacy stream and the per-thread stream.
const DEFAULT_STREAMS: [usize; 3] = [0, 1, 2];
const STREAM_FLAGS: u32 = 0b1;
const EVENT_FLAGS: u32 = 0b111;

static STREAMS: Handles<()> = Handles::new("stream");
static EVENTS: Handles<()> = Handles::new("event");

fn create_in(handles: &Handles<()>, flags: u32, known_flags: u32) -> Result<usize> {
    context::require()?;
    if flags & !known_flags != 0 {
        return Err(Status::InvalidValue.because(format!("unknown flags {flags:#x}")));
    }
    Ok(handles.insert(()))
}

pub(super) fn create(flags: u32) -> Result<usize> {
    create_in(&STREAMS, flags, STREAM_FLAGS)
}

pub(super) fn destroy(stream: usize) -> Result<()> {
    context::require()?;
    STREAMS.remove(stream)
}

/// Fails unless the calling thread may put work on `stream`.
pub(super) fn check(stream: usize) -> Result<()> {
    context::require()?;
    if DEFAULT_STREAMS.contains(&stream) { Ok(()) } else { STREAMS.with(stream, |()| ()) }
}

pub(super) fn synchronize(stream: usize) -> Result<()> {
    check(stream).map(|()| count_synchronisation())
}

pub(super) fn create_event(flags: u32) -> Result<usize> {
    create_in(&EVENTS, flags, EVENT_FLAGS)
}

pub(super) fn destroy_event(event: usize) -> Result<()> {
    EVENTS.remove(event)
}

pub(super) fn check_event(event: usize) -> Result<()> {
    EVENTS.with(event, |()| ())
}

pub(super) fn synchronize_event(event: usize) -> Result<()> {
    check_event(event).map(|()| count_synchronisation())
}

pub(super) fn refuse_timing() -> Result<()> {
    Err(Status::NotSupported
        .because("the simulator gives no times, as they would say nothing about a GPU"))
}
