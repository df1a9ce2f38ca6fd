//! Binds a call's arguments to the op's interface, or says what does not fit.

use smallvec::SmallVec;

use super::arg::Arg;
use super::binding::{Binding, Source, Stretch};
use super::interface::{AxisChoice, AxisKind, Extent, ParamKind, Passing, TypeRef};
use super::mismatch::{Item, Mismatch};
use crate::error::Result;
use crate::tensor::{Dims, check_shape, wrap};

/// Marks the size of an item that has not been seen yet.
const UNSEEN: usize = usize::MAX;

/// What came of sharing out a rank among extents.
#[derive(PartialEq)]
enum Solution {
    Solved,
    /// Two groups still have no rank.
    Open,
    Impossible,
}

impl Binding {
    /// Binds all that the arguments give. `ranks` holds each stated rank, with its axis.
    pub(super) fn bind_arguments(
        &mut self,
        args: &[Arg<'_>],
        ranks: &[(usize, usize)],
    ) -> Result<()> {
        let mut binder = Binder { binding: self, args };
        binder.run(ranks).map_err(|mismatch| mismatch.explain(self, args))
    }
}

struct Binder<'a> {
    binding: &'a mut Binding,
    args: &'a [Arg<'a>],
}

impl<'a> Binder<'a> {
    fn run(&mut self, ranks: &[(usize, usize)]) -> Result<(), Mismatch> {
        let interface = self.binding.interface;
        for &(axis, rank) in ranks {
            self.binding.axes[axis].set_size(rank.min(isize::MAX as usize));
        }
        let mut open = SmallVec::<[usize; 8]>::new();
        for (param, spec) in interface.params.iter().enumerate() {
            match spec.kind {
                ParamKind::Scalar { ty, length } => {
                    for element in 0..length.unwrap_or(1) {
                        self.push_scalar(param, element, ty)?;
                    }
                }
                ParamKind::Axis(_) => {
                    self.push_scalar(param, 0, None)?;
                    // It goes first, since it tells the tensors' groups apart.
                    open.insert(0, param);
                }
                ParamKind::Tensor(ref tensor) => {
                    let items = self.arg(param).items();
                    self.binding.words.push(items as u64);
                    if let Passing::List(length) = tensor.passing {
                        self.bind_size(length, items, Item { param, item: 0 }, None)?;
                    }
                    if items > 0 {
                        open.push(param);
                    }
                }
            }
        }
        // One argument can give a rank that another needs, in either order.
        while let Some(&first) = open.first() {
            let mut waiting = 0;
            for turn in 0..open.len() {
                let param = open[turn];
                let is_bound = match &interface.params[param].kind {
                    ParamKind::Axis(choice) => self.bind_choice(param, choice)?,
                    _ => self.bind_tensors(param)?,
                };
                if !is_bound {
                    open[waiting] = param;
                    waiting += 1;
                }
            }
            if waiting == open.len() {
                return Err(Mismatch::Ambiguous { param: first });
            }
            open.truncate(waiting);
        }
        self.bind_stretches()?;
        self.check_empty_lists()
    }

    #[inline]
    fn arg(&self, param: usize) -> &'a Arg<'a> {
        &self.args[self.binding.interface.params[param].argument]
    }

    fn push_scalar(
        &mut self,
        param: usize,
        element: usize,
        ty: Option<TypeRef>,
    ) -> Result<(), Mismatch> {
        let dtype = ty.map(|ty| self.binding.dtype(ty));
        let is_float = dtype.is_some_and(|dtype| dtype.is_float());
        let word = match self.args[self.binding.interface.params[param].argument + element] {
            Arg::Float(value) if is_float => value.to_bits(),
            Arg::Int(value) if is_float => (value as f64).to_bits(),
            Arg::Int(value) if dtype.is_none_or(|dtype| dtype.holds(value)) => value as u64,
            Arg::Usize(value) if i64::try_from(value).is_ok() => value as u64,
            _ => return Err(Mismatch::Scalar { param, element, dtype }),
        };
        self.binding.words.push(word);
        Ok(())
    }

    fn bind_choice(&mut self, param: usize, choice: &AxisChoice) -> Result<bool, Mismatch> {
        let reference = self.arg(choice.reference);
        if reference.items() == 0 {
            return Err(Mismatch::NoItems { param: choice.reference });
        }
        let rank = reference.shape(0).len().saturating_add_signed(choice.more);
        let mismatch = || Mismatch::Choice { param, rank };
        let axis = wrap(self.binding.word(param, 0) as i64, rank).ok_or_else(mismatch)?;
        let sides = [
            self.solve(&choice.shape[..choice.position], axis, choice.reference),
            self.solve(&choice.shape[choice.position + 1..], rank - 1 - axis, choice.reference),
        ];
        if sides.contains(&Solution::Impossible) {
            return Err(mismatch());
        }
        Ok(!sides.contains(&Solution::Open))
    }

