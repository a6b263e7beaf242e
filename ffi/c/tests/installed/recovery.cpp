// A job whose ranks are killed, or end in an exception, gives the results of one that is left alone.
#include "check.hpp"

#include <csignal>

namespace {

constexpr uint64_t steps = 4;

struct Diary {
    std::string text;
    std::string save() const { return text; }
    static Diary load(std::string_view bytes) { return {std::string(bytes)}; }
};

/// Rank 1 is killed in step 1, which follows a full checkpoint. Rank 2 throws in step 3, which follows a lazy one.
void train() {
    const bool is_restarted = recovery_options().attempt > 0;
    std::vector<uint64_t> model;
    Diary diary;
    Group group = Group::join();
    const uint32_t rank = group.rank();
    const uint64_t loaded = rank == 2 ? group.load_checkpoint(model) : group.load_checkpoint(model, diary);
    CHECK(group.recovers() && loaded == (is_restarted ? 2 * rank - 1 : 0) && model.size() == loaded);
    CHECK(diary.text == (rank == 1 && is_restarted ? "rank 1" : ""));

    uint64_t prepared = 0;
    for (uint64_t step = loaded; step < steps; step++) {
        uint64_t sum = 0;
        group.allreduce(sum, Op::Sum, [&] { sum = step + rank, prepared++; });
        // Between these two, all ranks have the sum and none can get to the checkpoint.
        group.barrier();
        if (!is_restarted && rank == 1 && step == 1) std::raise(SIGKILL);
        if (!is_restarted && rank == 2 && step == 3) throw std::out_of_range("planned");
        group.barrier();
        model.push_back(sum);
        if (step == 0) group.checkpoint(model, Diary{"rank " + std::to_string(rank)});
        else if (step == 1) group.checkpoint(model);
        else group.lazy_checkpoint(model);
    }
    CHECK(model == std::vector<uint64_t>{3, 6, 9, 12} && group.version() == steps);
    CHECK(prepared == steps - loaded - is_restarted);
    group.print("trained");
    group.leave();
}

} // namespace

int test_recovery() try {
    train();
    return 0;
} catch (const std::out_of_range &) {
    return 1;
}

/// Without recovery, the same calls work.
void test_checkpoints(const Group &world) {
    Group group = *world.split(0);
    double weights[2] = {1, 2};
    std::string note = "kept";
    CHECK(!group.recovers() && !group.host_name().empty() && group.load_checkpoint(weights, note) == 0 && note == "kept");
    group.checkpoint(weights, note);
    weights[1] = 0, note.clear();
    CHECK(group.load_checkpoint(span(weights, 2), note) == 1 && weights[1] == 2 && note == "kept");
    INVALID(group.load_checkpoint(weights[0]));

    const Diary diary{"lazy"};
    Diary read;
    group.lazy_checkpoint(diary);
    Group moved = *world.split(0);
    moved = std::move(group);
    CHECK(moved.load_checkpoint(read) == 2 && read.text == "lazy");

    int in = 0, out = 0;
    THROWS_WITH(int, error == 7, moved.allreduce(in, Op::Sum, [] { throw 7; }));
    moved.allreduce_into(in, out, std::plus<>(), [&] { in = 2; }, nonblocking).wait();
    CHECK(out == 6);
    INVALID(Group::borrow(moved.get()).leave());
}
