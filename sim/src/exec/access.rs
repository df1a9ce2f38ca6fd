//! Loads, stores and atomics: finds the memory that each lane addresses, checks the access and performs it.

use std::sync::Arc;

use super::ordering::Ordering;
use super::shadow::{Conflict, Shadow};
use super::traffic::{self, Offsets};
use super::warp::Warp;
use super::{Launch, dynamic_shared_start, local_frame_size};
use crate::counters::BufferCounters;
use crate::error::{Error, Result, Status};
use crate::limits::WARP_SIZE;
use crate::memory::{Allocation, Bytes, Origin};
use crate::program::{
    Access, Action, Mask, Row, Slot, Strength, VARIABLE_STRIDE, lanes, select, space_of, window,
};
use crate::ptx::Space;

/// An allocation that the launch has touched.
pub(super) struct Buffer {
    allocation: Arc<Allocation>,
    shadow: Shadow,
    pub counters: BufferCounters,
}

/// A buffer or variable that an address points into.
#[derive(Clone, Copy)]
struct Region {
    space: Space,
    /// Into the launch's buffers, or the kernel's slots for the space.
    index: usize,
    /// The generic address of its first byte.
    address: u64,
    size: usize,
    /// Where it lies in the memory that backs it.
    start: usize,
}

enum Problem {
    OutOfBounds,
    Misaligned,
    ReadOnly,
    Uninitialised,
    Race(Conflict),
}

/// The part of a warp's access that falls in one region.
struct Transfer<'t> {
    access: &'t Access,
    offsets: &'t Offsets,
    addresses: &'t Row,
    first_thread: u32,
    rows: &'t mut [Row],
    /// How many bytes of a value that is read must have been written.
    needs_written: usize,
}

impl Access {
    fn size(&self) -> usize {
        self.element.bytes() * self.values.len()
    }

    fn writes(&self) -> bool {
        !matches!(self.action, Action::Load)
    }
}

impl Transfer<'_> {
    /// Performs the access for `lanes`, in their order. Only memory that threads share has a shadow.
    fn run(
        &mut self,
        lanes: &[usize],
        bytes: &mut Bytes,
        mut shadow: Option<(&mut Shadow, &mut Ordering)>,
    ) -> std::result::Result<(), (usize, Problem)> {
        let Access { action, strength, element, values, .. } = self.access;
        let (size, width, writes) = (self.access.size(), element.bytes(), self.access.writes());
        for &lane in lanes {
            let offset = self.offsets[lane];
            if let Some((shadow, ordering)) = &mut shadow {
                let thread = self.first_thread + lane as u32;
                let stamp = ordering.stamp(thread, *strength);
                shadow
                    .record(offset, size, writes, stamp, ordering)
                    .map_err(|race| (lane, Problem::Race(race)))?;
                if matches!(strength, Strength::Block | Strength::Device) {
                    let address = self.addresses[lane];
                    let block =
                        (space_of(address) == Space::Shared).then(|| ordering.block_of(thread));
                    ordering.signal(
                        thread,
                        (address, block),
                        !matches!(action, Action::Store),
                        writes,
                    );
                }
            }
            if matches!(action, Action::Claim) {
                bytes.set_written(offset..offset + size, false);
                continue;
            }
            let mut written = 0;
            for (index, &register) in values.iter().enumerate() {
                let offset = offset + index * width;
                if matches!(action, Action::Store) {
                    bytes.store(offset, width, self.rows[register][lane]);
                    written = size;
                    continue;
                }
                let (value, written_here) = bytes.load(offset, width);
                written += written_here;
                if let Action::Atomic { update, operands: [first, second] } = action {
                    bytes.store(
                        offset,
                        width,
                        update(value, self.rows[*first][lane], self.rows[*second][lane]),
                    );
                }
                self.rows[register][lane] = element.extend(value);
            }
            if written < self.needs_written {
                return Err((lane, Problem::Uninitialised));
            }
        }
        Ok(())
    }
}