    /// Gives the one group among `extents` that has no rank yet what the others leave of `rank`.
    fn solve(&mut self, extents: &[Extent], rank: usize, param: usize) -> Solution {
        let (mut known, mut unknown, mut uses) = (0_usize, None, 0);
        for &extent in extents {
            match self.binding.interface.group_of(extent) {
                None => known = known.saturating_add(1),
                Some(group) => match self.binding.group_rank(group) {
                    Some(rank) => known = known.saturating_add(rank),
                    None if *unknown.get_or_insert(group) == group => uses += 1,
                    None => return Solution::Open,
                },
            }
        }
        let left = match (rank.checked_sub(known), uses) {
            (Some(0), 0) => return Solution::Solved,
            (Some(left), 1) => left,
            (Some(left), 2..) if left % uses == 0 => left / uses,
            _ => return Solution::Impossible,
        };
        if let Some(group) = unknown {
            let state = &mut self.binding.axes[group];
            state.length = Some(left as u32);
            state.source = Some(Source { param: param as u16, axis: None });
            if let AxisKind::Group { rank: Some(axis) } = self.binding.interface.axes[group].kind {
                self.binding.axes[axis].set_size(left);
            }
        }
        Solution::Solved
    }

    fn bind_tensors(&mut self, param: usize) -> Result<bool, Mismatch> {
        let (arg, extents) = (self.arg(param), self.binding.interface.extents(param));
        for item in 0..arg.items() {
            let (at, shape) = (Item { param, item }, arg.shape(item));
            if arg.tensors().is_empty() {
                check_shape(shape).map_err(|_| Mismatch::Impossible(shape.to_vec()))?;
            }
            match self.solve(extents, shape.len(), param) {
                Solution::Solved => self.bind_shape(at, extents, shape)?,
                Solution::Open => return Ok(false),
                Solution::Impossible => return Err(Mismatch::Rank(at)),
            }
        }
        Ok(true)
    }

    /// The ranks of `extents` are known, and add up to that of `shape`.
    fn bind_shape(
        &mut self,
        at: Item,
        extents: &[Extent],
        shape: &[usize],
    ) -> Result<(), Mismatch> {
        let mut axis = 0;
        for (position, &extent) in extents.iter().enumerate() {
            let group = self.binding.interface.group_of(extent);
            let rank = group.and_then(|group| self.binding.group_rank(group)).unwrap_or(1);
            let sizes = &shape[axis..axis + rank];
            match extent {
                Extent::Literal(size) if size == sizes[0] => {}
                Extent::Literal(needed) => return Err(Mismatch::Literal { at, axis, needed }),
                Extent::Broadcast(group) => self.note_stretch(at, position, group, axis, sizes)?,
                Extent::Axis(name) => match self.binding.interface.axes[name].kind {
                    AxisKind::Group { .. } => self.bind_group(name, sizes, at, axis)?,
                    AxisKind::Each => self.bind_each(name, sizes[0], at, axis)?,
                    _ => self.bind_size(name, sizes[0], at, Some(axis))?,
                },
            }
            axis += rank;
        }
        Ok(())
    }

    #[inline]
    fn bind_size(
        &mut self,
        name: usize,
        size: usize,
        at: Item,
        axis: Option<usize>,
    ) -> Result<(), Mismatch> {
        let state = &mut self.binding.axes[name];
        match state.size() {
            None => {
                state.set_size(size);
                state.source = Some(at.source(axis));
                Ok(())
            }
            Some(bound) if bound == size => Ok(()),
            Some(needed) => Err(Mismatch::Size { at, axis, name, needed, source: state.source }),
        }
    }

    fn bind_group(
        &mut self,
        name: usize,
        sizes: &[usize],
        at: Item,
        axis: usize,
    ) -> Result<(), Mismatch> {
        if self.binding.axes[name].size().is_none() {
            self.define_group(name, sizes, at.source(Some(axis)));
            return Ok(());
        }
        let (members, source) = (self.binding.members(name), self.binding.axes[name].source);
        match members.iter().zip(sizes).position(|(bound, size)| bound != size) {
            None => Ok(()),
            Some(member) => Err(Mismatch::Size {
                at,
                axis: Some(axis + member),
                name,
                needed: members[member],
                source: source.map(|source| source.member(member)),
            }),
        }
    }

    fn define_group(&mut self, name: usize, sizes: &[usize], source: Source) {
        let start = self.push_members(sizes);
        let state = &mut self.binding.axes[name];
        (state.start, state.length, state.source) = (start, Some(sizes.len() as u32), Some(source));
        state.set_size(sizes.iter().product());
    }

