//! Why something could not be checked.

use std::fmt;

/// Something could not be checked. A fault in the code under test is a finding, not an error.
///
/// The text runs from the outside in: the file, the place in it, the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An error with this cause.
    pub fn new(cause: impl fmt::Display) -> Self {
        Error { message: cause.to_string() }
    }
}

/// Names the file or place that an error came from.
pub trait Context<T> {
    fn at(self, place: impl fmt::Display) -> Result<T>;
}

impl<T, E: fmt::Display> Context<T> for Result<T, E> {
    fn at(self, place: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| Error::new(format_args!("{place}: {cause}")))
    }
}

/// Returns an [`Error`] with a formatted cause.
#[macro_export]
macro_rules! bail {
    ($($cause:tt)*) => {
        return Err($crate::error::Error::new(format_args!($($cause)*)).into())
    };
}
pub use bail;
