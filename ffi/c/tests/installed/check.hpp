// What the tests of the C++ layer share. Each runs on every rank of three.
#ifndef CHECK_HPP
#define CHECK_HPP

#include <fishplate.hpp>

#include <cstdio>
#include <cstdlib>

using namespace fishplate;

inline void check_at(bool holds, const char *what, const char *file, int line) {
    if (holds) return;
    std::fprintf(stderr, "%s:%d: %s (last error: %s)\n", file, line, what, fishplate_last_error());
    std::_Exit(1);
}

#define CHECK(...) check_at(__VA_ARGS__, #__VA_ARGS__, __FILE__, __LINE__)

/// `condition` is about the `error` that the statement must throw.
#define THROWS_WITH(Type, condition, ...)                                                                              \
    try {                                                                                                              \
        __VA_ARGS__;                                                                                                   \
        check_at(false, #__VA_ARGS__ " must throw", __FILE__, __LINE__);                                               \
    } catch (const Type &error) {                                                                                      \
        CHECK(condition);                                                                                              \
    }

#define THROWS(expected, ...) THROWS_WITH(Error, error.status() == expected, __VA_ARGS__)
#define INVALID(...) THROWS(FISHPLATE_INVALID_ARGUMENT, __VA_ARGS__)

/// Listening by handle would otherwise take every interface.
inline Settings on_loopback() { return {"shm,tcp:lo"}; }

inline void check_usable(const Group &group) {
    uint32_t ranks = 1;
    group.allreduce(ranks, Op::Sum);
    CHECK(ranks == group.size());
}

void test_checkpoints(const Group &world);
void test_collectives(const Group &world);
void test_exceptions(const Group &world);
void test_owners(const Group &world);
void test_requests(const Group &world);
/// A job of its own. Returns the exit status.
int test_recovery();

#endif
