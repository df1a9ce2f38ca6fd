//! All that a call settles apart from data: types, scalars and sizes. The backward runs on it too.

use smallvec::SmallVec;

use super::interface::{AxisKind, Extent, Interface, TypeRef};
use crate::element::DType;
use crate::error::Site;
use crate::tensor::Dims;

/// One call's types, scalars and sizes. It borrows nothing, so it can outlive the call.
#[derive(Clone)]
pub(crate) struct Binding {
    pub(super) interface: &'static Interface,
    pub(super) site: Site,
    pub(super) dtypes: SmallVec<[DType; 16]>,
    /// For each argument, a scalar's bits or a tensor parameter's number of items.
    pub(super) words: SmallVec<[u64; 8]>,
    pub(super) axes: SmallVec<[AxisState; 8]>,
    /// The runs that axes and stretches point into.
    pub(super) members: SmallVec<[usize; 12]>,
    pub(super) stretches: SmallVec<[Stretch; 3]>,
}

#[derive(Clone, Copy)]
pub(super) struct AxisState {
    /// Negative until it is bound. A group's is the product of its members', an `Each` axis's their sum.
    size: i64,
    /// A group's members, or an `Each` axis's size in each item and then their running sums.
    pub(super) start: u32,
    pub(super) length: Option<u32>,
    pub(super) source: Option<Source>,
}

/// The argument that gave a size or a rank, for messages.
#[derive(Clone, Copy)]
pub(super) struct Source {
    pub(super) param: u16,
    /// Absent for a list's length. For a group, this is its first member.
    pub(super) axis: Option<u8>,
}

/// The sizes that an input has where its signature says `Broadcast<[group]>`.
#[derive(Clone, Copy)]
pub(super) struct Stretch {
    pub(super) param: u16,
    pub(super) position: u16,
    pub(super) group: u32,
    pub(super) start: u32,
    /// The input's axis at which they begin.
    pub(super) axis: u8,
}

impl AxisState {
    pub(super) const UNBOUND: Self = Self { size: -1, start: 0, length: None, source: None };

    #[inline]
    pub(super) fn size(&self) -> Option<usize> {
        usize::try_from(self.size).ok()
    }

    /// No size is above `isize::MAX`.
    #[inline]
    pub(super) fn set_size(&mut self, size: usize) {
        self.size = size as i64;
    }
}

impl Binding {
    pub(super) fn new(interface: &'static Interface, dtypes: &[DType], site: Site) -> Self {
        Self {
            interface,
            site,
            dtypes: SmallVec::from_slice(dtypes),
            words: SmallVec::new(),
            axes: SmallVec::from_elem(AxisState::UNBOUND, interface.axes.len()),
            members: SmallVec::new(),
            stretches: SmallVec::new(),
        }
    }

    #[inline]
    pub(super) fn dtype(&self, ty: TypeRef) -> DType {
        ty.resolve(&self.dtypes)
    }

    /// An axis that only an absent input has is empty.
    #[inline]
    pub(super) fn size(&self, axis: usize) -> usize {
        self.axes[axis].size().unwrap_or(0)
    }

    #[inline]
    pub(super) fn word(&self, param: usize, element: usize) -> u64 {
        self.words[self.interface.params[param].argument + element]
    }

    /// How many tensors were given for a parameter.
    #[inline]
    pub(super) fn items(&self, param: usize) -> usize {
        self.word(param, 0) as usize
    }

    /// The sizes of a group's members, or of an `Each` axis in each item.
    #[inline]
    pub(super) fn members(&self, axis: usize) -> &[usize] {
        let state = &self.axes[axis];
        let length = state.size().and(state.length).unwrap_or(0);
        &self.members[state.start as usize..][..length as usize]
    }

    /// The sum of an `Each` axis's sizes before each item, and after the last.
    pub(super) fn item_starts(&self, axis: usize) -> &[usize] {
        match self.members(axis).len() {
            0 => &[0],
            items => &self.members[self.axes[axis].start as usize + items..][..=items],
        }
    }

    #[inline]
    pub(super) fn stretched(&self, stretch: &Stretch) -> &[usize] {
        let rank = self.axes[stretch.group as usize].length.unwrap_or(0);
        &self.members[stretch.start as usize..][..rank as usize]
    }

    /// The sizes that an input has for the `Broadcast` extent at `position`.
    pub(super) fn stretched_at(&self, param: usize, position: usize) -> &[usize] {
        let is_it = |stretch: &&Stretch| {
            (usize::from(stretch.param), usize::from(stretch.position)) == (param, position)
        };
        self.stretches.iter().find(is_it).map_or(&[], |stretch| self.stretched(stretch))
    }

    /// Appends the sizes that `extent` stands for, with a broadcast group at its full size.
    #[inline]
    pub(super) fn expand(&self, extent: Extent, item: usize, shape: &mut Dims) {
        match extent {
            Extent::Literal(size) => shape.push(size),
            Extent::Axis(axis) | Extent::Broadcast(axis) => match self.interface.axes[axis].kind {
                AxisKind::Group { .. } => {
                    self.members(axis).iter().for_each(|&size| shape.push(size))
                }
                AxisKind::Each => shape.push(self.members(axis).get(item).copied().unwrap_or(0)),
                _ => shape.push(self.size(axis)),
            },
        }
    }

    #[inline]
    pub(super) fn output_shape(&self, output: usize) -> Dims {
        let mut shape = Dims::new();
        for &extent in self.interface.outputs[output].shape {
            self.expand(extent, 0, &mut shape);
        }
        shape
    }

    /// The axes of an input that its first `extents` extents stand for.
    pub(super) fn leading_shape(&self, param: usize, item: usize, extents: usize) -> Dims {
        let mut shape = Dims::new();
        for (position, &extent) in self.interface.extents(param).iter().enumerate().take(extents) {
            match extent {
                Extent::Broadcast(_) => shape.extend_from_slice(self.stretched_at(param, position)),
                _ => self.expand(extent, item, &mut shape),
            }
        }
        shape
    }

    pub(super) fn input_shape(&self, param: usize, item: usize) -> Dims {
        self.leading_shape(param, item, usize::MAX)
    }

    /// Whether every output, by the axes bound so far, has no element.
    pub(super) fn outputs_empty(&self) -> bool {
        self.interface.outputs.iter().all(|output| {
            output.shape.iter().any(|&extent| match extent {
                Extent::Literal(size) => size == 0,
                Extent::Axis(axis) | Extent::Broadcast(axis) => self.axes[axis].size() == Some(0),
            })
        })
    }

    /// How many of a group's last members each broadcast input has either all of or none of.
    pub(super) fn broadcast_tail(&self, group: usize) -> usize {
        let full = self.members(group);
        if full.contains(&0) {
            return 0;
        }
        let tail = |stretch: &Stretch| {
            let mut kept = None;
            let alike = |&(&own, &full): &(&usize, &usize)| {
                full == 1 || *kept.get_or_insert(own == full) == (own == full)
            };
            self.stretched(stretch).iter().zip(full).rev().take_while(alike).count()
        };
        let stretches = self.stretches.iter().filter(|stretch| stretch.group as usize == group);
        stretches.map(tail).min().unwrap_or(full.len())
    }
}
