//! Runs one warp. Lanes at the same instruction form a path and execute it together.

use super::copies::Copies;
use super::{Launch, Storage};
use crate::error::{Result, Status};
use crate::program::{Action, Mask, Op, Reg, Strength, lanes, select};

/// After this many atomic or volatile reads a path lets others run, as it may be spinning on one of them.
const POLLS_PER_TURN: u32 = 64;

#[derive(Clone, Copy)]
pub(super) struct Path {
    pub pc: usize,
    pub mask: Mask,
    /// Whether it has given way to the warp's other paths.
    deferred: bool,
}

pub(super) struct Warp {
    pub first_thread: u32,
    /// The lanes that are threads of the block.
    pub present: Mask,
    /// Those that have not exited.
    pub live: Mask,
    pub storage: Storage,
    pub at_barrier: Vec<Path>,
    pub at_collective: Vec<Path>,
    pub copies: Copies,
    runnable: Vec<Path>,
    polls: u32,
    /// Polls since the warp was last seen converged.
    diverged_polls: u32,
}

/// Whether the warp keeps its turn.
#[derive(PartialEq)]
enum Turn {
    Keep,
    Yield,
}

impl Warp {
    pub fn new(first_thread: u32, present: Mask) -> Warp {
        Warp {
            first_thread,
            present,
            live: present,
            storage: Storage::default(),
            at_barrier: Vec::new(),
            at_collective: Vec::new(),
            copies: Copies::default(),
            runnable: vec![Path { pc: 0, mask: present, deferred: false }],
            polls: 0,
            diverged_polls: 0,
        }
    }

    pub fn can_run(&self) -> bool {
        !self.runnable.is_empty()
    }

    /// The number of the first thread in `mask`.
    pub fn thread(&self, mask: Mask) -> u32 {
        self.first_thread + mask.trailing_zeros()
    }

    pub fn where_true(&self, predicate: Reg, mask: Mask) -> Mask {
        let row = &self.storage.rows[predicate];
        mask & row
            .iter()
            .enumerate()
            .fold(0, |set, (lane, value)| set | (*value as Mask & 1) << lane)
    }

    /// Makes the lanes of `mask` runnable at `pc`, together with any that are there already.
    pub fn resume(&mut self, pc: usize, mask: Mask) {
        match self.runnable.iter_mut().find(|path| path.pc == pc) {
            Some(path) => path.mask |= mask,
            None if mask != 0 => self.runnable.push(Path { pc, mask, deferred: false }),
            None => {}
        }
    }

    /// Takes the path to run, with the rank at which it must stop for another.
    fn take_path(&mut self, ranks: &[u32]) -> Option<(Path, u32)> {
        if self.runnable.iter().all(|path| path.deferred) {
            self.runnable.iter_mut().for_each(|path| path.deferred = false);
        }
        let (index, _) = self
            .runnable
            .iter()
            .enumerate()
            .min_by_key(|(_, path)| (path.deferred, ranks[path.pc]))?;
        let path = self.runnable.swap_remove(index);
        let next =
            self.runnable.iter().filter(|other| !other.deferred).map(|other| ranks[other.pc]).min();
        Some((path, next.unwrap_or(u32::MAX)))
    }

    /// Ends the turn of the path at `pc` if it has polled for long enough.
    fn poll(&mut self, pc: usize, mask: Mask) -> Turn {
        self.polls += 1;
        self.diverged_polls = if mask == self.live { 0 } else { self.diverged_polls + 1 };
        if self.polls < POLLS_PER_TURN {
            return Turn::Keep;
        }
        self.polls = 0;
        self.resume(pc, mask);
        // Running past a join spoils the warp's coalescing, so this waits until a spin is all but certain.
        if self.diverged_polls >= 16 * POLLS_PER_TURN {
            self.diverged_polls = 0;
            self.runnable
                .iter_mut()
                .filter(|path| path.pc == pc)
                .for_each(|path| path.deferred = true);
        }
        Turn::Yield
    }
}

