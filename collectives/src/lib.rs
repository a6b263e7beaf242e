//! fishplate.
