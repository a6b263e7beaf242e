// Every collective, with elements that are numbers and with some that are not, and with buffers of the wrong length.
#include "check.hpp"

#include <array>
#include <functional>
#include <set>

namespace {

struct Point {
    int x;
    short y;
    bool operator==(const Point &other) const { return x == other.x && y == other.y; }
};

struct Half {
    uint16_t bits;
};

} // namespace

template <> struct fishplate::ElementType<Half> : fishplate::ElementType<fishplate::f16> {};

namespace {

using Counts = std::vector<size_t>;
using Ints = std::vector<int>;
using Points = std::vector<Point>;

Points points(const Ints &numbers) {
    Points all;
    for (const int number : numbers) all.push_back({number, static_cast<short>(-number)});
    return all;
}

/// A type that was taken for another of its size would give another least value.
template <class... Numbers> void deduce_types(const Group &group) {
    const auto least = [&](auto zero) {
        using Number = decltype(zero);
        Number pair[] = {group.rank() == 1 ? static_cast<Number>(-1) : Number{2}, static_cast<Number>(group.rank())};
        group.allreduce(pair, Op::Min);
        return pair[0] == (std::is_signed_v<Number> ? static_cast<Number>(-1) : Number{2}) && pair[1] == zero;
    };
    CHECK((... && least(Numbers{})));
}

void reduce(const Group &group, int rank) {
    Half one{0x3c00};
    bf16 other{0x3f80};
    group.allreduce(one, Op::Sum), group.allreduce(other, Op::Sum);
    CHECK(one.bits == 0x4200 && other.bits == 0x4040);

    const Ints ramp{rank, rank + 1, rank + 2};
    Ints data(3), none;
    group.allreduce_into(ramp, data, Op::Sum, nonblocking).wait();
    CHECK(data == Ints{3, 6, 9});
    group.reduce_into(ramp, rank == 1 ? data : none, std::multiplies<>(), 1);
    CHECK(data == (rank == 1 ? Ints{0, 6, 24} : Ints{3, 6, 9}));
    group.reduce(data = ramp, Op::Max, 0);
    CHECK(data == (rank == 0 ? Ints{2, 3, 4} : ramp));
    group.reduce_scatter(data = ramp, Op::Sum);
    CHECK(data[group.rank()] == 3 + 3 * rank);
    group.reduce_scatterv(data = ramp, Shares::at({1, 0, 2}, {2, 99, 0}), Op::Sum);
    CHECK(data == (rank == 0 ? Ints{0, 1, 9} : rank == 1 ? ramp : Ints{3, 6, 4}));

    const Reducer<Point> corner([](Point &best, const Point &point) {
        best = {std::max(best.x, point.x), std::min(best.y, point.y)};
    });
    Points all = points(ramp), own(group.rank());
    const Shares growing{0, 1, 2};
    group.reduce_scatterv_into(all, own, growing, corner);
    CHECK(own == points(rank == 0 ? Ints{} : rank == 1 ? Ints{2} : Ints{3, 4}));
    group.reduce_scatter(all, corner);
    CHECK(all[group.rank()].x == rank + 2);

    // The request keeps a function that was a temporary.
    auto request = group.allreduce(data = ramp, [bonus = Ints{10}](int a, int b) { return a + b + bonus[0]; }, nonblocking);
    request.wait();
    CHECK(data == Ints{23, 26, 29});
}

void broadcast(const Group &group, int rank) {
    std::string text = rank == 2 ? "a text that is too long to be kept in place" : "short";
    std::vector<double> list(rank == 1 ? 0 : 5);
    Points shape = points(Ints(group.rank() + 1, rank));
    std::array<bool, 2> flags{rank == 0, rank != 0};
    group.broadcast(text, 2), group.broadcast(list, 1), group.broadcast(shape, 1);
    group.broadcast(flags, 0, nonblocking).wait();
    CHECK(text.size() == 43 && text.back() == 'e' && list.empty() && shape == points({1, 1}) && flags[0] && !flags[1]);
}

void exchange(const Group &group, int rank) {
    const Points own = points(Ints(group.rank(), rank));
    const Counts uneven{0, 1, 2};
    const Points ranks = points({0, 1, 2}), packed = points({1, 2, 2});
    Points all(3), some(group.rank()), none;

    all[group.rank()] = ranks[group.rank()];
    group.allgather(all);
    CHECK(all == ranks);
    const Shares scattered = Shares::at(Counts(uneven), {0, 2, 0});
    group.allgatherv_into(own, all, scattered);
    CHECK(all == points({2, 2, 1}));
    group.allgatherv(all = points(Ints(3, rank)), uneven);
    CHECK(all == packed);

    group.alltoall(all = points({rank, 10 + rank, 20 + rank}));
    CHECK(all == points({10 * rank, 10 * rank + 1, 10 * rank + 2}));
    Points many(3 * group.rank());
    group.alltoallv_into(packed, many, uneven, Counts(3, group.rank()));
    CHECK(many == points(Ints(3 * group.rank(), rank)));

    group.gather(all = points(Ints(rank == 1 ? 3 : 1, rank)), 1);
    CHECK(rank != 1 || all == ranks);
    group.gatherv(all = rank == 2 ? points({9, 2, 2}) : own, rank == 2 ? Shares(uneven) : Shares(), 2);
    CHECK(rank != 2 || all == packed);
    group.scatter(all = rank == 0 ? ranks : Points(1), 0);
    CHECK(all[0].x == rank);
    group.scatterv_into(rank == 1 ? packed : none, some, uneven, 1);
    CHECK(some == own);
    group.scatterv(all = rank == 0 ? packed : Points(group.rank()), uneven, 0);
    CHECK(all == (rank == 0 ? packed : own));

    group.permute(all = points({rank + 1}), {1, 2, nobody});
    CHECK(all == points({rank}));
}

void refuse_wrong_lengths(const Group &group) {
    Ints two(2), three(3), four(4);
    THROWS_WITH(Error, std::string(error.what()) == "the output has 3 elements, and the call needs 2",
                group.allreduce_into(two, three, Op::Sum));
    INVALID(group.reduce_into(two, three, Op::Sum, 0));
    INVALID(group.reduce_scatter(four, Op::Sum));
    INVALID(group.reduce_scatter_into(three, two, Op::Sum));
    INVALID(group.reduce_scatterv_into(three, two, {1, 1, 1}, Op::Sum));
    INVALID(group.allgather_into(two, four));
    INVALID(group.allgatherv(three, {1, 1}));
    INVALID(group.allgatherv(three, {1, 1, 2}));
    INVALID(group.allgatherv(three, {1, SIZE_MAX, 2}));
    INVALID(group.allgatherv(three, Shares::at({1, 1, 1}, {0, 1})));
    INVALID(group.allgatherv(three, Shares::at({1, 1, 1}, {0, 1, SIZE_MAX})));
    INVALID(group.allgatherv_into(two, three, {1, 1, 1}));
    INVALID(group.alltoall(four));
    INVALID(group.alltoall_into(three, four));
    INVALID(group.gather_into(two, four, 0));
    INVALID(group.scatter_into(four, two, 0));
    INVALID(group.permute(two, {0, 1}));
    INVALID(group.permute_into(two, three, {0, 1, 2}));
    INVALID(group.broadcast(two, 3));
    INVALID(group.alloc<int>(SIZE_MAX / 2));
}

struct Letters {
    std::set<char> all;
    std::string save() const { return {all.begin(), all.end()}; }
    static Letters load(std::string_view bytes) { return {{bytes.begin(), bytes.end()}}; }
    void merge(Letters other) { all.merge(other.all); }
};

void merge_objects(const Group &group, int rank) {
    std::vector<Letters> words{{{static_cast<char>('a' + rank)}}, {}};
    INVALID(group.allreduce_objects(words, 2));
    CHECK(words[0].all.size() == 1);
    group.allreduce_objects(words, 3);
    CHECK(words[0].save() == "abc" && words[1].all.empty());
    INVALID(group.allreduce_object(words[0], 2));
    INVALID(group.allreduce_object(words[0], SIZE_MAX));
}

} // namespace

void test_collectives(const Group &world) {
    const int rank = static_cast<int>(world.rank());
    // On one rank only, so that a refused collective that still counted would put the ranks out of step.
    if (rank == 0) refuse_wrong_lengths(world);
    deduce_types<int8_t, uint8_t, short, uint16_t, int, unsigned, long long, size_t, float, double>(world);
    reduce(world, rank);
    broadcast(world, rank);
    exchange(world, rank);
    merge_objects(world, rank);

    CHECK(algorithms_of("allreduce").size() > 1);
    world.set_algorithm("allreduce", "ring");
    check_usable(world);
    CHECK(world.last_algorithm() == "ring");
    world.set_algorithm("allreduce", std::nullopt);
    const BroadcastPlan plan = world.broadcast_plan(1);
    CHECK(plan.count() == 1 && plan.subdivision(0).source == 1 && plan.node(0, 0).parent == 1);
}
