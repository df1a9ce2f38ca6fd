//! Shuffles, votes and the other instructions for which a warp's lanes wait for each other.

use super::Launch;
use super::warp::Warp;
use crate::error::{Result, Status};
use crate::limits::WARP_SIZE;
use crate::program::{Collective, CollectiveKind, Mask, Op, Row, Shuffle, Vote, lanes, select};

/// What a shuffle reads from a lane that takes no part. That is legal, but the value is undefined; this one is a NaN as
/// an f32, as either half of one, and as the upper word of an f64.
const POISON: u64 = 0x7fff_ffff;

impl<'a> Launch<'a> {
    /// Completes every collective whose members have all arrived. They may have come by different paths.
    pub(super) fn complete_collectives(&mut self, warp: &mut Warp) -> Result<()> {
        let mut waiting: [Option<&'a Collective>; WARP_SIZE] = [None; WARP_SIZE];
        let mut members = [0; WARP_SIZE];
        let mut inputs = [[0; WARP_SIZE]; 3];
        let mut unseen = 0;
        for path in &warp.at_collective {
            let Op::Collective(collective) = &self.kernel.code[path.pc].op else { continue };
            let rows = &warp.storage.rows;
            for lane in lanes(path.mask) {
                waiting[lane] = Some(collective);
                members[lane] = rows[collective.members][lane] as Mask;
                for (input, register) in inputs.iter_mut().zip(collective.inputs) {
                    input[lane] = rows[register][lane];
                }
                if members[lane] >> lane & 1 == 0 {
                    let text = format!(
                        "divergent warp: the mask {:#010x} leaves out the thread itself",
                        members[lane]
                    );
                    return Err(self.fault(
                        Status::IllegalInstruction,
                        warp.thread(1 << lane),
                        path.pc,
                        &text,
                    ));
                }
            }
            unseen |= path.mask;
        }

        let mut completed = 0;
        while let Some((first, Some(leader))) =
            lanes(unseen).next().map(|lane| (lane, waiting[lane]))
        {
            let same_kind =
                |lane: usize| waiting[lane].is_some_and(|other| other.kind == leader.kind);
            let group = select(unseen, |lane| members[lane] == members[first] && same_kind(lane));
            unseen &= !group;
            if group != members[first] & warp.live {
                continue;
            }
            completed |= group;
            if leader.kind == CollectiveKind::Sync {
                self.ordering.warp_barrier(warp.first_thread, group, warp.live);
                continue;
            }
            for lane in lanes(group) {
                let (value, flag) = outcome(leader.kind, &inputs, group, lane);
                let own = waiting[lane].unwrap_or(leader);
                warp.storage.rows[own.result][lane] = value;
                warp.storage.rows[own.flag][lane] = flag.into();
            }
        }
        for index in 0..warp.at_collective.len() {
            let path = warp.at_collective[index];
            warp.at_collective[index].mask &= !completed;
            warp.resume(path.pc + 1, path.mask & completed);
        }
        warp.at_collective.retain(|path| path.mask != 0);
        Ok(())
    }

    /// When nothing in the block can run, a lane that still waits at a collective will wait for ever.
    pub(super) fn check_no_lane_is_stranded(&self, warp: &Warp) -> Result<()> {
        let Some(path) = warp.at_collective.first() else { return Ok(()) };
        let Op::Collective(collective) = &self.kernel.code[path.pc].op else { return Ok(()) };
        let members =
            warp.storage.rows[collective.members][path.mask.trailing_zeros() as usize] as Mask;
        let text = format!(
            "divergent warp: the lanes of the mask {members:#010x} do not all arrive with that mask"
        );
        Err(self.fault(Status::LaunchFailed, warp.thread(path.mask), path.pc, &text))
    }
}

/// The result and the predicate that `lane` gets.
fn outcome(
    kind: CollectiveKind,
    [values, offsets, bounds]: &[Row; 3],
    group: Mask,
    lane: usize,
) -> (u64, bool) {
    let equal_to_own = |ty: crate::ptx::Type| {
        select(group, |other| ty.truncate(values[other] ^ values[lane]) == 0)
    };
    match kind {
        CollectiveKind::Sync => (0, false),
        CollectiveKind::Shuffle(mode) => {
            let source =
                shuffle_source(mode, lane as i32, offsets[lane] as i32 & 31, bounds[lane] as i32);
            let from = source.unwrap_or(lane);
            (if group >> from & 1 == 1 { values[from] } else { POISON }, source.is_some())
        }
        CollectiveKind::Vote(mode) => {
            let ballot = select(group, |other| values[other] & 1 == 1);
            let value = match mode {
                Vote::All => (ballot == group).into(),
                Vote::Any => (ballot != 0).into(),
                Vote::Uniform => (ballot == group || ballot == 0).into(),
                Vote::Ballot => ballot.into(),
            };
            (value, false)
        }
        CollectiveKind::MatchAny(ty) => (equal_to_own(ty).into(), false),
        CollectiveKind::MatchAll(ty) if equal_to_own(ty) == group => (group.into(), true),
        CollectiveKind::MatchAll(_) => (0, false),
        CollectiveKind::Reduce(reduction, ty) => {
            let others = lanes(group & !(1 << lane));
            (
                others.fold(values[lane], |total, other| reduction.apply(ty, total, values[other])),
                false,
            )
        }
    }
}

/// The lane to read, unless it is out of range. `bounds` packs a segment mask above a clamp.
fn shuffle_source(mode: Shuffle, lane: i32, offset: i32, bounds: i32) -> Option<usize> {
    let segment = bounds >> 8 & 31;
    let first = lane & segment;
    let limit = first | bounds & 31 & !segment;
    let source = match mode {
        Shuffle::Up => lane - offset,
        Shuffle::Down => lane + offset,
        Shuffle::Butterfly => lane ^ offset,
        Shuffle::Index => first | offset & !segment,
    };
    let in_range = if mode == Shuffle::Up { source >= limit } else { source <= limit };
    in_range.then_some(source as usize)
}
