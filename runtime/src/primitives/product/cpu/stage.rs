//! How the part of a factor that a task needs is laid out in the task's own memory.
//!
//! A stage is padded with zeros and has the compute type. Loops that slide along the same line
//! share an axis of it, so the taps of a window seldom cost a copy each.

use smallvec::SmallVec;

use super::super::Move;
use super::blocks::{Block, Blocks};
use super::copy::{Span, Spans};
use super::{Class, LINE, WIDEST};

#[derive(Clone, Default)]
pub(super) struct Stage {
    /// Innermost first.
    axes: SmallVec<[Axis; 6]>,
    members: SmallVec<[Member; 8]>,
    /// Where the element of a block's first position lies.
    pub(super) origin: usize,
    /// The elements to reserve, with room for a vector that begins at the last.
    pub(super) len: usize,
}

#[derive(Clone, Copy)]
struct Axis {
    /// One step along it, in the factor.
    step: Move,
    count: usize,
    pitch: usize,
}

/// A loop that moves along an axis of the stage, by `pace` at a time.
#[derive(Clone, Copy)]
struct Member {
    class: Class,
    at: usize,
    extent: usize,
    axis: usize,
    pace: i64,
}

impl Stage {
    /// The positions of a block of the class `lanes` become neighbours. Elements have `bytes` bytes.
    pub(super) fn new(
        cuts: &[Blocks; 4],
        factor: usize,
        lanes: Option<Class>,
        bytes: usize,
    ) -> Self {
        let step = |member: &Member| cuts[member.class as usize].loops[member.at].moves[factor];
        let members = |class: Class| {
            let blocks = &cuts[class as usize];
            let member =
                move |at| Member { class, at, extent: blocks.extent(at), axis: 0, pace: 1 };
            blocks.moving().rev().map(member)
        };
        let mut stage = Self::default();
        for member in lanes.into_iter().flat_map(members) {
            let continues = |axis: &Axis| axis.step.times(axis.count as i64) == step(&member);
            match stage.axes.last().filter(|axis| continues(axis)) {
                Some(axis) => stage.join(member, stage.axes.len() - 1, axis.count as i64),
                None => stage.begin_axis(member, step(&member), 1),
            }
        }
        // Any other axis of the lanes would leave gaps between them, were it longer.
        let (lane_axes, first_open) = (stage.axes.len(), stage.axes.len().saturating_sub(1));
        let others = Class::ALL.into_iter().filter(|&class| Some(class) != lanes).flat_map(members);
        let mut others: SmallVec<[Member; 8]> = others.filter(|it| !step(it).is_still()).collect();
        others.sort_by_key(|member| step(member).stride.unsigned_abs());
        for member in others {
            let step = step(&member);
            let shared = (first_open..stage.axes.len()).find_map(|at| {
                let axis = &stage.axes[at];
                let pace = step.multiple_of(&axis.step)?;
                // Rows that merely follow each other are joined only if that is a good pitch.
                let run = stage.axes[..=at].iter().map(|axis| axis.count).product();
                let is_apart = at < lane_axes.max(1) && pitch_for(run, bytes) != run;
                (pace.unsigned_abs() + u64::from(is_apart) <= axis.count as u64)
                    .then_some((at, pace))
            });
            match shared {
                Some((axis, pace)) => stage.join(member, axis, pace),
                None if step.stride < 0 => stage.begin_axis(member, step.times(-1), -1),
                None => stage.begin_axis(member, step, 1),
            }
        }

        let mut pitch = 1;
        for (at, axis) in stage.axes.iter_mut().enumerate() {
            axis.pitch = if at == lane_axes.max(1) { pitch_for(pitch, bytes) } else { pitch };
            pitch = axis.pitch * axis.count;
        }
        stage.len = (pitch + WIDEST).next_multiple_of(WIDEST);
        let behind = |member: &Member| {
            let steps = member.pace.min(0).unsigned_abs() as usize * (member.extent - 1);
            steps * stage.axes[member.axis].pitch
        };
        stage.origin = stage.members.iter().map(behind).sum();
        stage
    }

    fn begin_axis(&mut self, member: Member, step: Move, pace: i64) {
        self.axes.push(Axis { step, count: 1, pitch: 0 });
        self.join(member, self.axes.len() - 1, pace);
    }

    fn join(&mut self, member: Member, axis: usize, pace: i64) {
        self.axes[axis].count += pace.unsigned_abs() as usize * (member.extent - 1);
        self.members.push(Member { axis, pace, ..member });
    }

    /// The stride of a loop in the stage.
    pub(super) fn stride(&self, class: Class, at: usize) -> isize {
        let member = self.members.iter().find(|member| (member.class, member.at) == (class, at));
        member.map_or(0, |member| member.pace as isize * self.axes[member.axis].pitch as isize)
    }

    /// The copy that fills the stage for full blocks.
    pub(super) fn spans(&self) -> Spans {
        let span = |axis: &Axis| Span { count: axis.count, from: axis.step, to: axis.pitch as _ };
        self.axes.iter().map(span).collect()
    }

    /// The copy for some blocks, and where in the stage it begins. `start` moves from their first
    /// position to where it begins in the factor.
    pub(super) fn spans_for(
        &self,
        cuts: &[Blocks; 4],
        blocks: &[Block; 4],
        start: &mut Move,
    ) -> (Spans, usize) {
        let (mut spans, mut origin) = (self.spans(), self.origin);
        spans.iter_mut().for_each(|span| span.count = 1);
        for member in &self.members {
            let class = member.class as usize;
            let reach = member.pace * (cuts[class].extent_in(&blocks[class], member.at) as i64 - 1);
            let axis = &self.axes[member.axis];
            spans[member.axis].count += reach.unsigned_abs() as usize;
            if reach < 0 {
                start.advance(&axis.step, reach);
                origin -= reach.unsigned_abs() as usize * axis.pitch;
            }
        }
        (spans, origin)
    }
}

/// Long rows start on a cache line, and at a distance that spreads them over the cache's sets.
pub(super) fn pitch_for(run: usize, bytes: usize) -> usize {
    let line = LINE / bytes;
    match run.div_ceil(line) {
        ..=2 => run,
        lines if lines.is_multiple_of(4) => (lines + 1) * line,
        lines => lines * line,
    }
}
