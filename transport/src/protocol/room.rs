//! Room in a table that costs no memory until it is used.

/// Makes the capacity at least `count`. `Vec::reserve` may copy the whole old capacity, and so touch all its pages.
pub(super) fn set_aside<T>(table: &mut Vec<T>, count: usize) {
    if count > table.capacity() {
        let mut larger = Vec::with_capacity(count.max(2 * table.capacity()));
        larger.append(table);
        *table = larger;
    }
}
