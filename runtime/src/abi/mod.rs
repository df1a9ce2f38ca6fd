//! A bundle's C interface, from both sides. docs/bundle-format.md specifies it.
//!
//! `bundle!` prints one line for each exported symbol, and all else happens here.

mod arguments;
mod contents;
mod control;
mod environment;
mod error;
mod export;
mod layout;
mod remote;
mod results;
#[cfg(test)]
mod tests;
mod value;
mod xla;

pub use environment::Environment;
pub use error::{LastError, last_error};
pub use export::{Export, Function, Library, RawCall, allows, is_held, type_params};
pub use layout::Any;
pub(crate) use remote::RemoteRecord;
pub use remote::{Connection, Remote, SafeCall};
pub use value::release;
pub use xla::{XlaError, XlaFrame};
