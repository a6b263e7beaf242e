//! The figures, and how they are printed and judged.

pub mod header;
pub mod json_file;
pub mod limits;
pub mod row;
pub mod table;
pub mod verdict;
