//! The CUDA back end, on the simulator and through NVRTC.

mod checks;
mod compare;
mod compiled;
mod samples;
mod traffic;
mod variants;
