// The collectives of a group.
#ifndef FISHPLATE_COLLECTIVES_HPP
#define FISHPLATE_COLLECTIVES_HPP

#include "domain.hpp"
#include "reducer.hpp"
#include "shares.hpp"

namespace fishplate {

/// As a target of `permute`, keeps a rank from sending.
inline constexpr int32_t nobody = -1;

namespace detail {

/// Under recovery, a rank that an exception ends is to be started again, and leaving would wait for the others.
inline Status leave_or_desert(fishplate_group *g) {
    return std::uncaught_exceptions() > 0 ? fishplate_desert(g) : fishplate_leave(g);
}

template <class Function> using IfPrepare = std::enable_if_t<std::is_invocable_v<Function &>, int>;
template <class How> using IfHow = std::enable_if_t<!std::is_invocable_v<How &>, int>;

} // namespace detail

/// The part of `Group` that is collectives. All ranks must start the same ones in the same order.
///
/// `name` works in place, and `name_into` goes from an input to an output. A *share* is one rank's part of a buffer.
/// `by` is an `Op`, a `Reducer`, or a function as that takes. A buffer of the wrong length is an error that leaves the
/// group usable.
class Collectives : public detail::OnDomain<fishplate_group, detail::leave_or_desert> {
    // The helpers come first, since the methods deduce their results from them.

    template <class How, class Function, class... Arguments>
    auto call(How how, const std::shared_ptr<detail::Thrown> &thrown, Function function, Arguments... arguments) const {
        const auto start = [&](fishplate_request *request) { return function(get(), arguments..., request); };
        return detail::launch(how, domain().get(), start, thrown);
    }

    /// `run` is given the function that suits `by`, with its arguments for that.
    template <class T, class By, class Builtin, class Custom, class Run>
    static auto reduce_by(const By &by, [[maybe_unused]] Builtin builtin, [[maybe_unused]] Custom custom, Run run) {
        using Element = std::remove_const_t<T>;
        if constexpr (std::is_same_v<By, Op>) {
            static_assert(detail::Wire<Element>::is_element, "an Op reduces only numbers: pass a function instead");
            return run(nullptr, builtin, detail::Wire<Element>::type, static_cast<fishplate_op>(by));
        } else if constexpr (std::is_same_v<By, Reducer<Element>>) {
            return run(by.thrown_, custom, by.get());
        } else {
            static_assert(std::is_invocable_v<const By &, Element &, const Element &>,
                          "a reduction is an Op, a Reducer of the buffer's elements, or a function of two of those");
            return reduce_by<T>(Reducer<Element>(by), builtin, custom, run);
        }
    }

    template <class In, class T> static constexpr void check_types(Span<In>, Span<T>) noexcept {
        static_assert(std::is_same_v<std::remove_const_t<In>, T>, "the input and the output have different elements");
    }

    /// For the collectives that only move: `count` elements, and then the C function's further `arguments`.
    template <class How, class Function, class In, class T, class... Arguments>
    auto transfer(How how, Function function, Span<In> in, Span<T> out, size_t count, Arguments... arguments) const {
        check_types(in, out);
        return call(how, nullptr, function, in.data(), out.data(), count * detail::Wire<T>::scale, detail::Wire<T>::type,
                    arguments...);
    }

    /// Of a buffer whose elements are only moved.
    template <class T> detail::Layout<T> layout(Span<T> buffer, const Shares &shares) const {
        return {buffer, shares, rank_, size_, detail::Wire<std::remove_const_t<T>>::scale};
    }

    /// The same, if this rank is the root.
    template <class T> auto layout_at(uint32_t root, Span<T> buffer, const Shares &shares) const {
        return rank_ == root ? std::optional(layout(buffer, shares)) : std::nullopt;
    }

    template <class T> Span<T> own_share(Span<T> buffer) const { return detail::equal_share(buffer, rank_, size_); }

public:
    uint32_t rank() const noexcept { return rank_; }
    uint32_t size() const noexcept { return size_; }

    /// Whether the next collective gets its result from the log, and does not read its input.
    bool is_replaying() const noexcept { return fishplate_is_replaying(get()); }

    /// Ends once every rank has entered it.
    template <class How = Blocking> auto barrier(How how = {}) const { return call(how, nullptr, fishplate_barrier); }

