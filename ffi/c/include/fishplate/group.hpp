// Groups: how they form and end, their messages and their checkpoints.
#ifndef FISHPLATE_GROUP_HPP
#define FISHPLATE_GROUP_HPP

#include "checkpoints.hpp"
#include "collectives.hpp"
#include "broadcast_plan.hpp"
#include "remote.hpp"
#include "rendezvous.hpp"

namespace fishplate {

/// As `from`, receives from whichever rank sends first.
inline constexpr uint32_t any_rank = FISHPLATE_ANY_RANK;

/// What a shrink does about ranks that are not known to be dead. See `fishplate_shrink_options`.
struct ShrinkOptions {
    std::vector<uint32_t> without = {};
    Seconds wait = Seconds::zero();
    bool allows_minority = false;
};

/// Ranks that have joined each other. Destroying it leaves the group.
class Group : public Collectives {
public:
    Group(Group &&) noexcept = default;
    /// The models must outlast the leaving.
    ~Group() { take(); }

    Group &operator=(Group &&other) noexcept {
        Group next = std::move(other);
        take();
        Collectives::operator=(std::move(next));
        lazy_models_ = std::move(next.lazy_models_);
        return *this;
    }

    /// Joins the group that the launcher's environment describes, on a domain of its own.
    static Group join() {
        const Rendezvous rendezvous = Rendezvous::from_env();
        return join(Domain(), rendezvous);
    }

    /// Joins on a domain that other groups and comms may share. Returns once all ranks have come.
    static Group join(const Domain &domain, const Rendezvous &rendezvous = Rendezvous::from_env()) {
        return {domain, rendezvous.join<fishplate_group>(fishplate_join_on, domain), true};
    }

    /// The same, with recovery on whatever `FISHPLATE_RECOVER` says. The ranks must meet at a root.
    static Group join(const Domain &domain, const Rendezvous &rendezvous, const RecoveryOptions &options) {
        return {domain, rendezvous.join<fishplate_group>(fishplate_join_recovering, domain, &options), true};
    }

    /// Joins where the launcher's environment says, with other numbers, as when each of its processes is several ranks.
    static Group join_renumbered(const Domain &domain, uint32_t rank, uint32_t size) {
        return {domain, detail::fetch<fishplate_group *>(fishplate_join_renumbered, detail::to_join_on(domain), rank, size), true};
    }

    /// Takes over a C handle.
    static Group adopt(fishplate_group *g) { return {Domain::of(fishplate_group_domain(g)), g, true}; }
    /// Uses a C handle that stays the caller's. Its requests must end before the result does.
    static Group borrow(fishplate_group *g) { return {Domain::of(fishplate_group_domain(g)), g, false}; }

    /// Leaves now, as the destructor would. Pending requests are cancelled. With recovery it waits for all ranks, and
    /// throws if the job fails meanwhile.
    void leave() {
        if (!owns()) detail::refuse("the group has been left, or is a view, a clique's or borrowed");
        disown();
        const std::optional<Error> error = detail::error_of(fishplate_leave(get()));
        take();
        if (error) throw *error;
    }

    /// Cancels all that is under way and all that follows. Ranks that depend on this one get an error that names it.
    void abort() const { detail::check(fishplate_abort(get())); }
    /// Why the next collective would fail, if a reason is known.
    std::optional<Error> failure() const { return detail::error_of(fishplate_failure(get())); }
    /// As `Domain::progress`.
    bool progress() const { return domain().progress(); }

    /// Sends to a rank, which may be this one. It may wait for the matching receive.
    template <class Data, class How = Blocking> auto send(Data &&data, uint32_t to, uint64_t tag, How how = {}) const {
        const auto in = detail::input<How, Data>(data);
        return detail::launch(how, domain().get(), [&](fishplate_request *request) {
            return fishplate_send(get(), in.data(), in.size_bytes(), to, tag, request);
        });
    }

    /// Receives the next message with `tag` from a rank, or from `any_rank`. It does not resize `data`.
    template <class Data, class How = Blocking> auto recv(Data &&data, uint32_t from, uint64_t tag, How how = {}) const {
        const auto out = detail::output<How, Data>(data);
        return detail::launch_receive(how, domain().get(), [&](Received *received, fishplate_request *request) {
            return fishplate_recv(get(), out.data(), out.size_bytes(), from, tag, received, request);
        });
    }

