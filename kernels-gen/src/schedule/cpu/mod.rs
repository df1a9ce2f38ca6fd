//! Schedules a nest for the CPU.

#[derive(Clone, Debug)]
pub struct Launch {}
