//! A strict PTX interpreter behind the CUDA driver's ABI, for tests without a GPU.
