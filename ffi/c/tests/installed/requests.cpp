// Messages, and each way in which a request ends.
#include "check.hpp"

#include <thread>

using namespace std::chrono_literals;

namespace {

constexpr uint64_t never_sent = 99;

void receive_in_each_way(const Group &group) {
    const uint32_t self = group.rank();
    std::string word(4, ' ');

    // The request moves between its start, its tests and its end.
    std::vector<Request<Received>> requests;
    requests.push_back(group.recv(word, any_rank, 1, nonblocking));
    CHECK(!requests[0].test() && !requests[0].test_for(1ms) && !requests[0].test_for(-1s));
    requests.resize(100);
    group.send(std::string("ab"), self, 1);
    CHECK(requests[0].test_for(1h) && requests[0].test());
    const Received received = requests[0].wait();
    CHECK(received.bytes == 2 && received.from == self && word == "ab  ");
    INVALID(requests[0].wait());
    INVALID(requests[1].test());

    for (int round = 0; round < 2; round++) group.send(std::string_view("too long"), self, 2, nonblocking).wait();
    THROWS_WITH(Error, error.status() == FISHPLATE_TRUNCATED && error.received()->bytes == 4, group.recv(word, self, 2));
    THROWS_WITH(Error, error.received()->from == self, group.recv(word, self, 2, nonblocking).wait());

    // The callback owns the buffer.
    auto number = std::make_unique<int>();
    auto request = group.recv(*number, self, 3, nonblocking);
    int seen = 0;
    request.on_complete([&seen, number = std::move(number)](const Outcome<Received> &outcome) {
        CHECK(outcome.ok() && outcome.get().bytes == sizeof(int));
        seen = *number;
    });
    INVALID(request.wait());
    INVALID(request.on_complete([](auto) {}));
    group.send(7, self, 3);
    while (seen != 7) group.progress();
}

void give_up_in_each_way(const Group &group) {
    const uint32_t self = group.rank();
    int number = 0;
    auto request = group.recv(number, self, never_sent, nonblocking);
    request.set_deadline(1ms);
    THROWS(FISHPLATE_TIMED_OUT, request.wait());

    request = group.recv(number, self, never_sent, nonblocking);
    std::thread other([canceller = request.canceller()] { canceller.cancel(); });
    THROWS(FISHPLATE_CANCELLED, request.wait());
    other.join();

    // Neither a request that is destroyed nor one that is replaced may take the message.
    {
        std::vector<int> gone(1);
        const auto destroyed = group.recv(gone, self, 4, nonblocking);
        request = group.recv(gone, self, 4, nonblocking);
        request = {};
    }
    group.send(5, self, 4), group.recv(number, self, 4);
    CHECK(number == 5);
}

void outlast_the_group() {
    int number = 0, calls = 0;
    Group group = Group::join(Domain(), Rendezvous::by_id(make_unique_id(on_loopback()), 0, 1));
    auto waited = group.recv(number, 0, never_sent, nonblocking);
    const auto destroyed = group.recv(number, 0, never_sent, nonblocking);
    const Canceller late = group.recv(number, 0, never_sent, nonblocking).on_complete([&](auto outcome) {
        calls += outcome.status() == FISHPLATE_CANCELLED;
        throw std::logic_error("nobody is left to hear this");
    });
    group.leave();
    late.cancel();
    CHECK(calls == 1);
    INVALID(waited.wait());
    INVALID(group.barrier());
    INVALID(group.hosts());
    INVALID(group.on_stream(nullptr));
}

/// What `make` gives keeps the domain going, so a request must still be able to wait on that.
template <class Make> void wait_while_only_this_is_left(Make make) {
    int number = 0;
    Group group = Group::join(Domain(), Rendezvous::by_id(make_unique_id(on_loopback()), 0, 1));
    const auto last_owner = make(group.domain());
    auto request = group.recv(number, 0, never_sent, nonblocking);
    group.leave();
    THROWS(FISHPLATE_CANCELLED, request.wait());
}

} // namespace

void test_requests(const Group &world) {
    receive_in_each_way(world);
    give_up_in_each_way(world);
    outlast_the_group();
    int memory = 0;
    wait_while_only_this_is_left([](const Domain &domain) { return Pool(domain, 1, 8).lend(); });
    wait_while_only_this_is_left([&](const Domain &domain) { return domain.expose(memory); });
    wait_while_only_this_is_left([&](const Domain &domain) { return domain.register_memory(memory); });
    world.barrier(nonblocking).wait();
}
