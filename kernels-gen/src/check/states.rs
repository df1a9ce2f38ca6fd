//! Where a run-time loop keeps the variables that it assigns.
//!
//! A scalar is loaded when a step starts and stored when it ends. A tensor is written in place, so
//! every expression that would give a view of one gives a copy, which fusion mostly removes.

use syn::Result;

use super::value::{Dim, Optional, Tensor, Val};
use super::{At, Checker};
use crate::ir::{Block, BufferId, Write};
use crate::parse::bail;

/// An array of up to this many scalars is held as those. A longer one is written in place.
const MOST_SCALARS: i64 = 8;

pub enum Home {
    Scalar(Tensor),
    /// One that this loop or an outer one has opened.
    Tensor(Tensor),
    Array(Vec<Home>),
    Tuple(Vec<Home>),
    /// Whether there is a value, and that value.
    Option(Box<[Home; 2]>),
    /// An `Option` that stays `None`.
    Nothing,
}

impl Home {
    /// Whether it has room for each `Option` of a value.
    pub fn has_room_for(&self, value: &Val) -> bool {
        match (self, value) {
            (Self::Array(homes) | Self::Tuple(homes), Val::Array(items) | Val::Tuple(items)) => {
                homes.iter().zip(items).all(|(home, item)| home.has_room_for(item))
            }
            (home, Val::Option(Optional::Some(value) | Optional::Maybe(_, value))) => {
                matches!(home, Self::Option(homes) if homes[1].has_room_for(value))
            }
            _ => true,
        }
    }
}

/// What a loop does before its first step.
#[derive(Default)]
pub struct Setup {
    pub states: Vec<BufferId>,
    pub block: Block,
}

impl Checker {
    pub(super) fn is_open(&self, tensor: &Tensor) -> bool {
        tensor.buffer().is_some_and(|buffer| self.open_states.contains(&buffer))
    }

    /// Makes room for a variable that starts as `start` and that some step makes like `later`.
    pub(super) fn settle(
        &mut self,
        start: Val,
        later: &Val,
        setup: &mut Setup,
        at: At,
    ) -> Result<Home> {
        let mut each = |this: &mut Self, items: Vec<Val>| -> Result<Vec<Home>> {
            let later = match later {
                Val::Array(later) | Val::Tuple(later) if later.len() == items.len() => later,
                _ => &items.clone(),
            };
            items
                .into_iter()
                .zip(later)
                .map(|(it, later)| this.settle(it, later, setup, at))
                .collect()
        };
        Ok(match self.loaded(start) {
            Val::Tensor(tensor) if self.is_open(&tensor) => Home::Tensor(tensor),
            Val::Tuple(items) => Home::Tuple(each(self, items)?),
            start @ Val::Scalar(_) => Home::Scalar(self.new_state(&start, setup, at)?),
            start @ (Val::Array(_) | Val::Tensor(_)) => match scalar_count(&start) {
                Some(count) if count > MOST_SCALARS => {
                    Home::Tensor(self.new_state(&start, setup, at)?)
                }
                _ => {
                    let items = self.as_array(start, at)?;
                    Home::Array(each(self, items)?)
                }
            },
            Val::Option(option) => {
                let later = match later {
                    Val::Option(Optional::Some(later) | Optional::Maybe(_, later)) => {
                        Some(&**later)
                    }
                    _ => None,
                };
                let present = self.is_present(&option);
                let value = match (self.readable(option, at)?, later) {
                    (Some(value), _) => value,
                    (None, Some(later)) => self.blank(later, at)?,
                    (None, None) => return Ok(Home::Nothing),
                };
                let value = self.settle(value.clone(), later.unwrap_or(&value), setup, at)?;
                let present = self.settle(present.into(), &Val::UNIT, setup, at)?;
                Home::Option(Box::new([present, value]))
            }
            other => bail!(at, "a run-time loop cannot change {}", other.noun()),
        })
    }

    fn new_state(&mut self, start: &Val, setup: &mut Setup, at: At) -> Result<Tensor> {
        let (shape, ty) = self.layout(start, at)?;
        let state = self.allocate(shape, ty, false, at)?;
        setup.states.extend(state.buffer());
        self.append_to(&mut setup.block, |it| it.write_unchecked(&state, start, Write::Once, at))?;
        Ok(state)
    }

