//! A source's machine code, from the disk cache or else from NVRTC.

use super::disk_cache::{self, DiskCache};
use super::nvrtc::{self, NvrtcError, Target};

/// The embedded chips, which share machine code with no other.
const TEGRA: [u32; 5] = [72, 87, 88, 101, 110];

/// The name under which a source's precompiled images are found. It is the same in every version.
pub fn source_hash(source: &str) -> u128 {
    disk_cache::hash(source.as_bytes())
}

/// Code for a device of this capability.
pub(super) fn obtain(source: &str, capability: u32, cubins: bool) -> Result<Vec<u8>, NvrtcError> {
    let compiler = nvrtc::find()?;
    let offered = compiler.architectures().iter().flat_map(|&a| [Target::Cubin(a), Target::Ptx(a)]);
    let target = best(offered, capability, cubins)
        .ok_or(NvrtcError::UnsupportedDevice { version: compiler.version(), capability })?;
    Ok(for_targets(source, &[target])?.remove(0))
}

/// An image for each target. The PTX that a cubin before it was made from is not compiled again.
///
/// # Errors
/// If NVRTC is missing, or refuses the source.
pub fn for_targets(source: &str, targets: &[Target]) -> Result<Vec<Vec<u8>>, NvrtcError> {
    let (compiler, cache) = (nvrtc::find()?, DiskCache::from_environment());
    let (mut images, mut assembled) = (Vec::new(), Vec::new());
    for &target in targets {
        let key = cache_key(compiler.version(), target, source);
        if let Some(image) = cache.as_ref().and_then(|cache| cache.get(&key)) {
            images.push(image);
            continue;
        }
        let image = match assembled.iter().position(|(own, _)| *own == target) {
            Some(position) => assembled.swap_remove(position).1,
            None => {
                let compiled = compiler.compile(source, target)?;
                assembled.push((Target::Ptx(target.architecture()), compiled.ptx));
                compiled.image
            }
        };
        if let Some(cache) = &cache {
            // A cache that cannot be written only costs time.
            let _ = cache.put(&key, &image);
        }
        images.push(image);
    }
    Ok(images)
}

/// A cubin runs on later devices of its major version only, and PTX on all later ones. A cubin is
/// preferred: it needs no further compiling, and a slightly older driver still loads it.
pub(super) fn best(
    offered: impl Iterator<Item = Target>,
    capability: u32,
    cubins: bool,
) -> Option<Target> {
    let runs = |target: &Target| match *target {
        Target::Cubin(arch) if TEGRA.contains(&arch) || TEGRA.contains(&capability) => {
            cubins && arch == capability
        }
        Target::Cubin(arch) => cubins && arch / 10 == capability / 10 && arch <= capability,
        Target::Ptx(arch) => arch <= capability,
    };
    offered.filter(runs).max_by_key(|target| match *target {
        Target::Cubin(arch) => (true, arch),
        Target::Ptx(arch) => (false, arch),
    })
}

fn cache_key((major, minor): (u32, u32), target: Target, source: &str) -> String {
    format!("nvrtc {major}.{minor}\n{}\n{source}", target.options().join(" "))
}

#[cfg(test)]
mod tests {
    use super::Target::{Cubin, Ptx};
    use super::*;

    #[test]
    fn the_closest_cubin_wins_and_ptx_is_the_fallback() {
        let offered = [Cubin(80), Cubin(86), Cubin(90), Ptx(80), Ptx(90)];
        let pick = |capability, cubins| best(offered.into_iter(), capability, cubins);
        assert_eq!(pick(80, true), Some(Cubin(80)));
        assert_eq!(pick(89, true), Some(Cubin(86)));
        assert_eq!(pick(87, true), Some(Ptx(80)));
        assert_eq!(pick(120, true), Some(Ptx(90)));
        assert_eq!(pick(90, false), Some(Ptx(90)));
        assert_eq!(pick(75, true), None);
    }

    #[test]
    fn the_cache_key_covers_version_target_and_source() {
        let key = cache_key((13, 0), Cubin(90), "a");
        assert_ne!(key, cache_key((13, 1), Cubin(90), "a"));
        assert_ne!(key, cache_key((13, 0), Cubin(80), "a"));
        assert_ne!(key, cache_key((13, 0), Ptx(90), "a"));
        assert_ne!(key, cache_key((13, 0), Cubin(90), "b"));
    }
}
