// Reductions: the built-in ones, and your own.
#ifndef FISHPLATE_REDUCER_HPP
#define FISHPLATE_REDUCER_HPP

#include "handle.hpp"

namespace fishplate {

/// A built-in reduction, for the types that have an `ElementType`.
enum class Op : fishplate_op {
    Sum = FISHPLATE_SUM,
    Prod = FISHPLATE_PROD,
    Min = FISHPLATE_MIN,
    Max = FISHPLATE_MAX,
    Avg = FISHPLATE_AVG,
    BitAnd = FISHPLATE_BIT_AND,
    BitOr = FISHPLATE_BIT_OR,
    BitXor = FISHPLATE_BIT_XOR,
};

/// Your own reduction, over a trivially copyable type. A collective also takes the function itself in place of an `Op`,
/// but then allocates on each call. Collectives that have been started keep the function.
template <class T> class Reducer {
public:
    /// `combine` is `void(T &accumulator, const T &other)`, or `T(const T &, const T &)`.
    ///
    /// It must be associative and commutative, and the same on all ranks. It runs on whichever thread makes progress,
    /// which may be the library's own, and must not call fishplate. If it throws, the collective throws the same on
    /// this rank, and `FISHPLATE_REDUCER_FAILED` on those that needed its result. Collectives that share a `Reducer`
    /// and fail in that way get the last exception that it has thrown.
    template <class Combine, class = std::enable_if_t<std::is_invocable_v<const Combine &, T &, const T &>>>
    explicit Reducer(Combine combine) {
        static_assert(std::is_trivially_copyable_v<T>, "elements travel as bytes, so they must be trivially copyable");
        auto state = std::make_shared<State<Combine>>(std::move(combine));
        handle_.reset(detail::fetch<fishplate_reducer *>(fishplate_reducer_create, sizeof(T), alignof(T),
                                                         State<Combine>::run, state.get()));
        thrown_ = std::move(state);
    }

    fishplate_reducer *get() const noexcept { return handle_.get(); }

private:
    friend class Collectives;

    template <class Combine> struct State : detail::Thrown {
        explicit State(Combine &&function) : Thrown(FISHPLATE_REDUCER_FAILED), combine(std::move(function)) {}

        static int run(void *context, void *accumulators, const void *others, size_t count) noexcept {
            auto &state = *static_cast<State *>(context);
            return state.guard([&] {
                for (size_t index = 0; index < count; index++)
                    state.fold(static_cast<T *>(accumulators)[index], static_cast<const T *>(others)[index]);
            });
        }

        void fold(T &accumulator, const T &other) const {
            if constexpr (std::is_void_v<std::invoke_result_t<const Combine &, T &, const T &>>)
                combine(accumulator, other);
            else accumulator = static_cast<T>(combine(accumulator, other));
        }

        const Combine combine;
    };

    std::shared_ptr<detail::Thrown> thrown_;
    detail::Owned<fishplate_reducer, fishplate_reducer_destroy> handle_;
};

} // namespace fishplate

#endif
