//! Starting a backward, and reading its results.

use std::fmt;

use super::backward::{self, Kept};
use super::{Origin, Rule};
use crate::element::Float;
use crate::error::{Error, Report, Result, Site};
use crate::rank::Rank;
use crate::tensor::{DynTensor, Tensor, bytes_of, from_f64};

/// The gradients of a loss, for each [`tracked`](Tensor::tracked) tensor that it was computed from.
#[derive(Clone)]
pub struct Gradients(Kept);

impl<T: Float, R: Rank> Tensor<T, R> {
    /// The gradients of this tensor, a loss with one element.
    ///
    /// It frees the values that ops saved on the way, so each op can be crossed by one backward.
    ///
    /// # Errors
    /// If there is not exactly one element, an earlier backward has crossed one of the ops, or the
    /// loss was computed from a gradient or through an op that updates tensors in place.
    #[track_caller]
    pub fn backward(&self) -> Result<Gradients> {
        self.raw.backward_from_one(bytes_of(&[from_f64::<T>(1.0)]), Site::caller("backward"))
    }

    /// The gradients of a loss whose gradient with respect to this tensor is `seed`.
    ///
    /// # Errors
    /// If `seed` has another shape or device, and otherwise as for [`backward`](Self::backward).
    #[track_caller]
    pub fn backward_with(&self, seed: &Self) -> Result<Gradients> {
        backward::run(&[(&self.raw, &seed.raw)], Site::caller("backward_with")).map(Gradients)
    }
}

impl DynTensor {
    fn backward_from_one(&self, one: &[u8], site: Site) -> Result<Gradients> {
        site.run(|| self.check_single())?;
        let seed = site.run(|| Self::repeated(one, self.dtype, self.shape(), &self.device))?;
        backward::run(&[(self, &seed)], site).map(Gradients)
    }
}

impl Gradients {
    /// One backward from several tensors, each with its seed. A typed tensor takes part by `as_ref`.
    ///
    /// # Errors
    /// As for [`Tensor::backward_with`].
    #[track_caller]
    pub fn from_seeds(roots: &[(&DynTensor, &DynTensor)]) -> Result<Self> {
        backward::run(roots, Site::caller("backward")).map(Self)
    }

    /// The gradient of a tracked tensor.
    ///
    /// # Errors
    /// If the tensor is not tracked, or never reached the loss. A gradient is never made up as zeros.
    #[track_caller]
    pub fn of<T: Float, R: Rank>(&self, tensor: &Tensor<T, R>) -> Result<Tensor<T, R>> {
        self.of_dyn(&tensor.raw).map(Tensor::wrap)
    }

    /// The gradient of a tracked tensor, if it reached the loss.
    pub fn get<T: Float, R: Rank>(&self, tensor: &Tensor<T, R>) -> Option<Tensor<T, R>> {
        self.get_dyn(&tensor.raw).map(Tensor::wrap)
    }

    /// [`of`](Self::of), for a tensor of any type.
    ///
    /// # Errors
    /// If the tensor is not tracked, or never reached the loss.
    #[track_caller]
    pub fn of_dyn(&self, tensor: &DynTensor) -> Result<DynTensor> {
        let site = Site::caller("Gradients::of");
        self.get_dyn(tensor).ok_or_else(|| no_gradient(tensor).at(site))
    }

    /// [`get`](Self::get), for a tensor of any type.
    pub fn get_dyn(&self, tensor: &DynTensor) -> Option<DynTensor> {
        let id = tensor.origin.edge()?.node.id;
        let Kept(kept) = &self.0;
        let position = kept.binary_search_by(|(other, _)| id.cmp(other)).ok()?;
        Some(kept[position].1.clone())
    }
}

#[cold]
fn no_gradient(tensor: &DynTensor) -> Error {
    let reason = match &tensor.origin {
        Origin::Blocked(blocked) => return blocked.explain(),
        Origin::Constant => "is not tracked; call `tracked` on it before it is used".to_owned(),
        Origin::Edge(edge) => match (&edge.node.rule, edge.node.site) {
            (Rule::Keep, site) => format!(
                "tracked{}, never reached the loss; `detach`, `no_grad`, an op with no gradient \
                 and a copy through the host all cut the path",
                site.place()
            ),
            (_, site) => format!(
                "is the result of `{}`{}, and its gradient was not kept; call `tracked` on it \
                 before it is used",
                site.op,
                site.place()
            ),
        },
    };
    let message = format!("the tensor, shape {:?}, {reason}", tensor.shape());
    Error::Gradient(Report::new(message).with_shape(tensor.shape()))
}

impl fmt::Debug for Gradients {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Kept(kept) = &self.0;
        f.debug_list().entries(kept.iter().rev().map(|(_, gradient)| gradient)).finish()
    }
}
