//! The one error type.

use std::fmt;
use std::panic::Location;

use crate::cpu::memory::OutOfMemory;
use crate::cuda::CudaError;

/// A `Result` whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call was refused. The inputs are untouched, and the device stays usable.
///
/// It prints as one line with the op, the cause and the caller's line, also under `{:?}`, so that
/// `main` and `unwrap` show something readable. [`Error::report`] gives the parts.
#[derive(Clone)]
#[non_exhaustive]
pub enum Error {
    /// A rank or a size does not fit, or is too large to exist.
    Shape(Report),
    /// An index is outside its axis.
    #[non_exhaustive]
    Index {
        /// The index, as it was given.
        index: i64,
        /// The size of the axis.
        size: usize,
        /// The rest.
        report: Report,
    },
    /// An axis that must have an element has none.
    Empty(Report),
    /// An argument is missing or senseless, or the op's own `require!` failed.
    Argument(Report),
    /// An integer was divided by zero.
    Arithmetic(Report),
    /// An element type does not fit.
    Type(Report),
    /// A device is missing or failed, or tensors are on different devices.
    Device(Report),
    /// An allocation failed.
    OutOfMemory(Report),
    /// A gradient does not exist or cannot be computed.
    Gradient(Report),
    /// [`find_non_finite`](crate::find_non_finite) or [`find_nan`](crate::find_nan) found a value.
    NonFinite(Report),
    /// A file cannot be read or written, or is not what it should be.
    File(Report),
    /// A bug in opsmith.
    Internal(Report),
}

/// What went wrong, and where.
#[derive(Clone, Debug)]
pub struct Report(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    message: String,
    site: Option<Site>,
    /// Whether `site` stays, whichever call the error comes out of.
    is_pinned: bool,
    argument: Option<String>,
    shapes: Vec<Vec<usize>>,
}

/// An op or a method, and the line that called it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Site {
    pub(crate) op: &'static str,
    /// Absent where the caller is not Rust source, such as the command line.
    pub(crate) location: Option<&'static Location<'static>>,
}

impl Site {
    #[track_caller]
    #[inline]
    pub(crate) fn caller(op: &'static str) -> Self {
        Self { op, location: Some(Location::caller()) }
    }

    /// Runs `work`, whose errors are then this site's, whatever it called on the way.
    #[inline]
    pub(crate) fn run<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        work().map_err(|error| error.at(self))
    }

    /// " at src/loss.rs:55", or nothing.
    pub(crate) fn place(self) -> String {
        self.location.map_or_else(String::new, |at| format!(" at {}:{}", at.file(), at.line()))
    }
}

impl Report {
    #[cold]
    pub(crate) fn new(message: impl Into<String>) -> Self {
        let message = message.into();
        let (site, argument, shapes) = Default::default();
        Self(Box::new(Details { message, site, is_pinned: false, argument, shapes }))
    }

    pub(crate) fn about(mut self, argument: impl Into<String>) -> Self {
        self.0.argument = Some(argument.into());
        self
    }

    pub(crate) fn with_shape(mut self, shape: &[usize]) -> Self {
        self.0.shapes.push(shape.to_vec());
        self
    }

    /// The cause, without the op and the line.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The op or the method that refused.
    pub fn op(&self) -> Option<&str> {
        self.0.site.map(|site| site.op)
    }

    /// The argument at fault, such as `weight` or `xs[10]`.
    pub fn argument(&self) -> Option<&str> {
        self.0.argument.as_deref()
    }

    /// The shapes that the message quotes, that of the argument at fault first.
    pub fn shapes(&self) -> impl ExactSizeIterator<Item = &[usize]> {
        self.0.shapes.iter().map(Vec::as_slice)
    }

    /// The call. For a fault in a backward, this is the forward call.
    pub fn location(&self) -> Option<&'static Location<'static>> {
        self.0.site?.location
    }
}

macro_rules! report_of {
    ($error:expr) => {
        match $error {
            Error::Shape(report)
            | Error::Index { report, .. }
            | Error::Empty(report)
            | Error::Argument(report)
            | Error::Arithmetic(report)
            | Error::Type(report)
            | Error::Device(report)
            | Error::OutOfMemory(report)
            | Error::Gradient(report)
            | Error::NonFinite(report)
            | Error::File(report)
            | Error::Internal(report) => report,
        }
    };
}

impl Error {
    /// The message, the op, the argument, the shapes and the caller's line.
    pub fn report(&self) -> &Report {
        report_of!(self)
    }

    #[cold]
    pub(crate) fn at(mut self, site: Site) -> Self {
        let details = &mut report_of!(&mut self).0;
        if !details.is_pinned {
            details.site = Some(site);
        }
        self
    }

    /// Says what was being done, before the cause.
    #[cold]
    pub(crate) fn within(mut self, action: impl fmt::Display) -> Self {
        report_of!(&mut self).0.message.insert_str(0, &format!("{action}: "));
        self
    }

    /// Makes the op and the line final, if it has them.
    #[cold]
    pub(crate) fn pinned(mut self) -> Self {
        let details = &mut report_of!(&mut self).0;
        details.is_pinned = details.site.is_some();
        self
    }

    /// Like [`at`](Self::at), but an error that already has its op keeps it.
    #[cold]
    pub(crate) fn or_at(self, site: Site) -> Self {
        if self.report().0.site.is_some() { self } else { self.at(site) }
    }

    #[cold]
    pub(crate) fn internal(what: impl fmt::Display) -> Self {
        Self::Internal(Report::new(format!("{what}; this is a bug in opsmith")))
    }
}

/// An [`Error::File`] with this text.
#[cold]
pub fn file_error(message: String) -> Error {
    Error::File(Report::new(message))
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let report = self.report();
        if let Some(op) = report.op() {
            write!(f, "{op}: ")?;
        }
        f.write_str(report.message())?;
        match report.location() {
            Some(location) => write!(f, " ({}:{})", location.file(), location.line()),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

impl From<OutOfMemory> for Error {
    #[cold]
    fn from(error: OutOfMemory) -> Self {
        Self::OutOfMemory(Report::new(error.to_string()))
    }
}

impl From<CudaError> for Error {
    #[cold]
    fn from(error: CudaError) -> Self {
        let report = Report::new(error.to_string());
        match error {
            CudaError::OutOfMemory { .. } => Self::OutOfMemory(report),
            _ => Self::Device(report),
        }
    }
}