    /// A collective that replaces each object (see objects.hpp) of a container with the merge of all ranks' objects at its
    /// place. None may save to more than `bytes_max`. No error changes them.
    template <class Objects> void allreduce_objects(Objects &&objects, size_t bytes_max) const {
        detail::Merger merger(Span(std::data(objects), std::size(objects)), bytes_max);
        or_abort([&] { merger.save(); });
        merger.allreduce(get());
    }

    template <class Object> void allreduce_object(Object &object, size_t bytes_max) const {
        allreduce_objects(Span(std::addressof(object), 1), bytes_max);
    }

    /// Loads the models of the last checkpoint, and returns its version. At a fresh start that is 0, and they stay as
    /// they are. Call it before the first checkpoint, at the same point among the collectives on all ranks.
    template <class Global, class Local> uint64_t load_checkpoint(Global &&global, Local &&local) const {
        return load([&](const void *data, size_t bytes) { detail::restore(local, "local", data, bytes); }, global);
    }

    template <class Global> uint64_t load_checkpoint(Global &&global) const {
        return load([](const void *, size_t) {}, global);
    }

    /// A collective that keeps copies of the models (see checkpoints.hpp) in memory. `global` must be the same on all
    /// ranks, and `local` is this rank's own.
    template <class Global, class Local = std::string_view>
    void checkpoint(const Global &global, const Local &local = {}) const {
        const auto saved = std::pair(detail::save(global), detail::save(local));
        const std::string_view shared = detail::bytes_of(saved.first), own = detail::bytes_of(saved.second);
        detail::check(fishplate_checkpoint(get(), shared.data(), shared.size(), own.data(), own.size()));
    }

    /// As `checkpoint`, but reads `global` only if a restarted rank needs it: on any thread, while a later collective of
    /// this rank waits, or while it leaves. So the model must last until the next checkpoint or the group's end, and may
    /// change only between the last collective before that checkpoint and the checkpoint.
    template <class Global> void lazy_checkpoint(const Global &global) {
        if (!owns()) detail::refuse("only a group's owner can take a lazy checkpoint");
        using Lazy = detail::LazyModel<Global>;
        lazy_models_.push_back(std::make_shared<Lazy>(Lazy{global}));
        detail::check(fishplate_lazy_checkpoint(get(), Lazy::run, lazy_models_.back().get()));
        lazy_models_.erase(lazy_models_.begin(), lazy_models_.end() - 1);
    }

    template <class Global> void lazy_checkpoint(const Global &&) = delete;

    /// How many checkpoints the job has taken. On a restarted rank it is 0 until the checkpoint has been loaded.
    uint64_t version() const noexcept { return fishplate_checkpoint_version(get()); }
    /// Whether recovery is on.
    bool recovers() const noexcept { return fishplate_recovers(get()); }
    /// Writes a line to the tracker's standard output, or without a tracker to this process's.
    void print(const std::string &line) const { detail::check(fishplate_print(get(), line.c_str())); }
    std::string host_name() const { return detail::fetch_name(fishplate_host_name, get()); }

    /// A collective that makes a group of the ranks of each colour, ordered by `key` and then by their rank here.
    std::optional<Group> split(std::optional<uint32_t> colour, int64_t key = 0) const {
        return derive(fishplate_split, colour.value_or(FISHPLATE_NO_COLOUR), key);
    }

    /// A collective that makes a group of the listed ranks. One that is not in its own list gets none.
    std::optional<Group> subgroup(List<uint32_t> ranks) const {
        return derive(fishplate_subgroup, ranks.data(), static_cast<uint32_t>(ranks.size()));
    }

    /// Makes a group of the ranks that are left, in their old order. Each calls it, once, whenever it has seen an error.
    Group shrink(const ShrinkOptions &options = {}) const {
        const fishplate_shrink_options plain{options.without.data(), static_cast<uint32_t>(options.without.size()),
                                             options.wait.count(), options.allows_minority};
        return *derive(fishplate_shrink, &plain);
    }