    /// Replaces `data` on every rank with the reduction of all ranks' `data`, element by element.
    template <class Data, class By, class How = Blocking, detail::IfHow<How> = 0>
    auto allreduce(Data &&data, const By &by, How how = {}) const {
        const auto both = detail::output<How, Data>(data);
        return allreduce_into(both, both, by, how);
    }

    template <class In, class Out, class By, class How = Blocking, detail::IfHow<How> = 0>
    auto allreduce_into(In &&input, Out &&output, const By &by, How how = {}) const {
        const auto in = detail::input<How, In>(input);
        const auto out = detail::output<How, Out>(output);
        check_types(in, out), detail::check_length("the output", out.size(), in.size());
        return reduce_by<detail::ElementOf<Out>>(
            by, fishplate_allreduce, fishplate_allreduce_with, [&](const auto &thrown, auto function, auto... reduction) {
                return call(how, thrown, function, in.data(), out.data(), in.size(), reduction...);
            });
    }

    /// As `allreduce`, where `prepare()` first fills `data`, within this call. A restarted rank skips that when the
    /// result is in the log, so it should have no other effect: `data` must have its length already.
    template <class Data, class By, class Prepare, class How = Blocking, detail::IfPrepare<Prepare> = 0>
    auto allreduce(Data &&data, const By &by, Prepare &&prepare, How how = {}) const {
        if (!is_replaying()) prepare();
        return allreduce(std::forward<Data>(data), by, how);
    }

    template <class In, class Out, class By, class Prepare, class How = Blocking, detail::IfPrepare<Prepare> = 0>
    auto allreduce_into(In &&input, Out &&output, const By &by, Prepare &&prepare, How how = {}) const {
        if (!is_replaying()) prepare();
        return allreduce_into(std::forward<In>(input), std::forward<Out>(output), by, how);
    }

    /// As `allreduce`, but only the `data` of `root` changes.
    template <class Data, class By, class How = Blocking>
    auto reduce(Data &&data, const By &by, uint32_t root, How how = {}) const {
        const auto both = detail::output<How, Data>(data);
        return reduce_into(both, both, by, root, how);
    }

    /// Only the root's `output` is used.
    template <class In, class Out, class By, class How = Blocking>
    auto reduce_into(In &&input, Out &&output, const By &by, uint32_t root, How how = {}) const {
        const auto in = detail::input<How, In>(input);
        const auto out = detail::output<How, Out>(output);
        check_types(in, out);
        if (rank_ == root) detail::check_length("the output", out.size(), in.size());
        return reduce_by<detail::ElementOf<Out>>(
            by, fishplate_reduce, fishplate_reduce_with, [&](const auto &thrown, auto function, auto... reduction) {
                return call(how, thrown, function, in.data(), out.data(), in.size(), reduction..., root);
            });
    }

    /// `data` has a share for each rank. Replaces each rank's own with the reduction of that share of all ranks.
    template <class Data, class By, class How = Blocking>
    auto reduce_scatter(Data &&data, const By &by, How how = {}) const {
        const auto all = detail::output<How, Data>(data);
        return reduce_scatter_into(all, own_share(all), by, how);
    }

    template <class In, class Out, class By, class How = Blocking>
    auto reduce_scatter_into(In &&input, Out &&output, const By &by, How how = {}) const {
        const auto in = detail::input<How, In>(input);
        const auto out = detail::output<How, Out>(output);
        check_types(in, out), detail::check_length("the input", in.size(), out.size() * size_);
        return reduce_by<detail::ElementOf<Out>>(
            by, fishplate_reduce_scatter, fishplate_reduce_scatter_with,
            [&](const auto &thrown, auto function, auto... reduction) {
                return call(how, thrown, function, in.data(), out.data(), out.size(), reduction...);
            });
    }

    /// All ranks pass the same counts.
    template <class Data, class By, class How = Blocking>
    auto reduce_scatterv(Data &&data, const Shares &shares, const By &by, How how = {}) const {
        const auto all = detail::output<How, Data>(data);
        return reduce_scatterv_into(all, detail::Layout(all, shares, rank_, size_, 1).own, shares, by, how);
    }

    template <class In, class Out, class By, class How = Blocking>
    auto reduce_scatterv_into(In &&input, Out &&output, const Shares &shares, const By &by, How how = {}) const {
        const auto in = detail::input<How, In>(input);
        const auto out = detail::output<How, Out>(output);
        const detail::Layout parts(in, shares, rank_, size_, 1);
        check_types(in, out), detail::check_length("the output", out.size(), parts.own.size());
        return reduce_by<detail::ElementOf<Out>>(
            by, fishplate_reduce_scatterv_at, fishplate_reduce_scatterv_at_with,
            [&](const auto &thrown, auto function, auto... reduction) {
                return call(how, thrown, function, in.data(), out.data(), parts.counts(), parts.offsets(), reduction...);
            });
    }

