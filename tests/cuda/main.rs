//! The CUDA back end, on the simulator and through NVRTC.

mod checks;
mod compare;
mod compiled;
mod library;
mod limits;
mod samples;
mod traffic;
mod variants;
