//! Reads the mask 64 flags at a time, as the bits of one word.

use crate::cpu::memory::{Block, OutOfMemory};
use crate::primitives::host::{self, SharedArray, for_ranges, vectorised};

/// Flags in one block.
const BLOCK: usize = 1 << 14;
const WORD: usize = 64;
/// Indices are written this many at a time, wanted or not: one branch a bit would be unpredictable.
const BURST: usize = 4;

/// The total, and a `usize` for each block: how many flags are true up to its end.
///
/// # Safety
/// As for [`super::count`], with `n > 0`.
pub(super) unsafe fn count(
    mask: u64,
    n: usize,
    workers: usize,
) -> Result<(usize, Block), OutOfMemory> {
    let blocks = n.div_ceil(BLOCK);
    let memory = Block::new(blocks * size_of::<usize>())?;
    // SAFETY: the caller vouches for the mask, and the block is ours.
    let (mask, ends) = unsafe { (host::input(mask, n), SharedArray::at(address(&memory), blocks)) };
    for_ranges(blocks, BLOCK / 16, workers, &|range, _| {
        // SAFETY: each block belongs to one task.
        let counts = unsafe { ends.part(range.start, range.len()) };
        for (count, flags) in counts.iter_mut().zip(mask.chunks(BLOCK).skip(range.start)) {
            *count = vectorised(
                #[inline(always)]
                || count_block(flags),
            );
        }
    });
    let mut total = 0;
    // SAFETY: all counts are written, and no task is running.
    for end in unsafe { ends.part(0, blocks) } {
        total += *end;
        *end = total;
    }
    Ok((total, memory))
}

/// # Safety
/// As for [`super::Counted::write`], and `ends` is what [`count`] gave for this mask.
pub(super) unsafe fn write(mask: u64, n: usize, ends: &Block, out: u64, workers: usize) {
    let blocks = n.div_ceil(BLOCK);
    // SAFETY: the caller vouches for all three.
    let (mask, ends, out) = unsafe {
        let ends: &[usize] = host::input(address(ends), blocks);
        (host::input(mask, n), ends, SharedArray::at(out, ends[blocks - 1]))
    };
    for_ranges(blocks, BLOCK / 4, workers, &|range, _| {
        for (block, flags) in range.clone().zip(mask.chunks(BLOCK).skip(range.start)) {
            let start = block.checked_sub(1).map_or(0, |previous| ends[previous]);
            // SAFETY: the blocks' ranges are disjoint, and each belongs to one task.
            let out = unsafe { out.part(start, ends[block] - start) };
            vectorised(
                #[inline(always)]
                || write_block(flags, block * BLOCK, out),
            );
        }
    });
}

fn address(block: &Block) -> u64 {
    block.ptr().expose_provenance() as u64
}

#[inline(always)]
fn count_block(flags: &[u8]) -> usize {
    let (words, tail) = flags.as_chunks();
    let mut count = portable_bits(tail).count_ones();
    for word in words {
        count += bits(word).count_ones();
    }
    count as usize
}

#[inline(always)]
fn write_block(flags: &[u8], first: usize, mut out: &mut [i64]) {
    let (words, tail) = flags.as_chunks();
    for (number, word) in words.iter().enumerate() {
        if out.is_empty() {
            return;
        }
        out = write_word(bits(word), first + number * WORD, out);
    }
    write_word(portable_bits(tail), first + words.len() * WORD, out);
}

/// Writes the positions of the set bits, and returns the rest of `out`, whose start it may spoil.
#[inline(always)]
fn write_word(mut bits: u64, first: usize, out: &mut [i64]) -> &mut [i64] {
    let count = (bits.count_ones() as usize).min(out.len());
    let mut fill = |indices: &mut [i64]| {
        for index in indices {
            *index = first as i64 + i64::from(bits.trailing_zeros());
            bits &= bits.wrapping_sub(1);
        }
    };
    match out.first_chunk_mut::<WORD>() {
        Some(room) => {
            let (always, rest) = room.split_at_mut(2 * BURST);
            fill(always);
            let bursts = count.div_ceil(BURST).saturating_sub(2);
            for burst in &mut rest.as_chunks_mut::<BURST>().0[..bursts] {
                fill(burst);
            }
        }
        None => fill(&mut out[..count]),
    }
    &mut out[count..]
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn bits(flags: &[u8; WORD]) -> u64 {
    use std::arch::x86_64::*;
    let mut zeros = 0;
    for (number, sixteen) in flags.as_chunks::<16>().0.iter().enumerate() {
        // SAFETY: every x86-64 has SSE2, and the load covers exactly the array.
        let mask = unsafe {
            let bytes = _mm_loadu_si128(sixteen.as_ptr().cast());
            _mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_setzero_si128()))
        };
        zeros |= u64::from(mask.cast_unsigned()) << (16 * number);
    }
    !zeros
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn bits(flags: &[u8; WORD]) -> u64 {
    portable_bits(flags)
}

/// A bit for each of up to 64 flags.
#[inline(always)]
fn portable_bits(flags: &[u8]) -> u64 {
    const LOW_SEVEN: u64 = u64::from_le_bytes([0x7f; 8]);
    // Multiplying by this moves each byte's top bit into the top byte, in order.
    const GATHER: u64 = 0x0002_0408_1020_4081;
    let mut bits = 0;
    for (number, chunk) in flags.chunks(8).enumerate() {
        let mut eight = [0; 8];
        eight[..chunk.len()].copy_from_slice(chunk);
        let bytes = u64::from_le_bytes(eight);
        let nonzero = (((bytes & LOW_SEVEN) + LOW_SEVEN) | bytes) & !LOW_SEVEN;
        bits |= nonzero.wrapping_mul(GATHER) >> 56 << (8 * number);
    }
    bits
}
