use super::*;

fn region(bytes: usize) -> Region {
    Region::new(Class::of(bytes).unwrap()).unwrap()
}

#[test]
fn classes_are_dense_and_waste_little() {
    let mut below = 0;
    for index in 0..180 {
        let class = Class::of(below + 1).unwrap();
        assert_eq!(class.index(), index);
        assert_eq!(Class::of(class.bytes()), Some(class));
        assert!(class.bytes() - below <= (below / 8).max(ALIGN));
        below = class.bytes();
    }
}

#[test]
fn blocks_are_aligned_and_writable_to_the_end() {
    for bytes in [0, 1, 64, 65, 5000, 128 << 10, (2 << 20) - 1, (4 << 20) + 1] {
        let block = Block::new(bytes).unwrap();
        assert!(!block.ptr().is_null() && block.ptr().addr().is_multiple_of(ALIGN));
        // SAFETY: the block holds `bytes` bytes.
        unsafe { block.ptr().write_bytes(7, bytes) };
        assert!(usage().in_use >= bytes && usage().peak >= bytes);
    }
}

#[test]
fn absurd_sizes_are_errors_and_the_next_call_works() {
    for bytes in [usize::MAX, isize::MAX as usize, usize::MAX / 4] {
        assert_eq!(Block::new(bytes).unwrap_err(), OutOfMemory { bytes });
    }
    assert!(Block::new(100).is_ok());
}

#[test]
fn the_last_block_freed_is_the_first_reused() {
    let (first, last) = (Block::new(300).unwrap(), Block::new(300).unwrap());
    let address = last.ptr();
    drop(first);
    drop(last);
    assert_eq!(Block::new(290).unwrap().ptr(), address);
}

#[test]
fn a_block_may_be_dropped_and_reused_on_another_thread() {
    let block = Block::new(300).unwrap();
    let reuse = move || {
        let address = block.ptr();
        drop(block);
        assert_eq!(Block::new(300).unwrap().ptr(), address);
    };
    std::thread::spawn(reuse).join().unwrap();
}

#[test]
fn the_shared_cache_reuses_the_newest_and_evicts_the_oldest() {
    let mut cache = SharedCache::default();
    let regions = [1 << 20, 64, 1 << 20, 1 << 20].map(region);
    let addresses = regions.each_ref().map(Region::ptr);
    regions.into_iter().for_each(|region| cache.put(region));

    assert!(cache.take(Class::of(1 << 19).unwrap()).is_none());
    assert_eq!(cache.take(Class::of(950_000).unwrap()).unwrap().ptr(), addresses[3]);
    assert_eq!(cache.evict_above(1 << 20).unwrap().ptr(), addresses[0]);
    assert_eq!(cache.evict_above(1 << 20).unwrap().ptr(), addresses[1]);
    assert!(cache.evict_above(1 << 20).is_none());
    assert_eq!(cache.bytes(), 1 << 20);
}

#[test]
fn a_thread_keeps_only_so_much_for_itself() {
    let mut cache = LocalCache::new();
    let mut accepts = |bytes| {
        let mut slot = Some(region(bytes));
        cache.offer(&mut slot);
        slot.is_none()
    };
    assert!(!accepts(128 << 10));
    assert_eq!((0..40).filter(|_| accepts(64 << 10)).count(), 16);
}

#[test]
fn large_regions_start_at_different_page_offsets() {
    let offsets: std::collections::HashSet<_> =
        (0..16).map(|_| region(4 << 20).ptr().addr() % 4096).collect();
    // Other tests take turns from the same sequence.
    assert!(offsets.len() >= 4, "{offsets:?}");
}
