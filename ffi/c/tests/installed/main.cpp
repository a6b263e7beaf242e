#include "check.hpp"

#include <unistd.h>

template <class... Owners> constexpr bool are_move_only = (... && (std::is_nothrow_move_constructible_v<Owners> &&
                                                                   std::is_move_assignable_v<Owners> &&
                                                                   !std::is_copy_constructible_v<Owners>));
static_assert(are_move_only<Domain, Group, Joining, Request<>, Request<Received>, Buffer<int>, Registration, Region, Remote,
                            Pool, Block, ListenComm, SendComm, RecvComm, Connecting, Reducer<int>, Clique, CliqueCache,
                            BroadcastPlan, Report<fishplate_survey>>);

// The static library has stand-ins by these names, and must keep them to itself.
extern "C" int ibv_get_device_list() { std::abort(); }
extern "C" int rust_eh_personality() { std::abort(); }

int main() {
    alarm(120);
    if (std::getenv("FISHPLATE_RECOVER")) return test_recovery();
    std::atomic<int> events{0};
    set_log(
        [&](LogLevel, std::string_view text) {
            events += !text.empty();
            throw std::logic_error("a sink may throw");
        },
        "info");
    const Group world = Group::join();
    CHECK(world.size() == 3 && world.rank() == Rendezvous::from_env().rank() && !version().empty());
    test_collectives(world);
    set_log(nullptr, "off");
    CHECK(events > 0);
    test_requests(world);
    test_exceptions(world);
    test_owners(world);
    test_checkpoints(world);
    world.barrier();
}