impl Launch<'_> {
    /// Runs `warp` until all its lanes wait or have exited, or it gives way.
    pub(super) fn run_warp(&mut self, warp: &mut Warp) -> Result<()> {
        while let Some((path, stop_rank)) = warp.take_path(&self.kernel.ranks) {
            if self.run_path(warp, path, stop_rank)? == Turn::Yield {
                break;
            }
        }
        Ok(())
    }

    fn run_path(&mut self, warp: &mut Warp, path: Path, stop_rank: u32) -> Result<Turn> {
        let kernel = self.kernel;
        let Path { mut pc, mask, .. } = path;
        while kernel.ranks[pc] < stop_rank {
            self.steps += 1;
            if self.steps > self.step_limit {
                let text = format!(
                    "hung: its block has not finished after {} warp instructions",
                    self.step_limit
                );
                return Err(self.fault(Status::LaunchTimeout, warp.thread(mask), pc, &text));
            }
            let instruction = &kernel.code[pc];
            let active = instruction.guard.map_or(mask, |guard| warp.where_true(guard, mask));
            match &instruction.op {
                _ if active == 0 => {}
                Op::Compute(compute) => compute(&mut warp.storage.rows, active),
                Op::Access(access) => {
                    self.access(warp, access, active, pc)?;
                    let polls = matches!(access.strength, Strength::Block | Strength::Device)
                        && !matches!(access.action, Action::Store);
                    if polls && warp.poll(pc + 1, mask) == Turn::Yield {
                        return Ok(Turn::Yield);
                    }
                }
                Op::WholeWarp if active == Mask::MAX => {}
                Op::WholeWarp => {
                    let text = format!(
                        "divergent warp: all 32 lanes must execute this together, not {active:#010x}"
                    );
                    return Err(self.fault(Status::LaunchFailed, warp.thread(active), pc, &text));
                }
                Op::StartCopy(copy) => self.start_copy(warp, copy, active, pc)?,
                Op::CommitCopies => warp.copies.commit(active),
                Op::AwaitCopies(spared) => self.await_copies(warp, *spared, active)?,
                Op::Fence(scope) => self.ordering.fence(warp.first_thread, active, *scope),
                Op::ActiveMask(result) => {
                    lanes(active).for_each(|lane| warp.storage.rows[*result][lane] = active.into())
                }
                Op::Branch(target) if active == mask => {
                    pc = *target;
                    continue;
                }
                _ => {
                    warp.resume(pc + 1, mask & !active);
                    return self
                        .leave_path(warp, Path { pc, mask: active, deferred: false })
                        .map(|()| Turn::Keep);
                }
            }
            pc += 1;
        }
        warp.resume(pc, mask);
        Ok(Turn::Keep)
    }

    /// Executes an instruction after which the lanes of `path` do not simply go on to the next.
    fn leave_path(&mut self, warp: &mut Warp, path: Path) -> Result<()> {
        match &self.kernel.code[path.pc].op {
            Op::Branch(target) => warp.resume(*target, path.mask),
            Op::BranchIndexed(index, targets) => {
                let indices = warp.storage.rows[*index].map(|index| index as u32 as usize);
                let outside = select(path.mask, |lane| indices[lane] >= targets.len());
                if outside != 0 {
                    let text = "the index is outside the table of branch targets";
                    return Err(self.fault(
                        Status::IllegalInstruction,
                        warp.thread(outside),
                        path.pc,
                        text,
                    ));
                }
                lanes(path.mask).for_each(|lane| warp.resume(targets[indices[lane]], 1 << lane));
            }
            Op::Barrier(_) => warp.at_barrier.push(path),
            Op::Collective(_) => {
                warp.at_collective.push(path);
                self.complete_collectives(warp)?;
            }
            Op::Exit => {
                warp.live &= !path.mask;
                self.complete_collectives(warp)?;
            }
            _ => {
                return Err(self.fault(
                    Status::LaunchFailed,
                    warp.thread(path.mask),
                    path.pc,
                    "trapped",
                ));
            }
        }
        Ok(())
    }
}