    /// Replaces `data` on every rank with that of `root`. A `std::vector`, a `std::string` or another container that can
    /// be resized first takes the root's length, which is one more collective. Pass its `span` to spare that.
    template <class Data, class How = Blocking>
    detail::Launched<How> broadcast(Data &&data, uint32_t root, How how = {}) const {
        using Wire = detail::Wire<detail::ElementOf<Data>>;
        if constexpr (detail::is_resizable<detail::Plain<Data>>) {
            static_assert(!std::is_same_v<How, Nonblocking>, "a request cannot resize: pass fishplate::span(data)");
            uint64_t length = data.size();
            broadcast(length, root);
            or_abort([&] { data.resize(length); });
        }
        const auto both = detail::output<How, Data>(data);
        return call(how, nullptr, fishplate_broadcast, both.data(), both.size() * Wire::scale, Wire::type, root);
    }

    /// `data` has a share for each rank. Every rank fills its own, and gets all the others.
    template <class Data, class How = Blocking> auto allgather(Data &&data, How how = {}) const {
        const auto all = detail::output<How, Data>(data);
        return allgather_into(own_share(all), all, how);
    }

    template <class In, class Out, class How = Blocking>
    auto allgather_into(In &&input, Out &&output, How how = {}) const {
        const auto in = detail::input<How, In>(input);
        const auto out = detail::output<How, Out>(output);
        detail::check_length("the output", out.size(), in.size() * size_);
        return transfer(how, fishplate_allgather, in, out, in.size());
    }

    /// All ranks pass the same counts.
    template <class Data, class How = Blocking> auto allgatherv(Data &&data, const Shares &shares, How how = {}) const {
        const auto all = detail::output<How, Data>(data);
        return allgatherv_into(layout(all, shares).own, all, shares, how);
    }

    template <class In, class Out, class How = Blocking>
    auto allgatherv_into(In &&input, Out &&output, const Shares &shares, How how = {}) const {
        const auto in = detail::input<How, In>(input);
        const auto out = detail::output<How, Out>(output);
        const auto parts = layout(out, shares);
        check_types(in, out), detail::check_length("the input", in.size(), parts.own.size());
        return call(how, nullptr, fishplate_allgatherv, in.data(), out.data(), parts.counts(), parts.offsets(),
                    detail::Wire<detail::ElementOf<Out>>::type);
    }

    /// `data` has a share for each rank. Each is replaced with the one that its rank had for us.
    template <class Data, class How = Blocking> auto alltoall(Data &&data, How how = {}) const {
        const auto both = detail::output<How, Data>(data);
        return alltoall_into(both, both, how);
    }

    template <class In, class Out, class How = Blocking>
    auto alltoall_into(In &&input, Out &&output, How how = {}) const {
        const auto in = detail::input<How, In>(input);
        const auto out = detail::output<How, Out>(output);
        detail::check_length("the output", out.size(), in.size());
        return transfer(how, fishplate_alltoall, in, out, own_share(in).size());
    }

    /// Sends each rank its share of `input`, and receives its share of `output`.
    template <class In, class Out, class How = Blocking>
    auto alltoallv_into(In &&input, Out &&output, const Shares &sent, const Shares &received, How how = {}) const {
        const auto in = detail::input<How, In>(input);
        const auto out = detail::output<How, Out>(output);
        const auto from = layout(in, sent);
        const auto to = layout(out, received);
        check_types(in, out);
        return call(how, nullptr, fishplate_alltoallv, in.data(), from.counts(), from.offsets(), out.data(), to.counts(),
                    to.offsets(), detail::Wire<detail::ElementOf<Out>>::type);
    }

    /// On `root`, as `allgather`. Elsewhere `data` is only the rank's own share.
    template <class Data, class How = Blocking> auto gather(Data &&data, uint32_t root, How how = {}) const {
        const auto all = detail::output<How, Data>(data);
        return gather_into(rank_ == root ? own_share(all) : all, all, root, how);
    }

