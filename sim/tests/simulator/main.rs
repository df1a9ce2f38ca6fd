//! The simulator as a program sees it: CUDA compiled by NVRTC, run through cudarc.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

mod copies;
mod counters;
mod driver;
mod faults;
mod functions;
mod fuzz;
mod harness;
mod instructions;
mod language;
mod matrices;
mod ptx;
mod synchronisation;
