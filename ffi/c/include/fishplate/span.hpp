// Buffers, and the element types that are deduced from them.
#ifndef FISHPLATE_SPAN_HPP
#define FISHPLATE_SPAN_HPP

#include <initializer_list>
#include <iterator>
#include <memory>
#include <type_traits>

#include "error.hpp"

namespace fishplate {

/// Elements that somebody else owns.
template <class T> class Span {
public:
    constexpr Span() noexcept = default;
    constexpr Span(T *data, size_t size) noexcept : data_(data), size_(size) {}

    constexpr T *data() const noexcept { return data_; }
    constexpr size_t size() const noexcept { return size_; }
    constexpr size_t size_bytes() const noexcept { return size_ * sizeof(T); }
    constexpr bool empty() const noexcept { return size_ == 0; }
    constexpr T *begin() const noexcept { return data_; }
    constexpr T *end() const noexcept { return data_ + size_; }
    constexpr T &operator[](size_t index) const noexcept { return data_[index]; }

    /// Throws unless the `count` elements from `offset` on lie within it.
    Span subspan(size_t offset, size_t count) const {
        if (offset > size_ || count > size_ - offset)
            detail::refuse(std::to_string(count) + " elements at " + std::to_string(offset) +
                           " do not fit in a buffer of " + std::to_string(size_));
        return {data_ + offset, count};
    }

private:
    T *data_ = nullptr;
    size_t size_ = 0;
};

namespace detail {

template <class Data> using PointerOf = decltype(std::data(std::declval<Data &>()));

template <class Data, class = void> inline constexpr bool is_container = false;
template <class Data>
inline constexpr bool is_container<Data, std::void_t<PointerOf<Data>, decltype(std::size(std::declval<Data &>()))>> =
    std::is_pointer_v<PointerOf<Data>>;

/// Such as `Span`, `std::span` and `std::string_view`, whose elements outlast it.
template <class Data, class = void> inline constexpr bool is_view = false;
template <class Data>
inline constexpr bool is_view<Data, std::enable_if_t<is_container<Data> && is_container<const Data>>> =
    std::is_trivially_copyable_v<Data> && std::is_same_v<PointerOf<std::remove_const_t<Data>>, PointerOf<const Data>>;

template <class Data, class = void> inline constexpr bool is_resizable = false;
template <class Data>
inline constexpr bool is_resizable<Data, std::void_t<decltype(std::declval<Data &>().resize(size_t{}))>> = true;

template <class T> using Plain = std::remove_cv_t<std::remove_reference_t<T>>;

} // namespace detail

/// `count` elements at `data`, which may be GPU memory.
template <class T> constexpr Span<T> span(T *data, size_t count) noexcept {
    static_assert(std::is_trivially_copyable_v<T>, "elements travel as bytes, so they must be trivially copyable");
    return {data, count};
}

/// The elements of a contiguous container, or else a value as one element.
template <class Data> constexpr auto span(Data &&data) noexcept {
    static_assert(!std::is_pointer_v<detail::Plain<Data>>, "a pointer needs a count: pass fishplate::span(p, count)");
    if constexpr (detail::is_container<std::remove_reference_t<Data>>)
        return fishplate::span(std::data(data), static_cast<size_t>(std::size(data)));
    else return fishplate::span(std::addressof(data), 1);
}

/// A parameter that is read during the call: a contiguous container of `T`, or a list in braces.
template <class T> class List : public Span<const T> {
public:
    constexpr List() noexcept = default;
    constexpr List(std::initializer_list<T> entries) noexcept : Span<const T>(entries.begin(), entries.size()) {}
    template <class Data, class = std::enable_if_t<std::is_convertible_v<detail::PointerOf<const Data>, const T *>>>
    constexpr List(const Data &entries) noexcept : Span<const T>(std::data(entries), std::size(entries)) {}
};

/// The bits of an IEEE 754 half-precision number.
struct f16 {
    uint16_t bits;
};

/// The bits of a bfloat16.
struct bf16 {
    uint16_t bits;
};

/// Has a `value` for each type that an `Op` can reduce. Any other type travels as bytes. To add your own:
///
///     template <> struct fishplate::ElementType<__half> : fishplate::ElementType<fishplate::f16> {};
template <class T, class = void> struct ElementType {};
template <> struct ElementType<f16> : std::integral_constant<fishplate_type, FISHPLATE_F16> {};
template <> struct ElementType<bf16> : std::integral_constant<fishplate_type, FISHPLATE_BF16> {};
template <> struct ElementType<float> : std::integral_constant<fishplate_type, FISHPLATE_F32> {};
template <> struct ElementType<double> : std::integral_constant<fishplate_type, FISHPLATE_F64> {};

/// A sum of `bool` would be no `bool`, and the sign of `char` differs between hosts.
template <class T>
struct ElementType<T, std::enable_if_t<std::is_integral_v<T> && sizeof(T) <= 8 && !std::is_same_v<T, bool> &&
                                       !std::is_same_v<T, char>>> {
    static constexpr fishplate_type value = sizeof(T) == 1   ? (std::is_signed_v<T> ? FISHPLATE_I8 : FISHPLATE_U8)
                                            : sizeof(T) == 2 ? (std::is_signed_v<T> ? FISHPLATE_I16 : FISHPLATE_U16)
                                            : sizeof(T) == 4 ? (std::is_signed_v<T> ? FISHPLATE_I32 : FISHPLATE_U32)
                                                             : (std::is_signed_v<T> ? FISHPLATE_I64 : FISHPLATE_U64);
};

namespace detail {

template <class Data> using ElementOf = Plain<decltype(*fishplate::span(std::declval<Data &>()).data())>;

/// How a `T` travels: as `scale` elements of `type`.
template <class T, class = void> struct Wire {
    static constexpr bool is_element = false;
    static constexpr fishplate_type type = FISHPLATE_U8;
    static constexpr size_t scale = sizeof(T);
};

template <class T> struct Wire<T, std::void_t<decltype(ElementType<T>::value)>> {
    static constexpr bool is_element = true;
    static constexpr fishplate_type type = ElementType<T>::value;
    static constexpr size_t scale = 1;
};

} // namespace detail
} // namespace fishplate

#endif
