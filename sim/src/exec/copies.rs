//! Asynchronous copies. One may land at any time between its start and the wait for it, so both count as writes of the
//! destination, which holds nothing in between.

use super::Launch;
use super::warp::Warp;
use crate::error::{Result, Status};
use crate::limits::WARP_SIZE;
use crate::program::{Access, Action, AsyncCopy, Mask, Op, Row, lanes, select};
use crate::ptx::Type;

/// Bounds the memory of a kernel that never waits. That many copies would fill shared memory.
const MOST_PENDING: usize = 1 << 16;

/// The copies that a warp's threads have not yet waited for.
#[derive(Default)]
pub(super) struct Copies {
    pending: Vec<Pending>,
    /// How many groups each lane has committed.
    groups: Row,
}

struct Pending {
    pc: usize,
    mask: Mask,
    /// The group that each lane's copy joins.
    groups: Row,
    /// What the store's address register held, and then its words.
    rows: Vec<Row>,
}

impl Copies {
    pub fn commit(&mut self, mask: Mask) {
        lanes(mask).for_each(|lane| self.groups[lane] += 1);
    }
}

impl Launch<'_> {
    pub(super) fn start_copy(
        &mut self,
        warp: &mut Warp,
        copy: &AsyncCopy,
        mask: Mask,
        pc: usize,
    ) -> Result<()> {
        let mut rows = vec![warp.storage.rows[copy.store.base]];
        rows.extend(self.read_source(warp, copy, mask, pc)?);
        self.access(warp, &copy.claim, mask, pc)?;
        if warp.copies.pending.len() == MOST_PENDING {
            let text = format!("its warp has started {MOST_PENDING} copies and waited for none");
            return Err(self.fault(Status::NotSupported, warp.thread(mask), pc, &text));
        }
        warp.copies.pending.push(Pending { pc, mask, groups: warp.copies.groups, rows });
        Ok(())
    }

    /// The words to copy: the source's first bytes, and then zeros.
    fn read_source(
        &mut self,
        warp: &mut Warp,
        AsyncCopy { load, source_bytes, .. }: &AsyncCopy,
        mask: Mask,
        pc: usize,
    ) -> Result<Vec<Row>> {
        let size = 4 * load.values.len();
        let wanted = warp.storage.rows[*source_bytes].map(|bytes| bytes as u32 as usize);
        let addresses = warp.storage.rows[load.base].map(|base| base.wrapping_add(load.offset));
        let too_long = select(mask, |lane| wanted[lane] > size);
        if too_long != 0 {
            let text = format!("a {size}-byte copy is told to read more than {size} bytes");
            return Err(self.fault(Status::IllegalInstruction, warp.thread(too_long), pc, &text));
        }
        let misaligned = select(mask, |lane| !addresses[lane].is_multiple_of(size as u64));
        if misaligned != 0 {
            let text = format!("the source of a {size}-byte copy is misaligned");
            return Err(self.fault(Status::MisalignedAddress, warp.thread(misaligned), pc, &text));
        }

        let whole = select(mask, |lane| wanted[lane] == size);
        load.values.iter().for_each(|&word| warp.storage.rows[word] = [0; WARP_SIZE]);
        self.access(warp, load, whole, pc)?;
        let mut words: Vec<Row> = load.values.iter().map(|&word| warp.storage.rows[word]).collect();
        for byte in 0..size {
            let partial = select(mask & !whole, |lane| wanted[lane] > byte);
            if partial == 0 {
                break;
            }
            let (offset, values) = (load.offset.wrapping_add(byte as u64), vec![load.values[0]]);
            let one =
                Access { action: Action::Load, offset, element: Type::untyped(8), values, ..*load };
            self.access(warp, &one, partial, pc)?;
            for lane in lanes(partial) {
                words[byte / 4][lane] |= warp.storage.rows[load.values[0]][lane] << (byte % 4 * 8);
            }
        }
        Ok(words)
    }

    /// Finishes the copies of all but the last `spared` groups of each lane.
    pub(super) fn await_copies(&mut self, warp: &mut Warp, spared: u64, mask: Mask) -> Result<()> {
        let kernel = self.kernel;
        let mut pending = std::mem::take(&mut warp.copies.pending);
        for copy in &mut pending {
            let Op::StartCopy(start) = &kernel.code[copy.pc].op else { continue };
            let committed = warp.copies.groups;
            let due = select(copy.mask & mask, |lane| committed[lane] - copy.groups[lane] > spared);
            if due == 0 {
                continue;
            }
            copy.mask &= !due;
            // The store's registers have gone on to other uses, so it only borrows them.
            let mut exchange = |warp: &mut Warp| {
                for (row, &register) in
                    copy.rows.iter_mut().zip([start.store.base].iter().chain(&start.store.values))
                {
                    std::mem::swap(row, &mut warp.storage.rows[register]);
                }
            };
            exchange(warp);
            self.access(warp, &start.store, due, copy.pc)?;
            exchange(warp);
        }
        pending.retain(|copy| copy.mask != 0);
        warp.copies.pending = pending;
        Ok(())
    }
}
