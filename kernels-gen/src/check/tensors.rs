//! Building tensors, copying them, and converting between them and arrays.

use syn::Result;

use super::index::MAX_ARRAY;
use super::reduce::Walk;
use super::types::Type;
use super::value::{Closure, Dim, Scalar, Source, Tensor, Val};
use super::{At, Checker};
use crate::ir::{Loop, Role, Stmt, Value, Write};
use crate::parse::{bail, spell_expr};

/// The code for one position, given an index on each axis.
pub type Body<'a, R> = &'a mut dyn FnMut(&mut Checker, &[Value]) -> Result<R>;

impl Checker {
    /// `tensor(|n: N, ..| value)`
    pub(super) fn tensor(&mut self, closure: &Closure) -> Result<Val> {
        let dims = self.closure_axes(closure)?;
        self.build(&dims, &closure.syntax, &mut |this, index| {
            this.at_indices(closure, &dims, index)
        })
    }

    /// A tensor, or a tuple of them, whose value at each position of `dims` is that of `body`.
    pub(super) fn build(&mut self, dims: &[Dim], at: At, body: Body<Val>) -> Result<Val> {
        let mut targets: Option<Val> = None;
        let mut allocations = Vec::new();
        let (nest, ()) = self.nested(|this| {
            this.for_each(dims, true, &mut |this, index| {
                let value = body(this, index)?;
                let targets = match &mut targets {
                    Some(targets) => targets,
                    None => targets.insert(this.targets_for(dims, &value, &mut allocations, at)?),
                };
                this.fill(targets, index, value, true, at)
            })
        })?;
        self.block_mut().extend(allocations.into_iter().chain(nest));
        Ok(targets.unwrap_or(Val::UNIT))
    }

    pub(super) fn targets_for(
        &mut self,
        dims: &[Dim],
        value: &Val,
        allocations: &mut Vec<Stmt>,
        at: At,
    ) -> Result<Val> {
        if let Val::Tuple(items) = value
            && !items.is_empty()
        {
            let targets = items.iter().map(|item| self.targets_for(dims, item, allocations, at));
            return Ok(Val::Tuple(targets.collect::<Result<_>>()?));
        }
        let (inner, ty) = self.layout(value, at)?;
        let shape = [dims, &inner].concat();
        let target = self.append_to(allocations, |this| this.allocate(shape, ty, false, at))?;
        Ok(Val::Tensor(Tensor { carries: value.carries(), ..target }))
    }

    pub(super) fn fill(
        &mut self,
        target: &mut Val,
        index: &[Value],
        value: Val,
        is_only: bool,
        at: At,
    ) -> Result<()> {
        match (target, value) {
            (Val::Tuple(targets), Val::Tuple(items)) if targets.len() == items.len() => {
                let mut pairs = targets.iter_mut().zip(items);
                pairs.try_for_each(|(target, item)| self.fill(target, index, item, false, at))
            }
            (Val::Tensor(target), value) => {
                target.carries.take_if(|dim| value.carries().as_ref() != Some(dim));
                let rest = self.select_all(target, index);
                if is_only && self.join_in_place(&value, &rest) {
                    return Ok(());
                }
                self.write(&rest, &value, Write::Once, at)
            }
            (_, value) => bail!(at, "this gives {} at some positions only", value.noun()),
        }
    }

    /// A new local tensor, without the statement that allocates it.
    pub(super) fn local(&mut self, shape: Vec<Dim>, ty: Type, at: At) -> Result<Tensor> {
        let extents = self.extents(&shape, at)?;
        let buffer = self.new_buffer("tensor", ty, extents, Role::Local);
        Ok(Tensor::new(Source::Buffer(buffer), shape, ty))
    }

    pub(super) fn allocate(
        &mut self,
        shape: Vec<Dim>,
        ty: Type,
        zeroed: bool,
        at: At,
    ) -> Result<Tensor> {
        let tensor = self.local(shape, ty, at)?;
        self.block_mut().extend(tensor.buffer().map(|buffer| Stmt::Alloc { buffer, zeroed }));
        Ok(tensor)
    }

    /// A new local tensor with the elements of `value`.
    pub(super) fn copy(&mut self, value: &Val, at: At) -> Result<Tensor> {
        let (shape, ty) = self.layout(value, at)?;
        let target = self.allocate(shape, ty, false, at)?;
        self.write(&target, value, Write::Once, at)?;
        Ok(Tensor { carries: value.carries(), ..target })
    }

    pub(super) fn select_all(&mut self, tensor: &Tensor, index: &[Value]) -> Tensor {
        index.iter().fold(tensor.clone(), |view, &position| self.select(&view, 0, position))
    }

    /// Stores every element of `value` into a view of the same shape and type.
    pub(super) fn write(
        &mut self,
        target: &Tensor,
        value: &Val,
        write: Write,
        at: At,
    ) -> Result<()> {
        let (shape, ty) = self.layout(value, at)?;
        self.same_shape(&target.shape, &shape, at, "this value")?;
        self.expect(target.ty, ty, at, "an element")?;
        self.write_unchecked(target, value, write, at)
    }

    pub(super) fn write_unchecked(
        &mut self,
        target: &Tensor,
        value: &Val,
        write: Write,
        at: At,
    ) -> Result<()> {
        match value {
            Val::Array(items) => items.iter().enumerate().try_for_each(|(position, item)| {
                let position = self.i64(position as i64);
                let rest = self.select(target, 0, position);
                self.write_unchecked(&rest, item, write, at)
            }),
            _ => self.for_each(&target.shape, true, &mut |this, index| {
                let element = match value {
                    Val::Tensor(source) => Val::Tensor(this.select_all(source, index)),
                    scalar => scalar.clone(),
                };
                let element = this.as_scalar(element, at)?.value;
                let place = this.select_all(target, index);
                if let Some(buffer) = place.buffer() {
                    this.store(buffer, place.index(), element, write);
                }
                Ok(())
            }),
        }
    }