    /// For each rank, its number in the group that this was shrunk or split from. The list is the group's.
    Span<const uint32_t> parent_ranks() const { return by_rank(fishplate_parent_ranks(get())); }
    /// Each rank's host, numbered from 0 by first appearance. The list is the group's.
    Span<const uint32_t> hosts() const { return by_rank(fishplate_hosts(get())); }
    BroadcastPlan broadcast_plan(uint32_t root) const { return {hosts(), root}; }

    /// As `Domain::alloc`. The buffer may outlast the group.
    template <class T> Buffer<T> alloc(size_t count) const { return domain().alloc<T>(count); }

    /// The region of `key`, which the rank `owner` has exposed on the group's domain.
    Remote remote(uint32_t owner, const RegionKey &key) const {
        return {domain(), detail::fetch<fishplate_remote *>(fishplate_group_remote, get(), owner, &key)};
    }

    /// A view on which messages and collectives take spans of GPU memory, in order with a `cudaStream_t`. It works for
    /// as long as the group.
    Group on_stream(void *stream) const { return {domain(), fishplate_on_stream(get(), stream), false}; }

    /// A collective that makes `operation`, such as `"allreduce"`, run with `algorithm`, or else with the best again.
    void set_algorithm(const std::string &operation, const std::optional<std::string> &algorithm) const {
        detail::check(fishplate_set_algorithm(get(), operation.c_str(), detail::text_or_null(algorithm)));
    }

    std::string last_algorithm() const { return detail::fetch_name(fishplate_last_algorithm, get()); }
    /// What carries the data to `rank`, or empty while the two are not connected.
    std::string rail_to(uint32_t rank) const { return detail::fetch_name(fishplate_rail_to, get(), rank); }

    std::vector<Counters> counters(uint32_t rank) const {
        return detail::fetch_list<Counters>(fishplate_group_counters, get(), rank);
    }

private:
    friend class Clique;
    friend class Joining;

    Group(const Domain &domain, fishplate_group *handle, bool owns) : Collectives(domain, handle, owns) {}

    template <class Function, class... Arguments>
    std::optional<Group> derive(Function function, Arguments... arguments) const {
        auto *handle = detail::fetch<fishplate_group *>(function, get(), arguments...);
        if (!handle) return std::nullopt;
        return Group(domain(), handle, true);
    }

    Span<const uint32_t> by_rank(const uint32_t *list) const {
        if (!list) detail::refuse("the group has been left or moved from, or is a view");
        return {list, size()};
    }

    template <class RestoreLocal, class Global> uint64_t load(RestoreLocal restore_local, Global &global) const {
        uint64_t loaded = 0;
        const void *shared = nullptr, *own = nullptr;
        size_t shared_bytes = 0, own_bytes = 0;
        detail::check(fishplate_load_checkpoint(get(), &loaded, &shared, &shared_bytes, &own, &own_bytes));
        if (loaded > 0) detail::restore(global, "global", shared, shared_bytes), restore_local(own, own_bytes);
        return loaded;
    }

    /// That of the last lazy checkpoint, and of any that have failed since.
    std::vector<std::shared_ptr<void>> lazy_models_;
};

namespace detail {

inline constexpr auto give_up_joining =
    give_up<fishplate_joining, fishplate_group, fishplate_joining_cancel, fishplate_joining_wait, fishplate_desert>;

} // namespace detail

/// A `Group::join` under way. It goes on by itself, and destroying it gives up.
class [[nodiscard]] Joining : public detail::OnDomain<fishplate_joining, detail::give_up_joining> {
public:
    explicit Joining(const Domain &domain, const Rendezvous &rendezvous = Rendezvous::from_env())
        : OnDomain(domain, rendezvous.join<fishplate_joining>(fishplate_start_join, domain)) {}

    /// Whether `wait` would return at once.
    bool test() const { return detail::fetch<bool>(fishplate_joining_test, get()); }
    /// Any thread may call it, even during `wait`.
    void cancel() const noexcept { fishplate_joining_cancel(get()); }

    /// Blocks until all ranks have come. It may be called once.
    Group wait() {
        disown();
        return {domain(), detail::fetch<fishplate_group *>(fishplate_joining_wait, get()), true};
    }
};

} // namespace fishplate

#endif
