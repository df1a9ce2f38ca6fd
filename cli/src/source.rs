//! Where the ops come from: the library, or a bundle.

use std::path::PathBuf;

use clap::Args;
use opsmith::__private::suggestion;
use opsmith::DynOp;
use opsmith_bundle::Bundle;

use crate::Result;

#[derive(Args)]
pub struct Source {
    /// Take the ops from this bundle, not from the library
    #[arg(long, value_name = "DIR")]
    bundle: Option<PathBuf>,
}

impl Source {
    fn bundle(&self) -> Result<Option<Bundle>> {
        // SAFETY: the user has named the bundle in order to run it.
        Ok(self.bundle.as_ref().map(|folder| unsafe { Bundle::load(folder) }).transpose()?)
    }

    /// Every op. A bundle is checked whole.
    pub fn all(&self) -> Result<Vec<DynOp>> {
        let Some(bundle) = self.bundle()? else { return Ok(opsmith::ops::catalog()) };
        bundle.verify()?;
        Ok(bundle.ops().to_vec())
    }

    pub fn op(&self, name: &str) -> Result<DynOp> {
        let ops = self.bundle()?.map_or_else(opsmith::ops::catalog, |bundle| bundle.ops().to_vec());
        ops.iter().find(|op| op.op().name() == name).copied().ok_or_else(|| {
            let flag = self.bundle.as_ref().map(|folder| format!(" --bundle {}", folder.display()));
            let hint = suggestion(name, ops.iter().map(|op| op.op().name()))
                .unwrap_or_else(|| format!("`opsmith ops{}` lists them", flag.unwrap_or_default()));
            format!("there is no op `{name}`; {hint}").into()
        })
    }
}
