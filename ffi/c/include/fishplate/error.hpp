// Exceptions: those that stand for a status, and yours, which are carried around the library.
#ifndef FISHPLATE_ERROR_HPP
#define FISHPLATE_ERROR_HPP

#include <exception>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "../fishplate.h"

namespace fishplate {

using Status = fishplate_status;
using Received = fishplate_received;

/// Why a call or a request failed. `what()` names the cause, and the rank at fault if there is one.
class Error : public std::runtime_error {
public:
    Error(Status status, const std::string &text, std::optional<Received> received = {})
        : std::runtime_error(text), status_(status), received_(received) {}

    Status status() const noexcept { return status_; }
    /// After `FISHPLATE_TRUNCATED`, the sender and the bytes that were kept.
    std::optional<Received> received() const noexcept { return received_; }

private:
    Status status_;
    std::optional<Received> received_;
};

namespace detail {

/// Holds what a user's function has thrown, until the call that it made fail can throw it again.
class Thrown {
public:
    /// One that serves many calls names the status by which its function fails them.
    explicit Thrown(std::optional<Status> failure = {}) noexcept : failure_(failure) {}

    /// Returns what the C API expects of a callback.
    template <class Function> int guard(Function &&function) noexcept {
        try {
            function();
            return 0;
        } catch (...) {
            const std::lock_guard<std::mutex> lock(mutex_);
            exception_ = std::current_exception();
            return 1;
        }
    }

    /// The exception that a call which gave `status` should throw, if any.
    std::exception_ptr behind(Status status) {
        const std::lock_guard<std::mutex> lock(mutex_);
        return failure_.value_or(status) == status ? exception_ : nullptr;
    }

private:
    std::optional<Status> failure_;
    std::mutex mutex_;
    std::exception_ptr exception_;
};

/// For a status that this thread has just been given.
[[noreturn, gnu::cold]] inline void fail(Status status, Thrown *thrown = nullptr, Received received = {}) {
    if (const auto own = thrown ? thrown->behind(status) : nullptr) std::rethrow_exception(own);
    throw Error(status, fishplate_last_error(), status == FISHPLATE_TRUNCATED ? std::optional(received) : std::nullopt);
}

inline void check(Status status, Thrown *thrown = nullptr) {
    if (status != FISHPLATE_OK) fail(status, thrown);
}

[[noreturn, gnu::cold]] inline void refuse(const std::string &text) { throw Error(FISHPLATE_INVALID_ARGUMENT, text); }

inline std::optional<Error> error_of(Status status) {
    if (status == FISHPLATE_OK) return std::nullopt;
    return Error(status, fishplate_last_error());
}

} // namespace detail
} // namespace fishplate

#endif