impl Launch<'_> {
    pub(super) fn access(
        &mut self,
        warp: &mut Warp,
        access: &Access,
        mut mask: Mask,
        pc: usize,
    ) -> Result<()> {
        if self.ordering.is_exhausted() {
            let text = "the launch synchronises more often than the race detector can count";
            return Err(self.fault(Status::NotSupported, warp.thread(mask), pc, text));
        }
        let displacement = window(access.space).wrapping_add(access.offset);
        let addresses = warp.storage.rows[access.base]
            .map(|base| access.base_type.truncate(base).wrapping_add(displacement));
        while let Some(first) = lanes(mask).next() {
            let region = self.locate(access.space, addresses[first]).map_err(|place| {
                let text = format!("a {}-byte {} is {place}", access.size(), verb(access));
                self.fault(Status::IllegalAddress, warp.thread(mask), pc, &text)
            })?;
            let group = 1 << first
                | select(mask, |lane| {
                    addresses[lane].wrapping_sub(region.address) < region.size as u64
                });
            mask &= !group;
            if let Err((lane, problem)) =
                self.access_region(warp, access, region, &addresses, group)
            {
                return Err(self.report(
                    problem,
                    access,
                    region,
                    addresses[lane],
                    warp.thread(1 << lane),
                    pc,
                ));
            }
        }
        Ok(())
    }

    fn slots(&self, space: Space) -> &[Slot] {
        match space {
            Space::Shared => &self.kernel.shared,
            Space::Local => &self.kernel.locals,
            _ => &self.kernel.params,
        }
    }

    /// The region at or near the generic `address`, or words that say what is there instead.
    fn locate(&mut self, named: Space, address: u64) -> std::result::Result<Region, String> {
        let space = space_of(address);
        if named != Space::Generic && window(named) != window(space) {
            let address = address.wrapping_sub(window(named));
            return Err(format!(
                "out of bounds: address {address:#x} is not in {} memory",
                space_name(named)
            ));
        }
        if space == Space::Global {
            let known = self.buffers.iter().position(|buffer| buffer.allocation.contains(address));
            let index = known.unwrap_or(self.buffers.len());
            if known.is_none() {
                let allocation = Allocation::containing(address)?;
                let counters = BufferCounters {
                    address: allocation.address,
                    size: allocation.size as u64,
                    ..Default::default()
                };
                self.buffers.push(Buffer { allocation, shadow: Shadow::default(), counters });
            }
            let allocation = &self.buffers[index].allocation;
            return Ok(Region {
                space,
                index,
                address: allocation.address,
                size: allocation.size,
                start: 0,
            });
        }
        let within = address - window(space);
        let nearest = (within + VARIABLE_STRIDE / 2) / VARIABLE_STRIDE;
        let index = (nearest as usize).wrapping_sub(1);
        let Some(slot) = self.slots(space).get(index) else {
            return Err(format!(
                "out of bounds: address {within:#x} is in no {} variable",
                space_name(space)
            ));
        };
        let (start, size) = match (space, index) {
            (Space::Shared, 0) => (dynamic_shared_start(self.kernel), self.shape.dynamic_shared),
            _ => (slot.offset, slot.size),
        };
        Ok(Region { space, index, address: window(space) + nearest * VARIABLE_STRIDE, size, start })
    }

    fn access_region(
        &mut self,
        warp: &mut Warp,
        access: &Access,
        region: Region,
        addresses: &Row,
        group: Mask,
    ) -> std::result::Result<(), (usize, Problem)> {
        let size = access.size();
        let lane_stride =
            if region.space == Space::Local { local_frame_size(self.kernel) } else { 0 };
        let (mut offsets, mut order) = ([0; WARP_SIZE], [0; WARP_SIZE]);
        let order = &mut order[..group.count_ones() as usize];
        for (place, lane) in order.iter_mut().zip(lanes(group)) {
            let offset = addresses[lane].wrapping_sub(region.address);
            if offset.saturating_add(size as u64) > region.size as u64 {
                return Err((lane, Problem::OutOfBounds));
            }
            (*place, offsets[lane]) = (lane, lane * lane_stride + region.start + offset as usize);
            if offsets[lane] & (size - 1) != 0 {
                return Err((lane, Problem::Misaligned));
            }
        }
        let is_atomic = matches!(access.action, Action::Atomic { .. });
        let atomics = if is_atomic { order.len() as u64 } else { 0 };
        if is_atomic {
            self.random.shuffle(order);
        }

        let (first_thread, rows) = (warp.first_thread, &mut warp.storage.rows);
        let mut transfer = Transfer {
            access,
            offsets: &offsets,
            addresses,
            first_thread,
            rows,
            needs_written: size,
        };
        match region.space {
            Space::Shared => {
                self.counters.shared_atomics += atomics;
                if !matches!(access.action, Action::Claim) {
                    self.counters.bank_conflicts += traffic::bank_conflicts(&offsets, group, size);
                }
                transfer.run(
                    order,
                    &mut self.shared,
                    Some((&mut self.shared_shadow, &mut self.ordering)),
                )
            }
            Space::Local => {
                // The compiler copies structs here with their padding, so one written byte has to be enough.
                transfer.needs_written = usize::from(!self.kernel.locals[region.index].is_argument);
                transfer.run(order, &mut warp.storage.local, None)
            }
            Space::Param if access.writes() => Err((order[0], Problem::ReadOnly)),
            Space::Param => transfer.run(order, &mut self.params, None),
            _ => {
                let Buffer { allocation, shadow, counters } = &mut self.buffers[region.index];
                if matches!(allocation.origin, Origin::Variable { is_const: true, .. }) {
                    return match access.writes() {
                        true => Err((order[0], Problem::ReadOnly)),
                        false => transfer.run(order, &mut allocation.bytes(), None),
                    };
                }
                let sectors = if access.writes() {
                    &mut counters.store_sectors
                } else {
                    &mut counters.load_sectors
                };
                *sectors += traffic::sectors(&offsets, group);
                counters.atomics += atomics;
                transfer.run(order, &mut allocation.bytes(), Some((shadow, &mut self.ordering)))
            }
        }
    }

    #[cold]
    fn report(
        &self,
        problem: Problem,
        access: &Access,
        region: Region,
        address: u64,
        thread: u32,
        pc: usize,
    ) -> Error {
        let (status, what) = match problem {
            Problem::OutOfBounds => (Status::IllegalAddress, "is out of bounds".into()),
            Problem::Misaligned => (Status::MisalignedAddress, "is misaligned".into()),
            Problem::ReadOnly => (Status::InvalidAddressSpace, "is to read-only memory".into()),
            Problem::Uninitialised => (Status::LaunchFailed, "reads uninitialised memory".into()),
            Problem::Race(Conflict { earlier, was_write }) => {
                let kind = match earlier.strength() {
                    Strength::ReadOnly => "read-only (.nc) load",
                    _ if was_write => "write",
                    _ => "read",
                };
                let (space, other) = (space_name(region.space), self.name_thread(earlier.thread));
                (Status::LaunchFailed, format!("is a {space} memory race with a {kind} by {other}"))
            }
        };
        let name = match (region.space, region.index) {
            (Space::Global, index) => self.buffers[index].allocation.to_string(),
            (Space::Shared, 0) => format!("the {} bytes of dynamic shared memory", region.size),
            (space, index) => {
                format!(
                    "the {}-byte {} variable `{}`",
                    region.size,
                    space_name(space),
                    self.slots(space)[index].name
                )
            }
        };
        let offset = address.wrapping_sub(region.address) as i64;
        self.fault(
            status,
            thread,
            pc,
            &format!("a {}-byte {} {what}: offset {offset} of {name}", access.size(), verb(access)),
        )
    }
}

fn verb(access: &Access) -> &'static str {
    match access.action {
        Action::Load if access.strength == Strength::ReadOnly => "read-only (.nc) load",
        Action::Load => "load",
        Action::Store => "store",
        Action::Claim => "asynchronous copy",
        Action::Atomic { .. } => "atomic",
    }
}

fn space_name(space: Space) -> &'static str {
    match space {
        Space::Generic | Space::Global => "global",
        Space::Const => "constant",
        Space::Shared => "shared",
        Space::Local => "local",
        Space::Param => "parameter",
    }
}
