//! Accesses, next to unmapped pages where the system has them.

use std::slice;

use super::{edge_floats, noise, same, values, vector};
use crate::simd::{Active, All, First, Lane, One, Simd, V, prefetch, stream_fence};
use crate::{Element, bf16, f16};

/// A multiple of every page size.
const SPAN: usize = 1 << 16;

/// `SPAN` bytes between two inaccessible spans.
struct Guarded(*mut u8);

#[cfg(unix)]
impl Guarded {
    fn new() -> Self {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: this maps fresh memory and opens its middle.
        unsafe {
            let start = libc::mmap(std::ptr::null_mut(), 3 * SPAN, libc::PROT_NONE, flags, -1, 0);
            assert_ne!(start, libc::MAP_FAILED);
            let middle = start.byte_add(SPAN);
            assert_eq!(libc::mprotect(middle, SPAN, libc::PROT_READ | libc::PROT_WRITE), 0);
            Self(middle.cast())
        }
    }
}

#[cfg(unix)]
impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made.
        unsafe { libc::munmap(self.0.sub(SPAN).cast(), 3 * SPAN) };
    }
}

#[cfg(not(unix))]
impl Guarded {
    fn new() -> Self {
        Self(vec![0u64; SPAN / 8].leak().as_mut_ptr().cast())
    }
}

/// An element type with a scalar reference for its conversions.
trait Stored: Element {
    fn encode(value: Self::Compute) -> Self;
}

macro_rules! stored {
    ($($ty:ty: $encode:expr,)*) => {$(
        impl Stored for $ty {
            fn encode(value: Self::Compute) -> Self {
                $encode(value)
            }
        }
    )*};
}

stored! {
    f16: f16::from_f32, bf16: bf16::from_f32,
    f32: f32::from, f64: f64::from, u8: u8::from, i32: i32::from, i64: i64::from, bool: bool::from,
}

/// A value that every type holds exactly, and that is 0 in half of all `bool`s.
fn sample<C: Lane>(index: usize) -> C {
    let value = noise(index as u64) % 255 + 1;
    C::from_i64(if C::DTYPE == crate::DType::Bool { value & 1 } else { value } as i64)
}

/// Where each element of an access lies, or `None` if it is inactive.
type Places = [Option<isize>];

/// Runs `load` and `store` with the active places pushed against each guard in turn, and checks
/// the values and all that lies around them.
fn check_access<T: Stored>(
    name: &str,
    places: &Places,
    load: &dyn Fn(*const T) -> Vec<T::Compute>,
    store: &dyn Fn(*mut T, &[T::Compute]),
) {
    const WINDOW: usize = 160;
    let memory = Guarded::new();
    let offsets = || places.iter().flatten().copied();
    let (lowest, highest) = (offsets().min().unwrap_or(1 << 10), offsets().max().unwrap_or(-1));
    let last_window = SPAN / size_of::<T>() - WINDOW;
    for (window, origin) in [(0, -lowest), (last_window, WINDOW as isize - 1 - highest)] {
        let start = memory.0.cast::<T>().wrapping_add(window);
        let ptr = start.wrapping_offset(origin);
        let context = format!("{name} of {} at {places:?}", T::DTYPE);
        let mut expected: Vec<T> = (0..WINDOW).map(|index| T::encode(sample(index))).collect();
        // SAFETY: the window is within the accessible span.
        unsafe { start.copy_from(expected.as_ptr(), WINDOW) };

        let held = |place: &Option<isize>| match place {
            Some(offset) => sample((origin + offset) as usize),
            None => T::Compute::from_i64(0),
        };
        assert_eq!(load(ptr), places.iter().map(held).collect::<Vec<_>>(), "loading {context}");

        let fresh: Vec<_> = (0..places.len()).map(|index| sample(WINDOW + index)).collect();
        store(ptr, &fresh);
        for (place, &value) in places.iter().zip(&fresh) {
            if let Some(offset) = place {
                expected[(origin + offset) as usize] = T::encode(value);
            }
        }
        // SAFETY: the window is accessible and was filled above.
        assert_eq!(unsafe { slice::from_raw_parts(start, WINDOW) }, expected, "storing {context}");
    }
}

