//! Random arguments for any signature.

use std::collections::BTreeMap;

use opsmith_gen::ir::{AxisId, DType, Extent, Ty};
use opsmith_gen::signature::{
    AxisKind, Bound, ParamKind, Passing, ScalarType, Signature, TensorParam,
};

use crate::evaluator::{Elements, Scalar};
use crate::random::Random;

#[derive(Clone, Debug)]
pub struct Size {
    pub total: i64,
    /// A group's members, or an `Each` axis's size in each item.
    pub members: Vec<i64>,
}

/// What the floats of a case are like.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Floats {
    Smooth,
    Positive,
    /// Few values, so that there are ties and zeros.
    Coarse,
    /// With NaN and infinities among them.
    Wild,
}

#[derive(Clone, Debug)]
pub struct Case {
    pub dtypes: Vec<DType>,
    /// The axes that the arguments give.
    pub axes: Vec<Option<Size>>,
    /// Those of them that have a size for each item of a list.
    pub ragged: Vec<AxisId>,
    /// The sizes that a parameter has for a broadcast group.
    pub stretched: BTreeMap<(usize, AxisId), Vec<i64>>,
    /// For each parameter. An absent tensor has no item, and scalars are one item.
    pub arguments: Vec<Elements>,
    pub floats: Floats,
}

impl Case {
    /// The axes in `required` get those sizes, and the seed settles the rest.
    pub fn new(signature: &Signature, seed: u64, required: &BTreeMap<AxisId, i64>) -> Self {
        let random = &mut Random::new(seed);
        let dtype = |bound: Bound| match (bound, random.one_in(4)) {
            (Bound::Num | Bound::Element, true) => DType::I64,
            _ => DType::F64,
        };
        let dtypes = signature.type_params.iter().map(|param| param.bound).map(dtype).collect();
        let floats = match seed % 8 {
            1 => Floats::Positive,
            2 | 5 => Floats::Coarse,
            7 => Floats::Wild,
            _ => Floats::Smooth,
        };
        let axes = vec![None; signature.axes.len()];
        let mut case = Self {
            dtypes,
            axes,
            ragged: Vec::new(),
            stretched: BTreeMap::new(),
            arguments: Vec::new(),
            floats,
        };
        let sizes: &[i64] = match random.below(8) {
            0 => &[0, 1, 2, 3],
            1 => &[1, 1, 2],
            2 | 3 => &[1, 2, 3, 9, 19, 37],
            _ => &[2, 3, 4, 5],
        };
        let mut items = vec![1; signature.params.len()];
        for (param, tensor) in signature.tensors() {
            items[param] = match tensor.passing {
                Passing::Optional => usize::from(!random.one_in(3)),
                Passing::List(length) => {
                    case.give(length, 1 + random.below(3) as i64, Vec::new()) as usize
                }
                _ => 1,
            };
            for &extent in tensor.shape.iter().filter(|_| items[param] > 0) {
                if let Extent::Axis(axis) | Extent::Broadcast(axis) = extent {
                    let mut size = || random.pick(sizes);
                    case.choose_size(signature, axis, items[param], &mut size, required);
                }
            }
        }
        case.choose_stretches(signature, &items, random);
        for (at, param) in signature.params.iter().enumerate() {
            let argument = match param.kind {
                ParamKind::Tensor(ref tensor) => {
                    (0..items[at]).map(|item| case.data(at, tensor, item, random)).collect()
                }
                ParamKind::Scalar { ty, length } => {
                    vec![(0..length.unwrap_or(1)).map(|_| case.scalar(ty, random)).collect()]
                }
                ParamKind::Axis(_) => Vec::new(),
            };
            case.arguments.push(argument);
        }
        case
    }

    pub fn dtype(&self, ty: Ty) -> DType {
        match ty {
            Ty::Fixed(dtype) => dtype,
            Ty::Param(position) => self.dtypes[position],
        }
    }

    /// Sizes an axis unless it has a size, and returns the one that it has.
    fn give(&mut self, axis: AxisId, total: i64, members: Vec<i64>) -> i64 {
        self.axes[axis.index()].get_or_insert(Size { total, members }).total
    }

    fn choose_size(
        &mut self,
        signature: &Signature,
        axis: AxisId,
        items: usize,
        size: &mut impl FnMut() -> i64,
        required: &BTreeMap<AxisId, i64>,
    ) {
        let drawn = size();
        match signature.axis(axis).kind {
            AxisKind::Group { rank } => {
                let count = (drawn + size()) % 3 + i64::from(rank.is_some() || drawn == 5);
                let count = rank.map_or(count, |rank| self.give(rank, count, Vec::new()));
                let member = |at| match at {
                    0 => required.get(&axis).copied().unwrap_or(size()),
                    _ => 1 + size() % 3,
                };
                let members: Vec<_> = (0..count).map(member).collect();
                self.give(axis, members.iter().product(), members)
            }
            AxisKind::Each { .. } => {
                self.ragged.push(axis);
                let members: Vec<_> = (0..items).map(|_| size() % 5).collect();
                self.give(axis, members.iter().sum(), members)
            }
            AxisKind::Rank => self.give(axis, 1 + drawn % 3, Vec::new()),
            _ => self.give(axis, required.get(&axis).copied().unwrap_or(drawn), Vec::new()),
        };
    }

