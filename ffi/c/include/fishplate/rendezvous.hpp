// Where the ranks of a group meet.
#ifndef FISHPLATE_RENDEZVOUS_HPP
#define FISHPLATE_RENDEZVOUS_HPP

#include "domain.hpp"

namespace fishplate {

/// Names a group that is about to form, and carries its secret. It may be sent like any other value.
using UniqueId = fishplate_unique_id;

/// An id for one group. This process need not be a rank, but must live until the group has formed.
inline UniqueId make_unique_id(const Settings &settings = {}) {
    const fishplate_settings plain = settings.get();
    return detail::fetch<UniqueId>(fishplate_unique_id_create, &plain);
}

/// The same, for ranks that are all on this host. Nobody then listens on an outside address, unless the rails name one.
inline UniqueId make_unique_id_for_this_host(const Settings &settings = {}) {
    const fishplate_settings plain = settings.get();
    return detail::fetch<UniqueId>(fishplate_unique_id_create_for_this_host, &plain);
}

namespace detail {

/// To the C API's joins, a null domain stands for a fresh one.
inline fishplate_domain *to_join_on(const Domain &domain) {
    if (!domain.get()) refuse("the domain has been moved from");
    return domain.get();
}

} // namespace detail

using RecoveryOptions = fishplate_recovery_options;

/// The defaults, changed by the environment.
inline RecoveryOptions recovery_options() { return detail::fetch<RecoveryOptions>(fishplate_recovery_options_from_env); }

/// Which group to join, and as which rank.
class Rendezvous {
public:
    /// As the launcher's environment says.
    static Rendezvous from_env() {
        Rendezvous rendezvous(0, 0);
        detail::check(fishplate_launched_as(&rendezvous.rank_, &rendezvous.size_));
        return rendezvous;
    }

    /// The ranks meet where `id` was made.
    static Rendezvous by_id(const UniqueId &id, uint32_t rank, uint32_t size) {
        Rendezvous rendezvous(rank, size);
        rendezvous.id_ = id;
        return rendezvous;
    }

    /// Rank 0 listens at `host:port`, or leaves its address in a shared `/folder`.
    static Rendezvous at_root(std::string root, uint32_t rank, uint32_t size) {
        Rendezvous rendezvous(rank, size);
        rendezvous.root_ = std::move(root);
        return rendezvous;
    }

    uint32_t rank() const noexcept { return rank_; }
    uint32_t size() const noexcept { return size_; }

private:
    friend class Group;
    friend class Joining;

    Rendezvous(uint32_t rank, uint32_t size) noexcept : rank_(rank), size_(size) {}

    template <class Handle, class Function, class... Arguments>
    Handle *join(Function function, const Domain &domain, Arguments... arguments) const {
        const fishplate_rendezvous plain{id_ ? &*id_ : nullptr, detail::text_or_null(root_), rank_, size_};
        return detail::fetch<Handle *>(function, detail::to_join_on(domain), id_ || root_ ? &plain : nullptr, arguments...);
    }

    uint32_t rank_, size_;
    std::optional<UniqueId> id_;
    std::optional<std::string> root_;
};

} // namespace fishplate

#endif