    /// Runs `body` at each position of `dims`. Short literal axes are unrolled if `unroll` says so.
    pub(super) fn for_each(&mut self, dims: &[Dim], unroll: bool, body: Body<()>) -> Result<()> {
        let mut walks = Walk::over(self, dims);
        if !unroll {
            walks.iter_mut().for_each(|walk| walk.unrolled = None);
        }
        self.nest(&walks, &mut Vec::new(), &mut |this, leaves| {
            let index = this.assemble(dims, leaves);
            body(this, &index)
        })
    }

    fn nest(&mut self, walks: &[Walk], index: &mut Vec<Value>, body: Body<()>) -> Result<()> {
        let Some((walk, inner)) = walks.split_first() else { return body(self, index) };
        let mut visit = |this: &mut Self, position: Value| {
            index.push(position);
            this.nest(inner, index, body)?;
            index.pop();
            Ok(())
        };
        if let Some(positions) = walk.unrolled.clone() {
            return positions.into_iter().try_for_each(|position| {
                let position = self.i64(position);
                visit(self, position)
            });
        }
        let var = self.loop_variable(walk);
        let (body, ()) = self.nested(|this| visit(this, var))?;
        self.push(Stmt::For(Loop { var, range: walk.range, body, folds: Vec::new() }));
        Ok(())
    }

    /// The axes and the element type of a scalar, an array or a tensor.
    pub(super) fn layout(&mut self, value: &Val, at: At) -> Result<(Vec<Dim>, Type)> {
        match value {
            Val::Scalar(scalar) => Ok((Vec::new(), self.type_of(scalar.value))),
            Val::Tensor(tensor) => Ok((tensor.shape.clone(), tensor.ty)),
            Val::Array(items) => {
                let (mut shape, ty) = self.layout(&items[0], at)?;
                shape.insert(0, Dim::Literal(items.len() as i64));
                Ok((shape, ty))
            }
            Val::Option(_) => {
                bail!(at, "this gives an `Option`; add `.unwrap_or(..)` to get a value")
            }
            _ if value.is_unit() => bail!(at, "this gives no value; is there a `;` too many?"),
            other => bail!(at, "this gives {}, not a scalar, an array or a tensor", other.noun()),
        }
    }

    /// Refuses `what` unless its axes are the expected ones.
    pub(super) fn same_shape(
        &mut self,
        expected: &[Dim],
        found: &[Dim],
        at: At,
        what: &str,
    ) -> Result<()> {
        let mut agree = expected.len() == found.len();
        for (expected, found) in expected.iter().zip(found) {
            agree = agree && self.match_axes(expected, found, at)?;
        }
        if !agree {
            let (expected, found) = (self.describe_shape(expected), self.describe_shape(found));
            bail!(at, "{what} must have {expected}, but has {found}");
        }
        Ok(())
    }

    pub(super) fn as_scalar(&mut self, value: Val, at: At) -> Result<Scalar> {
        let text = || Some(spell_expr(at)).filter(|text| text.len() <= 40 && !text.contains('|'));
        let subject = || text().map_or("this".to_owned(), |text| format!("`{text}`"));
        match self.loaded(value) {
            Val::Scalar(scalar) => Ok(scalar),
            Val::Tensor(tensor) => bail!(
                at,
                "a scalar is needed here, but {} is a tensor with {} left; give an index for \
                 every axis",
                subject(),
                self.describe_shape(&tensor.shape)
            ),
            Val::Option(_) => bail!(
                at,
                "a scalar is needed here, but {} is an `Option`; add `.unwrap_or(..)`",
                subject()
            ),
            other if other.is_unit() => {
                bail!(
                    at,
                    "a scalar is needed here, but this gives no value; is there a `;` too many?"
                )
            }
            other => bail!(at, "a scalar is needed here, but {} is {}", subject(), other.noun()),
        }
    }

    pub(super) fn as_tensor(&mut self, value: Val, at: At) -> Result<Tensor> {
        match value {
            Val::Tensor(tensor) => Ok(tensor),
            other => self.copy(&other, at),
        }
    }

    /// The items of an array, or of a tensor whose first axis is a literal.
    pub(super) fn as_array(&mut self, value: Val, at: At) -> Result<Vec<Val>> {
        match &value {
            Val::Array(items) => Ok(items.clone()),
            Val::Tensor(tensor) => match tensor.shape.first() {
                Some(&Dim::Literal(length @ 1..=MAX_ARRAY)) => {
                    self.count_steps(length as usize, at)?;
                    let item = |position| {
                        let position = self.i64(position);
                        self.element(&value, position, at)
                    };
                    (0..length).map(item).collect()
                }
                _ => bail!(
                    at,
                    "an array is needed here, but this is a tensor with {}; only a literal axis \
                     of up to {MAX_ARRAY} gives one, or a literal range such as `x[[n, 0..4]]`",
                    self.describe_shape(&tensor.shape)
                ),
            },
            other => bail!(at, "an array is needed here, but this is {}", other.noun()),
        }
    }

    /// Whether a tensor is small enough, and of literal shape, to be held as scalars.
    pub(super) fn is_array_like(tensor: &Tensor) -> bool {
        let size = tensor.shape.iter().try_fold(1_i64, |size, dim| match dim {
            Dim::Literal(length) => size.checked_mul(*length),
            _ => None,
        });
        size.is_some_and(|size| (1..=64).contains(&size))
    }
}
