// link.h on fishplate's C++ API. An exception ends the process.
extern "C" {
#include "../link.h"
}

#include <fishplate.hpp>

namespace {

std::optional<fishplate::Group> group;
std::vector<fishplate::Request<>> sends;
std::vector<fishplate::Request<fishplate::Received>> receives;

template <class T> auto span(const void *in, size_t count) {
    return fishplate::span(static_cast<const T *>(in), count);
}

template <class T> auto span(void *out, size_t count) {
    return fishplate::span(static_cast<T *>(out), count);
}

} // namespace

void link_join() { group = fishplate::Group::join(); }
void link_leave() { group.reset(); }
int link_rank() { return group->rank(); }
int link_size() { return group->size(); }
void link_progress() { group->progress(); }

void link_send(const void *in, size_t bytes, int to) { group->send(span<char>(in, bytes), to, 0); }
void link_recv(void *out, size_t bytes, int from) { group->recv(span<char>(out, bytes), from, 0); }

void link_start_send(const void *in, size_t bytes, int to) {
    sends.push_back(group->send(span<char>(in, bytes), to, 0, fishplate::nonblocking));
}

void link_start_recv(void *out, size_t bytes, int from) {
    receives.push_back(group->recv(span<char>(out, bytes), from, 0, fishplate::nonblocking));
}

void link_wait_all() {
    for (auto &request : sends) request.wait();
    for (auto &request : receives) request.wait();
    sends.clear();
    receives.clear();
}

void link_barrier() { group->barrier(); }

void link_allreduce(const void *in, void *out, size_t count) {
    group->allreduce_into(span<float>(in, count), span<float>(out, count), fishplate::Op::Sum);
}

void link_allgather(const void *in, void *out, size_t share) {
    group->allgather_into(span<float>(in, share), span<float>(out, share * group->size()));
}

void link_broadcast(void *data, size_t count) { group->broadcast(span<float>(data, count), 0); }