    fn choose_stretches(&mut self, signature: &Signature, items: &[usize], random: &mut Random) {
        let extents: Vec<_> = signature
            .tensors()
            .filter(|&(param, _)| items[param] > 0)
            .flat_map(|(param, tensor)| tensor.shape.iter().map(move |&extent| (param, extent)))
            .collect();
        for (at, &(param, extent)) in extents.iter().enumerate() {
            let Extent::Broadcast(group) = extent else { continue };
            let is_given_elsewhere = extents
                .iter()
                .enumerate()
                .any(|(other, &(_, it))| it == Extent::Axis(group) || other > at && it == extent);
            let own = self.members(group).iter().enumerate().map(|(member, &full)| {
                let mut earlier = self.stretched.iter().filter(|((_, it), _)| *it == group);
                let is_given = is_given_elsewhere || earlier.any(|(_, own)| own[member] == full);
                if is_given && random.one_in(2) { 1 } else { full }
            });
            self.stretched.insert((param, group), own.collect());
        }
    }

    pub fn members(&self, axis: AxisId) -> &[i64] {
        self.axes[axis.index()].as_ref().map_or(&[], |size| &size.members)
    }

    /// The size of an extent in one item of a parameter.
    pub fn size(&self, param: usize, extent: Extent, item: usize) -> i64 {
        match extent {
            Extent::Literal(size) => size,
            Extent::Broadcast(group) => self.stretched[&(param, group)].iter().product(),
            Extent::Axis(axis) if self.ragged.contains(&axis) => self.members(axis)[item],
            Extent::Axis(axis) => self.axes[axis.index()].as_ref().map_or(0, |size| size.total),
            Extent::Value(_) => unreachable!("a signature has no computed extent"),
        }
    }

    pub fn describe(&self, signature: &Signature) -> String {
        let sizes = signature.axes.iter().zip(&self.axes).filter_map(|(axis, size)| {
            size.as_ref().map(|size| format!("{} = {} {:?}", axis.name, size.total, size.members))
        });
        let mut text = format!("{:?}, {}", self.floats, sizes.collect::<Vec<_>>().join(", "));
        for (param, items) in signature.params.iter().zip(&self.arguments) {
            let shown: Vec<_> = items.concat().iter().take(12).map(|it| it.float()).collect();
            text += &format!("\n  {} = {shown:.2?}", param.name);
        }
        text
    }

    fn data(
        &self,
        param: usize,
        tensor: &TensorParam,
        item: usize,
        random: &mut Random,
    ) -> Vec<Scalar> {
        let count = tensor.shape.iter().map(|&it| self.size(param, it, item)).product::<i64>();
        let dtype = self.dtype(tensor.ty);
        if dtype.is_float() {
            let float = |_| match (self.floats, random.below(12)) {
                (Floats::Positive, _) => random.between(0.05, 0.95),
                (Floats::Coarse, draw) => (draw % 5) as f64 * 0.5 - 1.0,
                (Floats::Wild, 0) => random.pick(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY]),
                _ => random.between(-1.5, 1.5),
            };
            return (0..count).map(float).map(|float| Scalar::Float(float, None)).collect();
        }
        // Integers are mostly indices, into whichever axis, or offsets.
        let sizes = self.axes.iter().flatten().map(|size| size.total.max(1));
        let end = if random.one_in(4) { random.pick_from(sizes) } else { sizes.min() };
        let (start, end) = (
            -i64::from(random.one_in(8)),
            end.unwrap_or(1).max(1 + i64::from(dtype == DType::Bool)),
        );
        let mut integers: Vec<_> =
            (0..count).map(|_| start + random.below((end - start) as usize) as i64).collect();
        if random.one_in(3) {
            integers.sort_unstable();
        }
        integers.into_iter().map(|integer| Scalar::Int(integer).cast(dtype)).collect()
    }

    fn scalar(&self, ty: ScalarType, random: &mut Random) -> Scalar {
        let dtype = if let ScalarType::Element(ty) = ty { self.dtype(ty) } else { DType::I64 };
        match dtype {
            DType::Bool => Scalar::Bool(random.one_in(2)),
            _ if !dtype.is_float() => Scalar::Int(random.pick(&[0, 1, 1, 1, 2, 2, 2, 3])),
            _ if self.floats == Floats::Coarse => Scalar::Float(0.5, None),
            _ => Scalar::Float(random.between(0.1, 0.9), None),
        }
    }

    /// Where a position of a group lies in a parameter that is broadcast over it.
    pub fn stretch(&self, param: usize, group: AxisId, position: i64) -> i64 {
        let own = self.stretched.get(&(param, group)).map_or(&[][..], Vec::as_slice);
        let (mut rest, mut stride, mut offset) = (position, 1, 0);
        for (&own, &full) in own.iter().zip(self.members(group)).rev() {
            offset += if own == 1 { 0 } else { rest % full.max(1) * stride };
            (rest, stride) = (rest / full.max(1), stride * own);
        }
        offset
    }

    /// How many of a group's last members each broadcast input has either all of or none of.
    pub fn broadcast_tail(&self, group: AxisId) -> usize {
        let full = self.members(group);
        let is_alike = |&tail: &usize| {
            self.stretched.iter().filter(|((_, it), _)| *it == group).all(|(_, own)| {
                let start = full.len() - tail;
                own[start..] == full[start..] || own[start..].iter().all(|&size| size == 1)
            })
        };
        (0..=full.len()).filter(|_| !full.contains(&0)).rfind(is_alike).unwrap_or(0)
    }
}