/// Every closure here accesses just the active places, which `check_access` makes valid.
#[allow(clippy::undocumented_unsafe_blocks)]
fn accesses<S: Simd, T: Stored>(active: impl Active<S>, bits: u32) {
    assert_eq!(active.mask().bits(), bits);
    let places = |width: usize, offset: &dyn Fn(usize) -> isize| -> Vec<_> {
        (0..S::LANES * width).map(|i| (bits >> (i / width) & 1 != 0).then(|| offset(i))).collect()
    };
    let adjacent = &places(1, &|i| i as isize);
    let load = &|ptr: *const T| values(unsafe { V::load(ptr, active) });
    let store = &|ptr: *mut T, data: &[_]| unsafe { vector(data).store(ptr, active) };
    check_access("a vector", adjacent, load, store);
    check_access::<T>(
        "a stream",
        adjacent,
        &|ptr| values(unsafe { V::load_or_splat(ptr, 1, active) }),
        &|ptr, data| {
            unsafe { vector(data).stream(ptr, active) };
            stream_fence();
        },
    );

    for stride in [0, 3, -2] {
        let strided = &places(1, &|i| i as isize * stride as isize);
        let load = &|ptr: *const T| values(unsafe { V::load_strided(ptr, stride, active) });
        let splat = &|ptr: *const T| values(unsafe { V::load_or_splat(ptr, 0, active) });
        let store = &|ptr, data: &[_]| unsafe { vector(data).store_strided(ptr, stride, active) };
        check_access("a stride", strided, load, store);
        if stride == 0 {
            check_access("a splat", strided, splat, store);
        }
    }

    // Offsets repeat, and do not fit in 32 bits.
    let scattered = |i: usize| (1 << 33) + (noise(i as u64) % 11) as i64;
    let offsets = vector(&(0..S::LANES).map(scattered).collect::<Vec<_>>());
    check_access::<T>(
        "offsets",
        &places(1, &|i| scattered(i) as isize),
        &|ptr| values(unsafe { V::gather(ptr, offsets, active) }),
        &|ptr, data| unsafe { vector(data).scatter(ptr, offsets, active) },
    );

    macro_rules! rows {
        ($($K:literal)*) => {$(
            check_access::<T>(
                "rows",
                &places($K, &|i| i as isize),
                &|ptr| interleave(&unsafe { V::load_rows::<$K>(ptr, active) }),
                &|ptr, data| {
                    let columns = std::array::from_fn(|k| column(data, $K, k));
                    unsafe { V::store_rows::<$K>(columns, ptr, active) }
                },
            );
        )*};
    }
    rows!(1 2 3 4 5);
}

#[inline(never)]
fn interleave<S: Simd, C: Lane>(columns: &[V<S, C>]) -> Vec<C> {
    let element = |i: usize| columns[i % columns.len()].lane(i / columns.len()).get();
    (0..S::LANES * columns.len()).map(element).collect()
}

#[inline(never)]
fn column<S: Simd, C: Lane>(rows: &[C], width: usize, index: usize) -> V<S, C> {
    vector(&rows.iter().copied().skip(index).step_by(width).collect::<Vec<_>>())
}

fn partial_accesses<S: Simd, T: Stored>() {
    for count in 1..=S::LANES {
        accesses::<S, T>(First(count), (1 << count) - 1);
    }
}

fn masked_accesses<S: Simd, T: Stored>() {
    for bits in (0..6).map(|index| noise(index) as u32).chain([0, !0, 0x10, 0x8080]) {
        let lanes: Vec<_> = (0..S::LANES).map(|lane| bits >> lane & 1 != 0).collect();
        accesses::<S, T>(vector::<S, bool>(&lanes), bits & ((1 << S::LANES) - 1));
    }
}

fn half_conversions<S: Simd, T: Stored<Compute = f32>>(
    from_bits: fn(u16) -> T,
    decode: fn(T) -> f32,
) {
    let halves: Vec<T> = (0..=u16::MAX).step_by(7).map(from_bits).collect();
    for chunk in halves.chunks(S::LANES) {
        // SAFETY: the chunk has that many elements.
        let loaded = values::<S, f32>(unsafe { V::load(chunk.as_ptr(), First(chunk.len())) });
        assert!(chunk.iter().zip(loaded).all(|(&half, float)| same(&decode(half), &float)));
    }
    // Ties for either type, their neighbours, and NaNs whose payload is all in the low bits.
    let patterns = (0..2000).map(|i| noise(i) as u32 & !0xfff).flat_map(|b| [b, b + 1, b | 0xfff]);
    let patterns = patterns.chain([0x7f80_0001, 0x7fff_ffff, 0xffff_ffff, 0x7f7f_ffff]);
    let edges = edge_floats().into_iter().map(|x| x as f32);
    for chunk in patterns.map(f32::from_bits).chain(edges).collect::<Vec<_>>().chunks(S::LANES) {
        let mut stored = vec![from_bits(0); chunk.len()];
        // SAFETY: the buffer has that many elements.
        unsafe { vector::<S, f32>(chunk).store(stored.as_mut_ptr(), First(chunk.len())) };
        let expected: Vec<T> = chunk.iter().map(|&float| T::encode(float)).collect();
        assert!(same(&stored, &expected), "{chunk:?} became {stored:?}");
    }
}

macro_rules! for_every_type {
    ($check:ident) => {
        for_every_type!($check: f16 bf16 f32 f64 u8 i32 i64 bool)
    };
    ($check:ident: $($ty:ty)*) => {{ $($check::<S, $ty>();)* }};
}

at_every_level! {
    fn whole_vectors_are_accessed<S>() { accesses::<S, f32>(All, (1 << S::LANES) - 1) }
    fn only_the_first_lanes_are_accessed<S>() { for_every_type!(partial_accesses) }
    fn only_the_masked_lanes_are_accessed<S>() { for_every_type!(masked_accesses) }

    fn half_types_round_to_nearest_even<S>() {
        half_conversions::<S, f16>(f16::from_bits, f16::to_f32);
        half_conversions::<S, bf16>(bf16::from_bits, bf16::to_f32);
    }

    fn unaligned_streams_are_plain_stores<S>() {
        let mut buffer = [0f32; 40];
        for start in 0..17 {
            prefetch(std::ptr::without_provenance::<f32>(start));
            let value = V::<One, f32>::new(start as f32).splat::<S>();
            // SAFETY: the buffer has room for 16 lanes from any start.
            unsafe { value.stream(buffer.as_mut_ptr().add(start), All) };
            stream_fence();
            assert_eq!(buffer[start..start + S::LANES], values(value));
        }
    }
}
