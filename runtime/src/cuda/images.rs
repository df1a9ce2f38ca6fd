//! Where a source's machine code comes from: registered images, the disk cache, or NVRTC.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use super::disk_cache::{self, DiskCache};
use super::nvrtc::{self, NvrtcError, Target};

/// The embedded chips, which share machine code with no other.
const TEGRA: [u32; 5] = [72, 87, 88, 101, 110];

type Images = Vec<(Target, Vec<u8>)>;

static REGISTERED: Mutex<BTreeMap<u128, Images>> = Mutex::new(BTreeMap::new());

/// The name under which a source's images are registered. It is the same in every version.
pub fn source_hash(source: &str) -> u128 {
    disk_cache::hash(source.as_bytes())
}

/// Offers precompiled code for a source, so that running it needs no NVRTC.
///
/// Registering the same source and target again changes nothing.
///
/// # Safety
/// `image` is what NVRTC made for `target` from the source with this [`source_hash`].
pub unsafe fn register(source_hash: u128, target: Target, image: &[u8]) {
    let mut registered = REGISTERED.lock().unwrap_or_else(PoisonError::into_inner);
    let images = registered.entry(source_hash).or_default();
    if images.iter().all(|(known, _)| *known != target) {
        images.push((target, image.to_vec()));
    }
}

/// Code for a device of this capability.
pub(super) fn obtain(source: &str, capability: u32, cubins: bool) -> Result<Vec<u8>, NvrtcError> {
    if let Some(image) = registered(source, capability, cubins) {
        return Ok(image);
    }
    let compiler = nvrtc::find()?;
    let offered = compiler.architectures().iter().flat_map(|&a| [Target::Cubin(a), Target::Ptx(a)]);
    let target = best(offered, capability, cubins)
        .ok_or(NvrtcError::UnsupportedDevice { version: compiler.version(), capability })?;

    let key = cache_key(compiler.version(), target, source);
    let cache = DiskCache::from_environment();
    if let Some(image) = cache.as_ref().and_then(|cache| cache.get(&key)) {
        return Ok(image);
    }
    let image = compiler.compile(source, target)?.image;
    if let Some(cache) = cache {
        // A cache that cannot be written only costs time.
        let _ = cache.put(&key, &image);
    }
    Ok(image)
}

fn registered(source: &str, capability: u32, cubins: bool) -> Option<Vec<u8>> {
    let registered = REGISTERED.lock().unwrap_or_else(PoisonError::into_inner);
    let images = registered.get(&source_hash(source))?;
    let target = best(images.iter().map(|(target, _)| *target), capability, cubins)?;
    images.iter().find(|(known, _)| *known == target).map(|(_, image)| image.clone())
}

/// A cubin runs on later devices of its major version only, and PTX on all later ones. A cubin is
/// preferred: it needs no further compiling, and a slightly older driver still loads it.
fn best(offered: impl Iterator<Item = Target>, capability: u32, cubins: bool) -> Option<Target> {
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
    fn a_registered_image_is_used_without_compiling() {
        let source = "not CUDA at all";
        // SAFETY: the image is never loaded.
        unsafe { register(source_hash(source), Cubin(80), b"image") };
        assert_eq!(obtain(source, 86, true).unwrap(), b"image");
        assert_eq!(registered(source, 90, true), None);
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
