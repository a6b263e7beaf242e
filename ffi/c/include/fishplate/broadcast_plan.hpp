// The plan of a hierarchical broadcast.
#ifndef FISHPLATE_BROADCAST_PLAN_HPP
#define FISHPLATE_BROADCAST_PLAN_HPP

#include "handle.hpp"
#include "span.hpp"

namespace fishplate {

/// Who receives a broadcast from whom. See `fishplate_broadcast_plan`.
class BroadcastPlan {
public:
    /// For ranks of which r is on `hosts[r]`.
    BroadcastPlan(List<uint32_t> hosts, uint32_t root)
        : handle_(detail::fetch<fishplate_broadcast_plan *>(fishplate_broadcast_plan_create, hosts.data(),
                                                            static_cast<uint32_t>(hosts.size()), root)) {}

    /// The number of subdivisions.
    uint32_t count() const { return detail::fetch<uint32_t>(fishplate_broadcast_plan_count, get()); }

    /// Its list of ranks is the plan's.
    fishplate_subdivision subdivision(uint32_t index) const {
        return detail::fetch<fishplate_subdivision>(fishplate_broadcast_plan_subdivision, get(), index);
    }

    /// The place of `rank` in the subdivision at `index`.
    fishplate_tree_node node(uint32_t index, uint32_t rank) const {
        return detail::fetch<fishplate_tree_node>(fishplate_broadcast_plan_node, get(), index, rank);
    }

    fishplate_broadcast_plan *get() const noexcept { return handle_.get(); }

private:
    detail::Owned<fishplate_broadcast_plan, fishplate_broadcast_plan_destroy> handle_;
};

} // namespace fishplate

#endif
