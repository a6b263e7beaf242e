// Cliques: this process's ranks among a list of devices, made once and shared.
#ifndef FISHPLATE_CLIQUE_HPP
#define FISHPLATE_CLIQUE_HPP

#include "group.hpp"

namespace fishplate {

/// One of this process's devices: its ordinal here, and its id among all processes' devices.
using Device = fishplate_device;

/// One user's hold on a clique. The groups leave when the last user's ends.
class Clique {
public:
    Clique(Clique &&) noexcept = default;
    Clique &operator=(Clique &&) noexcept = default;

    /// The group of a local device, which lasts as this does. Drive each device's from a thread of its own.
    const Group &group(uint32_t ordinal) const {
        const auto found = groups_.find(ordinal);
        if (found == groups_.end()) detail::refuse("the clique has no local device " + std::to_string(ordinal));
        return found->second;
    }

    /// By ordinal.
    const std::map<uint32_t, Group> &groups() const noexcept { return groups_; }

    /// The devices' global ids, by rank. The list is the clique's.
    Span<const uint64_t> ids() const {
        const uint64_t *list = nullptr;
        const auto size = detail::fetch<uint32_t>(fishplate_clique_ids, get(), &list);
        return {list, size};
    }

    /// The first failure of its groups. The cache hands out no clique that has one.
    std::optional<Error> failure() const { return detail::error_of(fishplate_clique_failure(get())); }
    /// Aborts all its groups, for all its users.
    void abort() const { detail::check(fishplate_clique_abort(get())); }
    fishplate_clique *get() const noexcept { return handle_.get(); }

private:
    friend class CliqueCache;
    using Handle = detail::Owned<fishplate_clique, fishplate_clique_release>;

    Clique(Handle handle, const std::map<uint32_t, Domain> &domains) : handle_(std::move(handle)) {
        for (const uint32_t ordinal : detail::fetch_list<uint32_t>(fishplate_clique_ordinals, get())) {
            auto *group = detail::fetch<fishplate_group *>(fishplate_clique_group, get(), ordinal);
            groups_.emplace(ordinal, Group(domains.at(ordinal), group, false));
        }
    }

    std::map<uint32_t, Group> groups_;
    Handle handle_;
};

/// A process's cliques, by their lists of devices. Each local device has one domain, which all its cliques share.
class CliqueCache {
public:
    /// `grace` is explained at `fishplate_clique_acquire`, and zero stands for its default.
    explicit CliqueCache(List<Device> devices, const Settings &settings = {}, Seconds grace = Seconds::zero()) {
        const fishplate_settings plain = settings.get();
        handle_.reset(detail::fetch<fishplate_clique_cache *>(fishplate_clique_cache_create, &plain, devices.data(),
                                                              static_cast<uint32_t>(devices.size()), grace.count()));
        for (const Device &device : devices)
            domains_.emplace(device.ordinal, Domain::of(fishplate_clique_cache_domain(get(), device.ordinal)));
    }

    const Domain &domain(uint32_t ordinal) const {
        const auto found = domains_.find(ordinal);
        if (found == domains_.end()) detail::refuse("the cache has no local device " + std::to_string(ordinal));
        return found->second;
    }

    /// Gets the clique of the devices with these global ids, in which a position is a rank. If it must be made, one
    /// of the threads that ask calls `UniqueId unique_id(Span<const uint64_t> ids)`, which must give all processes
    /// the same id. What that throws comes out of this call.
    template <class Function> Clique acquire(List<uint64_t> ids, Function &&unique_id) const {
        struct Ask {
            Function &unique_id;
            detail::Thrown thrown;
        } ask{unique_id, detail::Thrown()};
        const auto run = [](void *context, const uint64_t *list, uint32_t size, UniqueId *id) noexcept {
            Ask &asked = *static_cast<Ask *>(context);
            return asked.thrown.guard([&] { *id = asked.unique_id(Span<const uint64_t>(list, size)); });
        };
        fishplate_clique *clique = nullptr;
        detail::check(fishplate_clique_acquire(get(), ids.data(), static_cast<uint32_t>(ids.size()), run, &ask, &clique),
                      &ask.thrown);
        return {Clique::Handle(clique), domains_};
    }

    /// The cliques that are in use and have not failed, in the order of their lists.
    std::vector<Clique> live() const {
        std::vector<Clique::Handle> held;
        const auto list = [&](fishplate_clique **found, size_t capacity, size_t *count) {
            held.clear(), held.reserve(capacity);
            const Status status = fishplate_clique_cache_list(get(), found, capacity, count);
            for (size_t index = 0; index < std::min(capacity, *count); index++) held.emplace_back(found[index]);
            return status;
        };
        detail::fetch_list<fishplate_clique *>(list);
        std::vector<Clique> cliques;
        for (Clique::Handle &handle : held) cliques.push_back(Clique(std::move(handle), domains_));
        return cliques;
    }

    fishplate_clique_cache *get() const noexcept { return handle_.get(); }

private:
    std::map<uint32_t, Domain> domains_;
    detail::Owned<fishplate_clique_cache, fishplate_clique_cache_destroy> handle_;
};

} // namespace fishplate

#endif
