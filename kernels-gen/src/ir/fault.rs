//! The ways in which a body refuses a call.

/// Why a [`Check`](super::Check) fails, and which values the check carries for the message.
#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    /// Values: the index as given, the axis's size, and, inside a group, which member it is.
    Index(Place),
    /// No values. `lacks` is "maximum", "minimum" or "mean"; without it, this is `NonEmpty`.
    /// The place of a run-time range is `None`.
    Empty { place: Option<Place>, lacks: Option<String> },
    /// Values: one between each two parts of the message.
    Require { parts: Vec<String> },
    /// No values.
    DivisionByZero,
    /// Values: the size. The formula of a size is negative, or it overflowed (`i64::MIN`).
    Size { formula: String },
}

/// An axis of a tensor, as a message names it.
#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    /// The extent at `position` in the shape of parameter `param`, not counting a list's own axis.
    Param { param: usize, position: usize },
    /// Words for anything else, such as "axis 1 of `scores`" or "the list `xs`".
    Described(String),
}
