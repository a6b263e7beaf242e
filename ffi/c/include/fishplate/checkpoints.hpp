// The models that checkpoints keep.
//
// A model is a buffer, or else an object as objects.hpp describes it.
#ifndef FISHPLATE_CHECKPOINTS_HPP
#define FISHPLATE_CHECKPOINTS_HPP

#include <cstring>

#include "objects.hpp"

namespace fishplate::detail {

template <class Model, class = void> inline constexpr bool is_object = false;
template <class Model> inline constexpr bool is_object<Model, std::void_t<decltype(std::declval<Model &>().save())>> = true;

/// A buffer with the model's bytes. It copies only an object.
template <class Model> auto save(const Model &model) {
    if constexpr (is_object<Model>) return model.save();
    else return fishplate::span(model);
}

template <class Model> void restore(Model &model, const char *name, const void *data, size_t bytes) {
    if constexpr (is_object<Model>) {
        model = Model::load(std::string_view(static_cast<const char *>(data), bytes));
    } else {
        if constexpr (is_resizable<Model>) model.resize(bytes / sizeof(ElementOf<Model>));
        const auto room = fishplate::span(model);
        if (room.size_bytes() != bytes)
            refuse(std::string("the ") + name + " model was saved as " + std::to_string(bytes) +
                   " bytes, and cannot be loaded into " + std::to_string(room.size_bytes()));
        if (bytes > 0) std::memcpy(room.data(), data, bytes);
    }
}

/// What a lazy checkpoint keeps in place of a copy.
template <class Model> struct LazyModel {
    static int run(void *context, const void **data, size_t *bytes) noexcept {
        LazyModel &lazy = *static_cast<LazyModel *>(context);
        return Thrown().guard([&] {
            const std::string_view view = bytes_of(lazy.saved.emplace(detail::save(lazy.model)));
            *data = view.data(), *bytes = view.size();
        });
    }

    const Model &model;
    std::optional<decltype(detail::save(std::declval<Model &>()))> saved = {};
};

} // namespace fishplate::detail

#endif
