// Objects that travel serialised.
//
// An object has `save() const`, which returns a `std::string` or another buffer, and `static T load(std::string_view)`.
// To be reduced it also has `void merge(T other)`.
#ifndef FISHPLATE_OBJECTS_HPP
#define FISHPLATE_OBJECTS_HPP

#include <algorithm>
#include <string_view>

#include "handle.hpp"
#include "span.hpp"

namespace fishplate::detail {

template <class Data> std::string_view bytes_of(const Data &data) noexcept {
    const auto elements = fishplate::span(data);
    return {reinterpret_cast<const char *>(elements.data()), elements.size_bytes()};
}

/// Room for serialised objects, as `fishplate_allreduce_objects` takes them.
template <class T> class Merger {
public:
    Merger(Span<T> objects, size_t bytes_max) : objects_(objects), bytes_max_(bytes_max) {
        // The library would refuse it too, but only after we had failed to allocate that much.
        if (bytes_max > size_t{512} << 20) refuse("an object has up to 512 MiB, not " + std::to_string(bytes_max) + " bytes");
    }

    void save() {
        for (const T &object : objects_) {
            const auto saved = object.save();
            const std::string_view bytes = bytes_of(saved);
            // One that is too long is reported by the collective, so that all ranks hear of it.
            rooms_.push_back(std::unique_ptr<char[]>(new char[std::max(bytes.size(), bytes_max_)]));
            slots_.push_back({rooms_.back().get(), bytes.copy(rooms_.back().get(), bytes.size())});
        }
    }

    void allreduce(fishplate_group *group) {
        check(fishplate_allreduce_objects(group, slots_.data(), slots_.size(), bytes_max_, merge, &thrown_), &thrown_);
        std::vector<T> merged;
        for (const fishplate_object &slot : slots_) merged.push_back(load(slot.data, slot.bytes));
        std::move(merged.begin(), merged.end(), objects_.begin());
    }

private:
    static T load(const void *data, size_t bytes) { return T::load(std::string_view(static_cast<const char *>(data), bytes)); }

    static int merge(void *thrown, fishplate_object *slot, size_t room, const void *other, size_t other_bytes) noexcept {
        return static_cast<Thrown *>(thrown)->guard([&] {
            T object = load(slot->data, slot->bytes);
            object.merge(load(other, other_bytes));
            const auto saved = object.save();
            const std::string_view bytes = bytes_of(saved);
            if ((slot->bytes = bytes.size()) <= room) bytes.copy(static_cast<char *>(slot->data), room);
        });
    }

    Span<T> objects_;
    size_t bytes_max_;
    std::vector<std::unique_ptr<char[]>> rooms_;
    std::vector<fishplate_object> slots_;
    Thrown thrown_;
};

} // namespace fishplate::detail

#endif