    /// Only the root's `output` is used.
    template <class In, class Out, class How = Blocking>
    auto gather_into(In &&input, Out &&output, uint32_t root, How how = {}) const {
        const auto in = detail::input<How, In>(input);
        const auto out = detail::output<How, Out>(output);
        if (rank_ == root) detail::check_length("the output", out.size(), in.size() * size_);
        return transfer(how, fishplate_gather, in, out, in.size(), root);
    }

    /// Only the root's `shares` are used.
    template <class Data, class How = Blocking>
    auto gatherv(Data &&data, const Shares &shares, uint32_t root, How how = {}) const {
        const auto all = detail::output<How, Data>(data);
        return gatherv_into(rank_ == root ? layout(all, shares).own : all, all, shares, root, how);
    }

    template <class In, class Out, class How = Blocking>
    auto gatherv_into(In &&input, Out &&output, const Shares &shares, uint32_t root, How how = {}) const {
        using Wire = detail::Wire<detail::ElementOf<Out>>;
        const auto in = detail::input<How, In>(input);
        const auto out = detail::output<How, Out>(output);
        const auto parts = layout_at(root, out, shares);
        check_types(in, out);
        return call(how, nullptr, fishplate_gatherv, in.data(), in.size() * Wire::scale, out.data(),
                    parts ? parts->counts() : nullptr, parts ? parts->offsets() : nullptr, Wire::type, root);
    }

    /// On `root`, `data` has a share for each rank, and does not change. Elsewhere it receives that share.
    template <class Data, class How = Blocking> auto scatter(Data &&data, uint32_t root, How how = {}) const {
        const auto all = detail::output<How, Data>(data);
        return scatter_into(all, rank_ == root ? own_share(all) : all, root, how);
    }

    /// Only the root's `input` is used.
    template <class In, class Out, class How = Blocking>
    auto scatter_into(In &&input, Out &&output, uint32_t root, How how = {}) const {
        const auto in = detail::input<How, In>(input);
        const auto out = detail::output<How, Out>(output);
        if (rank_ == root) detail::check_length("the input", in.size(), out.size() * size_);
        return transfer(how, fishplate_scatter, in, out, out.size(), root);
    }

    /// Only the root's `shares` are used.
    template <class Data, class How = Blocking>
    auto scatterv(Data &&data, const Shares &shares, uint32_t root, How how = {}) const {
        const auto all = detail::output<How, Data>(data);
        return scatterv_into(all, rank_ == root ? layout(all, shares).own : all, shares, root, how);
    }

    template <class In, class Out, class How = Blocking>
    auto scatterv_into(In &&input, Out &&output, const Shares &shares, uint32_t root, How how = {}) const {
        using Wire = detail::Wire<detail::ElementOf<Out>>;
        const auto in = detail::input<How, In>(input);
        const auto out = detail::output<How, Out>(output);
        const auto parts = layout_at(root, in, shares);
        check_types(in, out);
        return call(how, nullptr, fishplate_scatterv, in.data(), parts ? parts->counts() : nullptr,
                    parts ? parts->offsets() : nullptr, out.data(), out.size() * Wire::scale, Wire::type, root);
    }

    /// Moves the `data` of each rank r to `targets[r]`, which may be `nobody`. A rank that is nobody's target gets zeros.
    template <class Data, class How = Blocking> auto permute(Data &&data, List<int32_t> targets, How how = {}) const {
        const auto both = detail::output<How, Data>(data);
        return permute_into(both, both, targets, how);
    }

    template <class In, class Out, class How = Blocking>
    auto permute_into(In &&input, Out &&output, List<int32_t> targets, How how = {}) const {
        const auto in = detail::input<How, In>(input);
        const auto out = detail::output<How, Out>(output);
        detail::check_length("the output", out.size(), in.size());
        detail::check_length("the list of targets", targets.size(), size_);
        return transfer(how, fishplate_permute, in, out, in.size(), targets.data());
    }

protected:
    Collectives(const Domain &domain, fishplate_group *handle, bool owns)
        : OnDomain(domain, handle, owns), rank_(fishplate_rank(handle)), size_(fishplate_size(handle)) {
        if (size_ == 0) detail::refuse("the group has been left or moved from");
    }

    /// For work in the middle of a collective: if it throws, the others must not go on waiting for this rank.
    template <class Work> void or_abort(Work work) const {
        try {
            work();
        } catch (...) {
            fishplate_abort(get());
            throw;
        }
    }

private:
    uint32_t rank_, size_;
};

} // namespace fishplate

#endif
