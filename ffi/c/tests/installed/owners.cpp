// Comms, regions, pools, subgroups and cliques work, and may end before what was made from them.
#include "check.hpp"

#include <dlfcn.h>

#include <thread>

using namespace std::chrono_literals;

namespace {

void use_comms() {
    std::optional<Domain> server(on_loopback());
    std::optional<ListenComm> listener(std::in_place, *server, "127.0.0.1:0");
    CHECK(!listener->try_accept() && listener->address() == "127.0.0.1:" + std::to_string(listener->port()));
    Connecting connecting(Domain(on_loopback()), listener->address());
    connecting.set_deadline(1h);
    CHECK(connecting.test_for(1h) && connecting.test());
    SendComm sender = connecting.wait();
    INVALID(connecting.wait());
    const RecvComm receiver = listener->accept();
    static_cast<void>(Connecting(sender.domain(), listener->handle()));

    int number = 0;
    sender.send(1, 7);
    CHECK(listener->recv(number, 7).from == receiver.id() && number == 1);
    Buffer<int> shared = server->alloc<int>(3);
    const Registration registration = server->register_memory(shared);
    server.reset(), listener.reset();

    auto request = sender.replies().recv(number, 8, nonblocking);
    receiver.replies().send(2, 8);
    CHECK(request.wait().bytes == sizeof number && number == 2);
    CHECK(sender.rail() == receiver.rail() && !sender.counters().empty() && !receiver.counters().empty());

    const Region region = receiver.domain().expose(shared);
    sender.remote(region.key()).write(3, sizeof(int));
    CHECK(shared[1] == 3 && region_bytes(region.key()) == 3 * sizeof(int));

    const SendComm moved = std::move(sender);
    INVALID(sender.send(0, 0));
    moved.close();
    THROWS(FISHPLATE_CLOSED, receiver.recv(number, 9));
}

void use_pools(const Group &group) {
    const uint32_t next = (group.rank() + 1) % 3;
    const Pool pool = Pool::exposed(group.domain(), 2, 4096);
    RegionKey keys[3];
    group.allgather_into(pool.key(), keys);
    const Remote remote = group.remote(next, keys[next]);

    std::optional<Block> block = Pool(group.domain(), 1, 8).lend();
    block->data()[0] = std::byte{42};
    remote.write_batch(*block, {{0, 4096, 1}, {0, 1, 1}}, Notice{5, group.rank()}, nonblocking).wait();
    uint64_t writer = 0;
    group.recv(writer, any_rank, 5);
    const auto first = pool.lend(), second = pool.lend();
    CHECK((writer + 1) % 3 == group.rank() && !pool.lend() && pool.available() == 0);
    CHECK(second->offset() == 4096 && second->data()[0] == std::byte{42} && first->data()[1] == std::byte{42});
    char pair[2];
    remote.read(pair, 0), remote.read_batch(pair, {{0, 4096, 1}});
    CHECK(pair[0] == 42 && pair[1] == 42);

    group.barrier(), pool.withdraw(), group.barrier();
    THROWS(FISHPLATE_DENIED, remote.read(pair, 0));
}

void derive_groups(const Group &world) {
    const Group reversed = Group::join_renumbered(Domain(), 2 - world.rank(), 3);
    CHECK(reversed.rank() == 2 - world.rank());
    check_usable(reversed);
    auto id = make_unique_id_for_this_host();
    world.broadcast(id, 0);
    const Domain domain;
    static_cast<void>(Joining(domain, Rendezvous::by_id(make_unique_id(on_loopback()), 0, 2)));
    Joining joining(domain, Rendezvous::by_id(id, world.rank(), 3));
    Group parent = joining.wait();
    auto pair = parent.split(world.rank() ? std::optional<uint32_t>(1) : std::nullopt, -int64_t{world.rank()});
    CHECK(pair.has_value() == (world.rank() > 0) && parent.hosts().size() == 3);
    world.barrier();

    if (world.rank() == 0) parent.leave();
    else {
        parent = parent.shrink({{0}});
        CHECK(parent.parent_ranks()[0] == 1 && pair->parent_ranks()[0] == 2);
        check_usable(parent), check_usable(*pair);
    }
    check_usable(Group::borrow(world.get()));
    fishplate_group *plain;
    CHECK(fishplate_split(world.get(), 0, 0, &plain) == FISHPLATE_OK);
    check_usable(Group::adopt(plain));
    CHECK(fishplate_size(plain) == 0);
}

void use_cliques() {
    std::optional<CliqueCache> cache(CliqueCache({{0, 10}, {5, 11}}, on_loopback()));
    int asks = 0;
    const auto unique_id = [&](Span<const uint64_t>) { return asks++, make_unique_id(on_loopback()); };
    const Clique clique = cache->acquire({11, 10}, unique_id);
    CHECK(cache->acquire({11, 10}, unique_id).group(5).get() == clique.group(5).get() && asks == 1);
    CHECK(cache->live().size() == 1 && cache->domain(5).get() == clique.group(5).domain().get());
    INVALID(cache->domain(1));
    INVALID(clique.group(1));
    cache.reset();

    std::thread other([&] { check_usable(clique.group(0)); });
    check_usable(clique.group(5));
    other.join();
    CHECK(clique.ids()[0] == 11 && clique.groups().size() == 2 && clique.group(5).rank() == 0 && !clique.failure());
    clique.abort();
    CHECK(clique.failure()->status() == FISHPLATE_CANCELLED);
}

/// The driver is looked up, so that this builds without CUDA.
template <class... Arguments> void cuda(const char *name, Arguments... arguments) {
    void *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    CHECK(function && reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0);
}

void use_gpu_buffers(const Group &group) {
    void *context = nullptr;
    float *on_gpu = nullptr, value = 2;
    cuda("cuInit", 0), cuda("cuDevicePrimaryCtxRetain", &context, 0), cuda("cuCtxSetCurrent", context);
    cuda("cuMemAlloc_v2", &on_gpu, sizeof value), cuda("cuMemcpyHtoD_v2", on_gpu, &value, sizeof value);
    const Span<float> data = span(on_gpu, 1);
    group.on_stream(nullptr).allreduce(data, Op::Sum, nonblocking).wait();
    const Registration registration = group.domain().register_device(data);
    const Region region = group.domain().expose_device(data, nullptr);
    group.remote(group.rank(), region.key()).read(value, 0);
    CHECK(value == 6);
    INVALID(group.on_stream(nullptr).allreduce(value, Op::Sum));
    group.domain().drop_freed_device_memory();
}

} // namespace

void test_owners(const Group &world) {
    use_comms();
    use_pools(world);
    derive_groups(world);
    use_cliques();
    if (std::getenv("FISHPLATE_TEST_HAS_CUDA")) use_gpu_buffers(world);
    CHECK(survey()->rail_count > 0 && share_cores({3, 1}, 2, 4) == std::vector<size_t>{1});
}
