//! Decides what runs on the host, what each kernel does, and how its loops meet the hardware.

pub mod analysis;
pub mod cpu;
pub mod cuda;
