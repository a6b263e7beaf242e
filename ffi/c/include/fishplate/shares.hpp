// How collectives split their buffers. C takes lengths on trust, so they are checked here.
#ifndef FISHPLATE_SHARES_HPP
#define FISHPLATE_SHARES_HPP

#include <vector>

#include "span.hpp"

namespace fishplate {

/// One part of a buffer for each rank, in elements. A list of counts converts into parts that follow each other.
struct Shares {
    Shares() noexcept = default;
    Shares(std::initializer_list<size_t> each) noexcept : counts(each) {}
    template <class Data, class = std::enable_if_t<std::is_convertible_v<const Data &, List<size_t>>>>
    Shares(const Data &each) noexcept : counts(each) {}

    /// Parts that start at `offsets`, in any order. Those of an output must not overlap.
    static Shares at(List<size_t> counts, List<size_t> offsets) noexcept {
        Shares shares;
        shares.counts = counts, shares.offsets = offsets;
        return shares;
    }

    List<size_t> counts, offsets;
};

namespace detail {

inline void check_length(const char *what, size_t length, size_t needed) {
    if (length != needed)
        refuse(std::string(what) + " has " + std::to_string(length) + " elements, and the call needs " +
               std::to_string(needed));
}

/// The share of `rank`, in a buffer that has an equal one for each of `size` ranks.
template <class T> Span<T> equal_share(Span<T> buffer, uint32_t rank, uint32_t size) {
    const size_t count = buffer.size() / size;
    if (count * size != buffer.size())
        refuse("a buffer of " + std::to_string(buffer.size()) + " elements has no equal share for each of " +
               std::to_string(size) + " ranks");
    return {buffer.data() + rank * count, count};
}

/// Shares that lie within their buffer, as the C API takes them: in units of `scale` to an element.
template <class T> class Layout {
public:
    Layout(Span<T> buffer, const Shares &shares, uint32_t rank, uint32_t size, size_t scale) : shares_(shares) {
        check_length("the list of counts", shares.counts.size(), size);
        if (!shares.offsets.empty()) check_length("the list of offsets", shares.offsets.size(), size);
        for (size_t index = 0, end = 0; index < size; index++) {
            const size_t count = shares.counts[index], offset = shares.offsets.empty() ? end : shares.offsets[index];
            const Span<T> share = buffer.subspan(count ? offset : 0, count);
            if (index == rank) own = share;
            end = offset + count;
        }
        if (scale == 1) return;
        for (const List<size_t> &list : {shares.counts, shares.offsets})
            for (const size_t entry : list) scaled_.push_back(entry * scale);
    }

    const size_t *counts() const noexcept { return scaled_.empty() ? shares_.counts.data() : scaled_.data(); }

    const size_t *offsets() const noexcept {
        if (shares_.offsets.empty()) return nullptr;
        return scaled_.empty() ? shares_.offsets.data() : scaled_.data() + shares_.counts.size();
    }

    Span<T> own;

private:
    Shares shares_;
    std::vector<size_t> scaled_;
};

} // namespace detail
} // namespace fishplate

#endif
