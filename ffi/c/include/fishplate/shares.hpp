// How collectives split their buffers. C takes lengths on trust, so they are checked here.
#ifndef FISHPLATE_SHARES_HPP
#define FISHPLATE_SHARES_HPP

#include <vector>

#include "span.hpp"

namespace fishplate {

/// A number for each rank. It refers to a named container, and keeps a copy of a temporary one or a list in braces.
class Numbers {
    template <class Data> using IfList = std::enable_if_t<std::is_convertible_v<const Data &, List<size_t>>, int>;

public:
    Numbers() noexcept = default;
    Numbers(std::initializer_list<size_t> each) : kept_(each) {}
    template <class Data, IfList<Data> = 0> Numbers(const Data &each) noexcept : named_(each) {}
    template <class Data, IfList<Data> = 0>
    Numbers(const Data &&each) : kept_(std::data(each), std::data(each) + std::size(each)) {}

    List<size_t> list() const noexcept { return kept_.empty() ? named_ : List<size_t>(kept_); }

private:
    List<size_t> named_;
    std::vector<size_t> kept_;
};

/// One part of a buffer for each rank, in elements. A list of counts converts into parts that follow each other.
struct Shares {
    Shares() noexcept = default;
    Shares(std::initializer_list<size_t> each) : counts(each) {}
    template <class Data, class = std::enable_if_t<std::is_convertible_v<Data, List<size_t>>>>
    Shares(Data &&each) : counts(std::forward<Data>(each)) {}

    /// Parts that start at `offsets`, in any order. Those of an output must not overlap.
    static Shares at(Numbers counts, Numbers offsets) noexcept {
        Shares shares;
        shares.counts = std::move(counts), shares.offsets = std::move(offsets);
        return shares;
    }

    Numbers counts, offsets;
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
    Layout(Span<T> buffer, const Shares &shares, uint32_t rank, uint32_t size, size_t scale)
        : counts_(shares.counts.list()), offsets_(shares.offsets.list()) {
        check_length("the list of counts", counts_.size(), size);
        if (!offsets_.empty()) check_length("the list of offsets", offsets_.size(), size);
        for (size_t index = 0, end = 0; index < size; index++) {
            const size_t count = counts_[index], offset = offsets_.empty() ? end : offsets_[index];
            const Span<T> share = buffer.subspan(count ? offset : 0, count);
            if (index == rank) own = share;
            end = offset + count;
        }
        if (scale == 1) return;
        for (const List<size_t> &list : {counts_, offsets_})
            for (const size_t entry : list) scaled_.push_back(entry * scale);
    }

    const size_t *counts() const noexcept { return scaled_.empty() ? counts_.data() : scaled_.data(); }

    const size_t *offsets() const noexcept {
        if (offsets_.empty()) return nullptr;
        return scaled_.empty() ? offsets_.data() : scaled_.data() + counts_.size();
    }

    Span<T> own;

private:
    List<size_t> counts_, offsets_;
    std::vector<size_t> scaled_;
};

} // namespace detail
} // namespace fishplate

#endif