    fn push_members(&mut self, sizes: &[usize]) -> u32 {
        let start = self.binding.members.len() as u32;
        sizes.iter().for_each(|&size| self.binding.members.push(size));
        start
    }

    fn bind_each(
        &mut self,
        name: usize,
        size: usize,
        at: Item,
        axis: usize,
    ) -> Result<(), Mismatch> {
        let items = self.arg(at.param).items();
        let Binding { axes, members, .. } = &mut *self.binding;
        let state = &mut axes[name];
        if state.length.is_none() {
            (state.start, state.length) = (members.len() as u32, Some(items as u32));
            state.source = Some(at.source(Some(axis)));
            members.resize(members.len() + items, UNSEEN);
            members.resize(members.len() + items + 1, 0);
        }
        let (sizes, starts) = members[state.start as usize..].split_at_mut(items);
        match sizes[at.item] {
            UNSEEN => {
                let total = starts[at.item] + size;
                if total > isize::MAX as usize {
                    return Err(Mismatch::Impossible(vec![total]));
                }
                (sizes[at.item], starts[at.item + 1]) = (size, total);
                state.set_size(total);
                Ok(())
            }
            bound if bound == size => Ok(()),
            needed => Err(Mismatch::Size { at, axis: Some(axis), name, needed, source: None }),
        }
    }

    fn note_stretch(
        &mut self,
        at: Item,
        position: usize,
        group: usize,
        axis: usize,
        sizes: &[usize],
    ) -> Result<(), Mismatch> {
        if at.item > 0 {
            // All items of a list stretch alike.
            let first = self.binding.stretched_at(at.param, position);
            let Some(member) = first.iter().zip(sizes).position(|(first, size)| first != size)
            else {
                return Ok(());
            };
            let (axis, needed) = (Some(axis + member), first[member]);
            return Err(Mismatch::Size {
                at,
                axis,
                name: group,
                needed,
                source: Some(at.source(axis)),
            });
        }
        self.binding.axes[group].length = Some(sizes.len() as u32);
        let start = self.push_members(sizes);
        let (param, position, group) = (at.param as u16, position as u16, group as u32);
        self.binding.stretches.push(Stretch { param, position, group, start, axis: axis as u8 });
        Ok(())
    }

    /// A group that an input has whole is settled. Any other takes each size that is not 1.
    fn bind_stretches(&mut self) -> Result<(), Mismatch> {
        for turn in 0..self.binding.stretches.len() {
            let stretch = self.binding.stretches[turn];
            let group = stretch.group as usize;
            if self.binding.axes[group].size().is_none() {
                let sizes = self.binding.widest(group, &stretch);
                check_shape(&sizes).map_err(|_| Mismatch::Impossible(sizes.to_vec()))?;
                self.define_group(
                    group,
                    &sizes,
                    Source { param: stretch.param, axis: Some(stretch.axis) },
                );
            }
            let mut pairs =
                self.binding.stretched(&stretch).iter().zip(self.binding.members(group));
            if let Some(member) = pairs.position(|(&own, &full)| own != full && own != 1) {
                return Err(Mismatch::Broadcast { stretch, member });
            }
        }
        Ok(())
    }

    /// An empty list is in order if other arguments give its items' axes.
    fn check_empty_lists(&self) -> Result<(), Mismatch> {
        let Binding { interface, axes, .. } = &*self.binding;
        let is_unknown = |&extent: &Extent| match extent {
            Extent::Literal(_) => false,
            Extent::Axis(axis) | Extent::Broadcast(axis) => {
                interface.axes[axis].kind != AxisKind::Each && axes[axis].size().is_none()
            }
        };
        for (param, tensor) in interface.tensors() {
            if matches!(tensor.passing, Passing::List(_))
                && self.binding.items(param) == 0
                && tensor.shape.iter().any(is_unknown)
            {
                return Err(Mismatch::NoItems { param });
            }
        }
        Ok(())
    }
}

impl Binding {
    #[inline]
    pub(super) fn group_rank(&self, group: usize) -> Option<usize> {
        match (self.axes[group].length, self.interface.axes[group].kind) {
            (Some(length), _) => Some(length as usize),
            (None, AxisKind::Group { rank: Some(axis) }) => self.axes[axis].size(),
            (None, _) => None,
        }
    }

    /// For each member of a group, the first size other than 1 that a broadcast input has.
    fn widest(&self, group: usize, first: &Stretch) -> Dims {
        let mut sizes = Dims::from_slice(self.stretched(first));
        for stretch in self.stretches.iter().filter(|stretch| stretch.group as usize == group) {
            for (size, &own) in sizes.iter_mut().zip(self.stretched(stretch)) {
                if *size == 1 {
                    *size = own;
                }
            }
        }
        sizes
    }
}
