//! The library's errors as exceptions.

use fishplate::ErrorKind;
use pyo3::PyErr;

/// The library's error, or one that Python has raised.
pub struct Failure(PyErr);

pub type Result<T> = std::result::Result<T, Failure>;

macro_rules! exceptions {
    ($($kind:ident => $exception:ident),*) => {
        mod raised {
            pyo3::import_exception!(fishplate._errors, Error);
            $(pyo3::import_exception!(fishplate._errors, $exception);)*
        }

        impl From<fishplate::Error> for Failure {
            fn from(error: fishplate::Error) -> Self {
                Self(match error.kind() {
                    $(ErrorKind::$kind => raised::$exception::new_err(error.to_string()),)*
                    _ => raised::Error::new_err(error.to_string()),
                })
            }
        }
    };
}

exceptions!(
    InvalidArgument => InvalidArgument,
    PeerFailed => PeerFailed,
    Mismatch => Mismatch,
    TimedOut => TimedOut,
    Truncated => Truncated,
    Cancelled => Cancelled,
    Closed => Closed,
    Refused => Refused,
    Unreachable => Unreachable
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
