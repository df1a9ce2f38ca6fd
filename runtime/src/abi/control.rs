//! The functions that a library exports beside its ops'.

use std::sync::atomic::Ordering;

use super::arguments::mistyped;
use super::environment::DETERMINISTIC;
use super::export::RawCall;
use super::layout::Any;
use super::library::Library;
use super::owned::Owned;
use super::value::Value;
use crate::call::{Op, checks};
use crate::cuda::CallersContext;
use crate::cuda::programs::{Modes, Program, Programs};
use crate::error::{Error, Report, Result};

/// The function `opsmith__NAME`.
pub struct Control(&'static Library, &'static str);

impl Library {
    /// The function of this name.
    pub fn control(&'static self, name: &'static str) -> Control {
        Control(self, name)
    }

    fn programs(&self, modes: Modes) -> Vec<Program> {
        let mut programs = Programs::new(modes);
        for (export, op) in self.held() {
            let held = (0..op.type_params().len()).map(|at| export.held(op, at).collect());
            programs.add(op, &held.collect::<Vec<_>>());
        }
        programs.for_bundle()
    }
}

impl Control {
    /// # Safety
    /// The call is as docs/bundle-format.md describes it.
    #[inline(never)]
    pub unsafe fn call(self, raw: RawCall) -> i32 {
        // SAFETY: the caller vouches for the call.
        unsafe { raw.serve(|_, values| self.run(values)) }
    }

    fn run(&self, values: &[Any]) -> Result<Owned> {
        let Self(library, name) = *self;
        let values: Vec<_> = values.iter().map(Any::value).collect();
        // Waiting for a GPU makes its context current.
        let _context = CallersContext::save_if_loaded();
        match (name, &values[..]) {
            ("set_num_threads", &[Value::Int(count @ 0..)]) => {
                crate::set_num_threads(count as usize)
            }
            ("set_deterministic", &[Value::Bool(flag)]) => {
                DETERMINISTIC.store(flag, Ordering::Relaxed)
            }
            ("defer_checks", []) => checks::begin_deferral(),
            ("end_deferral", []) => checks::end_deferral()?,
            ("settle", []) => checks::settle_all_threads()?,
            ("empty_cache", []) => crate::Device::cpu().empty_cache()?,
            ("describe", &[Value::Text(op), Value::Text(what), ref rest @ ..]) => {
                return describe(library.find(op)?.1, what, rest);
            }
            ("contents", []) => return Ok(Owned::text(library.contents())),
            ("programs", &[Value::Bool(all)]) => {
                let programs = library.programs(if all { Modes::All } else { Modes::Few });
                return Ok(Owned::array(programs.into_iter().map(|program| {
                    let kernels =
                        program.kernels.iter().map(|hash| Owned::text(format!("{hash:x}")));
                    let texts = [&program.name, &program.source].map(Owned::text);
                    Owned::array(texts.into_iter().chain(kernels))
                })));
            }
            _ => {
                let given: Vec<_> = values.iter().map(|value| value.describe()).collect();
                let message = format!("`opsmith__{name}` does not take ({})", given.join(", "));
                return Err(Error::Type(Report::new(message)));
            }
        }
        Ok(Owned::NONE)
    }
}

fn describe(op: &Op, what: &str, rest: &[Value<'_>]) -> Result<Owned> {
    match (what, rest) {
        ("ir", []) => Ok(Owned::text(op.ir())),
        ("plan", []) => Ok(Owned::text(op.plan())),
        ("rust", []) => Ok(Owned::text(op.rust())),
        ("cuda", &[Value::Array(types)]) => {
            let dtype =
                |ty: Value<'_>| ty.dtype().ok_or_else(|| mistyped("type", ty, "an element type"));
            let dtypes: Vec<_> = types.iter().map(Any::value).map(dtype).collect::<Result<_>>()?;
            let kernels = op.cuda_sources(&dtypes)?.into_iter();
            Ok(Owned::array(kernels.map(|it| Owned::array([it.name, it.text].map(Owned::text)))))
        }
        _ => Err(mistyped("what", Value::Text(what), "`ir`, `plan`, `rust`, or `cuda` with types")),
    }
}
