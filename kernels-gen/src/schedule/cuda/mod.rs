//! Schedules a nest for CUDA.

#[derive(Clone, Debug)]
pub struct Launch {}
