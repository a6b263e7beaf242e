// Owning the C API's handles, and fetching its outputs.
#ifndef FISHPLATE_HANDLE_HPP
#define FISHPLATE_HANDLE_HPP

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "error.hpp"

namespace fishplate {

/// Any `std::chrono` duration converts to it.
using Seconds = std::chrono::duration<double>;

namespace detail {

template <class Handle, Status (*end)(Handle *)> struct Ender {
    /// Views and borrowed handles are not ended.
    bool owns = true;

    void operator()(Handle *handle) const noexcept {
        if (owns) end(handle);
    }
};

template <class Handle, Status (*end)(Handle *)> using Owned = std::unique_ptr<Handle, Ender<Handle, end>>;

/// Ends a connect or a join that nobody has waited for, and what it may have made all the same.
template <class Attempt, class Made, Status (*cancel)(const Attempt *), Status (*wait)(Attempt *, Made **), Status (*end)(Made *)>
Status give_up(Attempt *attempt) {
    Made *made = nullptr;
    cancel(attempt);
    const Status status = wait(attempt, &made);
    return made ? end(made) : status;
}

/// The output of a C function whose last parameter that is.
template <class Value, class Function, class... Arguments> Value fetch(Function function, Arguments... arguments) {
    Value value{};
    check(function(arguments..., &value));
    return value;
}

/// The same, for a function that ends with `name` and `capacity`.
template <class Function, class... Arguments> std::string fetch_name(Function function, Arguments... arguments) {
    char name[4096];
    check(function(arguments..., name, sizeof name));
    return name;
}

/// The same, for one that ends with a list, `capacity` and `count`. The count may grow between two calls.
template <class Entry, class Function, class... Arguments>
std::vector<Entry> fetch_list(Function function, Arguments... arguments) {
    for (std::vector<Entry> list;;) {
        const size_t room = list.size();
        list.resize(fetch<size_t>(function, arguments..., list.data(), room));
        if (list.size() <= room) return list;
    }
}

/// The time until something that may have passed.
inline double left(Seconds time) noexcept { return time.count() > 0 ? time.count() : 0; }

/// Where this is inlined, GCC 12 warns of reading an absent text.
[[gnu::noinline]] inline const char *text_or_null(const std::optional<std::string> &text) noexcept {
    return text ? text->c_str() : nullptr;
}

} // namespace detail
} // namespace fishplate

#endif
