// What a user's function throws comes back out of the call that needed it, and never passes through the library.
#include "check.hpp"

namespace {

struct Own {
    int number;
};

/// Two ranks, of which at least one must run the function, or none.
std::optional<Group> pair_of(const Group &world) { return world.subgroup({0, 1}); }

/// Returns 1 if `call` threw `Own`, and 0 if it threw `status`.
template <class Call> int own_or(Status status, Call call) {
    try {
        call();
    } catch (const Own &own) {
        return own.number;
    } catch (const Error &error) {
        CHECK(error.status() == status);
        return 0;
    }
    CHECK(false);
    return 0;
}

void check_some_rank_threw(const Group &world, int threw) {
    world.allreduce(threw, Op::Max);
    CHECK(threw == 1);
}

void in_a_reducer(const Group &world) {
    const Reducer<int> fail([](int &, const int &) { throw Own{1}; });
    for (int form = 0; form < 3; form++) {
        int threw = 0, number = 0;
        const auto pair = pair_of(world);
        const auto by_callback = [&] {
            std::optional<Outcome<>> outcome;
            pair->allreduce(number, fail, nonblocking).on_complete([&](Outcome<> given) { outcome = given; });
            while (!outcome) world.progress();
            outcome->get();
        };
        if (pair) {
            threw = own_or(FISHPLATE_REDUCER_FAILED, [&] {
                if (form == 0) pair->allreduce(number, fail);
                else if (form == 1) pair->allreduce(number, fail, nonblocking).wait();
                else by_callback();
            });
            CHECK(pair->failure().has_value());
            INVALID(world.reduce(number, fail, 99));
        }
        check_some_rank_threw(world, threw);
    }
}

struct Unmergeable {
    std::vector<char> save() const { return {'x'}; }
    static Unmergeable load(std::string_view) { return {}; }
    void merge(Unmergeable) { throw Own{1}; }
};

void in_a_merge(const Group &world) {
    Unmergeable object;
    check_some_rank_threw(world, own_or(FISHPLATE_INVALID_ARGUMENT, [&] { world.allreduce_object(object, 8); }));
}

/// The callbacks run during a wait, which must not throw for them, and neither may another domain.
void in_completion_callbacks(const Group &world) {
    int calls = 0, nothing = 0;
    for (int number = 1; number <= 2; number++)
        world.barrier(nonblocking).on_complete([&calls, number](const Outcome<> &) {
            calls++;
            throw Own{number};
        });
    auto idle = world.recv(nothing, world.rank(), 99, nonblocking);
    while (calls < 2) CHECK(!idle.test());
    Domain().progress();
    THROWS_WITH(Own, error.number == 1, world.progress());
    THROWS_WITH(Own, error.number == 2, world.progress());
    world.progress();
}

void in_a_cliques_callback() {
    const CliqueCache cache({{0, 10}, {1, 11}}, on_loopback());
    THROWS_WITH(Own, error.number == 2,
                cache.acquire({11, 10}, [](auto ids) -> UniqueId { throw Own{static_cast<int>(ids.size())}; }));
    CHECK(cache.live().empty());
}

} // namespace

void test_exceptions(const Group &world) {
    in_a_reducer(world);
    in_a_merge(world);
    in_completion_callbacks(world);
    in_a_cliques_callback();
    THROWS_WITH(Error, std::string(error.what()).find("udp") != std::string::npos, Domain(Settings{"udp"}));
    check_usable(world);
}
