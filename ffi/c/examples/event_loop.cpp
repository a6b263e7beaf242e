// Embeds fishplate in a runtime that has a thread and an epoll loop for each device. No device's thread ever blocks in
// the library: operations end in callbacks, and the main thread cancels those that are left.
//
//     fishplate run -n 2 -- ./event_loop
#include <fishplate.hpp>

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cstdio>
#include <functional>
#include <future>
#include <list>
#include <numeric>
#include <system_error>

constexpr uint32_t devices_per_process = 2;
constexpr int steps = 20;
constexpr uint64_t note_tag = 1;

static int checked(int result) {
    if (result < 0) throw std::system_error(errno, std::generic_category());
    return result;
}

// The runtime's own loop: tasks from any thread, and now a fishplate domain beside them.
class Loop {
public:
    explicit Loop(const fishplate::Domain &domain) : domain_(domain) {
        for (const int descriptor : {bell_, domain.descriptor()}) {
            epoll_event event{EPOLLIN, {}};
            checked(epoll_ctl(epoll_, EPOLL_CTL_ADD, descriptor, &event));
        }
    }

    ~Loop() { close(bell_), close(epoll_); }

    void post(std::function<void()> task) {
        const std::lock_guard lock(mutex_);
        tasks_.push_back(std::move(task));
        checked(eventfd_write(bell_, 1));
    }

    // Only for the loop's own thread.
    void stop() { is_running_ = false; }

    // What a task or a completion callback throws comes out of here.
    void run() {
        while (is_running_) {
            for (const auto &task : take_tasks()) task();
            domain_.progress();
            epoll_event event;
            if (is_running_ && domain_.arm()) epoll_wait(epoll_, &event, 1, domain_.timeout_ms());
        }
    }

private:
    std::vector<std::function<void()>> take_tasks() {
        const std::lock_guard lock(mutex_);
        eventfd_t rings;
        if (!tasks_.empty()) eventfd_read(bell_, &rings);
        return std::exchange(tasks_, {});
    }

    const fishplate::Domain &domain_;
    const int epoll_ = checked(epoll_create1(EPOLL_CLOEXEC)), bell_ = checked(eventfd(0, EFD_CLOEXEC));
    std::mutex mutex_;
    std::vector<std::function<void()>> tasks_;
    bool is_running_ = true;
};

// Fits a weight to the mean of all devices' ranks, while it listens for a note that never comes.
class Device {
public:
    explicit Device(const fishplate::Group &group) : group_(group), loop_(group.domain()) {
        listening_ = group.recv(note_, fishplate::any_rank, note_tag, fishplate::nonblocking)
                         .on_complete([this](const fishplate::Outcome<fishplate::Received> &outcome) {
                             loop_.stop();
                             if (outcome.status() != FISHPLATE_CANCELLED) outcome.get();
                         });
        loop_.post([this] { step(0); });
        thread_ = std::async(std::launch::async, [this] { run(); });
    }

    // Cancelling works from any thread, and wakes the loop to run the callback. Then `thread_` waits for that.
    ~Device() { listening_.cancel(); }

    float result() { return result_.get_future().get(); }

private:
    void step(int number) {
        std::fill(gradient_.begin(), gradient_.end(), weight_ - static_cast<float>(group_.rank()));
        group_.allreduce(gradient_, fishplate::Op::Avg, fishplate::nonblocking)
            .on_complete([this, number](const fishplate::Outcome<> &outcome) {
                outcome.get();
                weight_ -= gradient_[0] / 2;
                if (number + 1 < steps) loop_.post([this, number] { step(number + 1); });
                else result_.set_value(weight_);
            });
    }

    void run() {
        try {
            loop_.run();
        } catch (const std::exception &error) {
            // The launcher ends the other processes.
            std::fprintf(stderr, "device %u: %s\n", group_.rank(), error.what());
            std::_Exit(1);
        }
    }

    const fishplate::Group &group_;
    Loop loop_;
    fishplate::Buffer<float> gradient_ = group_.alloc<float>(100'000);
    float weight_ = 0;
    char note_[64];
    fishplate::Canceller listening_;
    std::promise<float> result_;
    std::future<void> thread_;
};

int main() try {
    fishplate::set_log([](fishplate::LogLevel, std::string_view text) {
        std::fprintf(stderr, "runtime: %.*s\n", static_cast<int>(text.size()), text.data());
    });

    // Stands in for the runtime's coordinator, which hands the clique's id around.
    const auto processes = fishplate::Group::join();
    const auto agree_on_id = [&](fishplate::Span<const uint64_t>) {
        auto id = processes.rank() == 0 ? fishplate::make_unique_id() : fishplate::UniqueId{};
        processes.broadcast(id, 0);
        return id;
    };

    std::vector<fishplate::Device> local;
    for (uint32_t ordinal = 0; ordinal < devices_per_process; ordinal++)
        local.push_back({ordinal, processes.rank() * devices_per_process + ordinal});
    std::vector<uint64_t> everyone(processes.size() * devices_per_process);
    std::iota(everyone.begin(), everyone.end(), 0);
    const fishplate::CliqueCache cache(local);
    const fishplate::Clique clique = cache.acquire(everyone, agree_on_id);

    std::list<Device> devices;
    for (const auto &[ordinal, group] : clique.groups()) devices.emplace_back(group);
    for (Device &device : devices) std::printf("the weight is %.3f\n", static_cast<double>(device.result()));
    devices.clear();
    // No process may release the clique while another's devices still listen on it.
    processes.barrier();
} catch (const fishplate::Error &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
