//! The library's errors as exceptions.

use fishplate::ErrorKind;
use pyo3::PyErr;

/// The library's error, or one that Python has raised.
pub struct Failure(PyErr);

pub type Result<T> = std::result::Result<T, Failure>;

/// These kinds have an exception of the same name.
macro_rules! exceptions {
    ($($kind:ident),*) => {
        mod raised {
            pyo3::import_exception!(fishplate._errors, Error);
            $(pyo3::import_exception!(fishplate._errors, $kind);)*
        }

        impl From<fishplate::Error> for Failure {
            fn from(error: fishplate::Error) -> Self {
                Self(match error.kind() {
                    $(ErrorKind::$kind => raised::$kind::new_err(error.to_string()),)*
                    _ => raised::Error::new_err(error.to_string()),
                })
            }
        }
    };
}

exceptions!(
    InvalidArgument,
    PeerFailed,
    Mismatch,
    TimedOut,
    Truncated,
    Cancelled,
    Closed,
    Refused,
    Unreachable
);

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}

pub fn invalid(message: impl std::fmt::Display) -> Failure {
    fishplate::Error::invalid(message).into()
}
