//! A bundle's C interface, from both sides. docs/bundle-format.md specifies it.
//!
//! `bundle!` prints one line for each exported symbol, and all else happens here.

mod arguments;
mod connection;
mod contents;
mod control;
mod environment;
mod error;
mod export;
mod layout;
mod library;
mod owned;
mod remote;
mod results;
#[cfg(test)]
mod tests;
mod value;
mod xla;

pub use connection::Connection;
pub use environment::Environment;
pub use error::{LastError, last_error};
pub use export::{Function, RawCall};
pub use layout::Any;
pub use library::{Export, Library, allows, is_held, type_params};
pub use owned::release;
pub(crate) use remote::{Remote, RemoteRecord, Text};
pub use xla::{XlaError, XlaFrame};