    /// The variable's value at this point.
    pub(super) fn fetch(&mut self, home: &Home) -> Val {
        let mut each =
            |homes: &[Home]| homes.iter().map(|home| self.fetch(home)).collect::<Vec<_>>();
        match home {
            Home::Array(homes) => Val::Array(each(homes)),
            Home::Tuple(homes) => Val::Tuple(each(homes)),
            Home::Option(homes) => match &each(&homes[..])[..] {
                [Val::Scalar(present), value] => {
                    Val::Option(Optional::Maybe(present.value, Box::new(value.clone())))
                }
                _ => Val::Option(Optional::None),
            },
            Home::Nothing => Val::Option(Optional::None),
            Home::Scalar(state) | Home::Tensor(state) => self.loaded(Val::Tensor(state.clone())),
        }
    }

    /// Leaves the variable's value for the next step.
    pub(super) fn leave(&mut self, home: &Home, value: Val, at: At) -> Result<()> {
        match (home, value) {
            // An assignment has written it in place, unless it is inside an `Option`.
            (Home::Tensor(state), Val::Tensor(value)) if value == *state => Ok(()),
            (Home::Scalar(state) | Home::Tensor(state), value) => {
                self.write(state, &value, Write::Once, at)
            }
            (Home::Nothing, Val::Option(Optional::None)) => Ok(()),
            (Home::Array(homes) | Home::Tuple(homes), value) => {
                let items = match value {
                    Val::Tuple(items) => items,
                    array => self.as_array(array, at)?,
                };
                homes.iter().zip(items).try_for_each(|(home, item)| self.leave(home, item, at))
            }
            (Home::Option(homes), Val::Option(option)) => {
                let present = self.is_present(&option);
                self.leave(&homes[0], present.into(), at)?;
                let Some(value) = self.readable(option, at)? else { return Ok(()) };
                let model = self.fetch(&homes[1]);
                let value = self.agree(&model, value, at, "the value of this `Option`")?;
                self.leave(&homes[1], value, at)
            }
            (_, other) => bail!(at, "this loop changes an `Option` into {}", other.noun()),
        }
    }

    /// The variable's value once `new` is assigned to it. Its open tensors are written in place.
    pub(super) fn overwrite(&mut self, old: Val, new: Val, at: At) -> Result<Val> {
        let mut each = |olds: Vec<Val>, items: Vec<Val>| -> Result<Vec<Val>> {
            olds.into_iter().zip(items).map(|(old, new)| self.overwrite(old, new, at)).collect()
        };
        match (old, new) {
            (Val::Tuple(olds), Val::Tuple(items)) => each(olds, items).map(Val::Tuple),
            (Val::Array(olds), Val::Array(items)) => each(olds, items).map(Val::Array),
            (Val::Tensor(state), new) if self.is_open(&state) => {
                self.write_unchecked(&state, &new, Write::Once, at)?;
                Ok(Val::Tensor(state))
            }
            (_, new) => Ok(new),
        }
    }

    /// The value as it is now, whatever later steps write.
    pub(super) fn detach(&mut self, value: Val, at: At) -> Result<Val> {
        if !self.sees_state(&value) {
            return Ok(value);
        }
        let each = |this: &mut Self, items: Vec<Val>| -> Result<Vec<Val>> {
            items.into_iter().map(|item| this.detach(item, at)).collect()
        };
        Ok(match self.loaded(value) {
            Val::Array(items) => Val::Array(each(self, items)?),
            Val::Tuple(items) => Val::Tuple(each(self, items)?),
            Val::Option(option) => {
                let some = |this: &mut Self, it| this.detach(it, at).map(super::methods::some);
                self.open_option(option, at, some, |_| Ok(Val::Option(Optional::None)))?
            }
            view @ Val::Tensor(_) if scalar_count(&view).is_some_and(|it| it <= MOST_SCALARS) => {
                let items = self.as_array(view, at)?;
                Val::Array(each(self, items)?)
            }
            view @ Val::Tensor(_) => Val::Tensor(self.copy(&view, at)?),
            other => other,
        })
    }

    pub(super) fn sees_state(&self, value: &Val) -> bool {
        match value {
            _ if self.open_states.is_empty() => false,
            Val::Array(items) | Val::Tuple(items) => items.iter().any(|it| self.sees_state(it)),
            Val::Option(Optional::Some(inner) | Optional::Maybe(_, inner)) => {
                self.sees_state(inner)
            }
            Val::Tensor(tensor) => self.is_open(tensor),
            _ => false,
        }
    }
}

/// How many scalars a tensor, or an array of scalars or of tensors, has at most.
fn scalar_count(value: &Val) -> Option<i64> {
    match value {
        Val::Scalar(_) => Some(1),
        Val::Array(items) => Some(scalar_count(&items[0])?.saturating_mul(items.len() as i64)),
        Val::Tensor(tensor) => Some(tensor.shape.iter().fold(1, |count: i64, dim| match dim {
            Dim::Literal(size) => count.saturating_mul(*size),
            _ => i64::MAX,
        })),
        _ => None,
    }
}
