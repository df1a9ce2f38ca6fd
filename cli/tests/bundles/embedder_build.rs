//! The build script of a program that embeds its kernels.

#[allow(dead_code)]
mod ops;

fn main() -> opsmith::Result<()> {
    opsmith_bundle::Kernels::new(["sm_80"]).op(&ops::shares::OP, &[opsmith::DType::F32]).embed()
}
