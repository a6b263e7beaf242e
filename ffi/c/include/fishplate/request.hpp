// Operations that have been started, and the ways in which they end.
#ifndef FISHPLATE_REQUEST_HPP
#define FISHPLATE_REQUEST_HPP

#include <atomic>
#include <map>

#include "handle.hpp"
#include "span.hpp"

namespace fishplate {

/// The default last argument of an operation: the call returns once that has ended.
struct Blocking {};

/// The type of `nonblocking`.
struct Nonblocking {};

/// As the last argument of an operation, makes the call return a `Request`. Its buffers must outlast that.
inline constexpr Nonblocking nonblocking;

template <class Value> class Request;

/// How a request ended. `Value` is `Received` for a receive, and otherwise `void`.
template <class Value = void> class Outcome {
public:
    Status status() const noexcept { return status_; }
    bool ok() const noexcept { return status_ == FISHPLATE_OK; }
    /// What `get` would throw, or null.
    std::exception_ptr exception() const noexcept { return exception_; }

    /// Returns or throws as the blocking call would have.
    Value get() const {
        if (exception_) std::rethrow_exception(exception_);
        if constexpr (!std::is_void_v<Value>) return received_;
    }

private:
    friend class Request<Value>;

    void conclude(Status status, detail::Thrown *thrown) noexcept {
        if ((status_ = status) == FISHPLATE_OK) return;
        try {
            detail::fail(status, thrown, received_);
        } catch (...) {
            exception_ = std::current_exception();
        }
    }

    Status status_ = FISHPLATE_OK;
    Received received_{};
    std::exception_ptr exception_;
};

/// Cancels one request, from any thread and at any time. It may be copied.
class Canceller {
public:
    Canceller() noexcept = default;
    Canceller(fishplate_domain *domain, fishplate_request id) noexcept : domain_(domain), id_(id) {}

    /// Makes the request end as `FISHPLATE_CANCELLED`. It does nothing once that has ended.
    void cancel() const noexcept { fishplate_domain_cancel(domain_, id_); }

private:
    fishplate_domain *domain_ = nullptr;
    fishplate_request id_ = 0;
};

namespace detail {

/// What completion callbacks have thrown, by domain, until `Domain::progress` throws it again.
class CallbackExceptions {
public:
    /// Never destroyed, since a static `Domain` may end later.
    static CallbackExceptions &all() {
        static CallbackExceptions &instance = *new CallbackExceptions;
        return instance;
    }

    void put(fishplate_domain *domain, std::exception_ptr exception) {
        const std::lock_guard<std::mutex> lock(mutex_);
        by_domain_.emplace(domain, std::move(exception));
        count_ = by_domain_.size();
    }

    /// The oldest, or null.
    std::exception_ptr take(fishplate_domain *domain) {
        if (count_.load(std::memory_order_relaxed) == 0) return nullptr;
        const std::lock_guard<std::mutex> lock(mutex_);
        const auto [oldest, end] = by_domain_.equal_range(domain);
        if (oldest == end) return nullptr;
        count_ = by_domain_.size() - 1;
        return by_domain_.extract(oldest).mapped();
    }

private:
    std::mutex mutex_;
    std::multimap<fishplate_domain *, std::exception_ptr> by_domain_;
    std::atomic<size_t> count_{0};
};

} // namespace detail

/// An operation under way. One thread at a time may use it. Destroying it cancels the operation, and waits until its
/// buffers are free; a collective that is cancelled makes all later ones of its group fail. It does not keep its
/// domain: once that has ended, the buffers are free, the outcome is lost, and `wait` throws `FISHPLATE_INVALID_ARGUMENT`.
template <class Value = void> class [[nodiscard]] Request {
public:
    Request() noexcept = default;
    /// Takes over a request of the C API. `thrown` keeps a user's function for as long as the request.
    Request(fishplate_domain *domain, fishplate_request id, std::shared_ptr<detail::Thrown> thrown = {}) noexcept
        : domain_(domain), id_(id), thrown_(std::move(thrown)) {}
    Request(Request &&other) noexcept { swap(other); }
    Request &operator=(Request other) noexcept { return swap(other), *this; }

    ~Request() {
        if (id_ == 0) return;
        cancel();
        fishplate_domain_wait(domain_, id_);
    }

    /// Whether `wait` would return at once, after one round of progress if need be.
    bool test() {
        return has_ended([&](bool *done) { return fishplate_domain_test(domain_, id_, done); });
    }

    /// As `test`, after waiting for `time` at most. Unlike a deadline, that stops nothing.
    bool test_for(Seconds time) {
        return has_ended([&](bool *done) { return fishplate_domain_test_for(domain_, id_, detail::left(time), done); });
    }

    /// Blocks until the operation has ended, and returns or throws as the blocking call would have. It may be called once.
    Value wait() {
        if (outcome_) return std::exchange(outcome_, std::nullopt)->get();
        require_pending();
        Received received{};
        report_to(&received);
        const Status status = fishplate_domain_wait(domain_, std::exchange(id_, 0));
        const auto thrown = std::move(thrown_);
        if (status != FISHPLATE_OK) detail::fail(status, thrown.get(), received);
        if constexpr (!std::is_void_v<Value>) return received;
    }

    /// Makes it end as `FISHPLATE_CANCELLED`, unless it is done first.
    void cancel() const noexcept { canceller().cancel(); }
    Canceller canceller() const noexcept { return {domain_, id_}; }

    /// Makes it end as `FISHPLATE_TIMED_OUT` in `time` from now, unless it is done first.
    void set_deadline(Seconds time) {
        if (!outcome_) detail::check(fishplate_domain_set_deadline(domain_, id_, detail::left(time)));
    }

    /// Hands the request over to `callback`, unless a test has found it ended. That is called once with an
    /// `Outcome<Value>`, as `fishplate_domain_on_complete` says, and may own the buffers. What it throws comes out of
    /// the domain's next `progress`.
    template <class Callback> Canceller on_complete(Callback callback) {
        auto call = std::make_unique<Call<Callback>>(std::move(callback), *this);
        report_to(&call->outcome.received_);
        detail::check(fishplate_domain_on_complete(domain_, id_, Call<Callback>::run, call.get()));
        static_cast<void>(call.release());
        thrown_.reset();
        return {domain_, std::exchange(id_, 0)};
    }

    /// The C API's request, or 0 once it has been consumed.
    fishplate_request get() const noexcept { return id_; }

private:
    template <class Callback> struct Call {
        Call(Callback &&function, const Request &request)
            : callback(std::move(function)), domain(request.domain_), thrown(request.thrown_) {}

        static void run(void *context, Status status) noexcept {
            const std::unique_ptr<Call> call(static_cast<Call *>(context));
            call->outcome.conclude(status, call->thrown.get());
            try {
                call->callback(std::move(call->outcome));
            } catch (...) {
                detail::CallbackExceptions::all().put(call->domain, std::current_exception());
            }
        }

        Callback callback;
        fishplate_domain *domain;
        std::shared_ptr<detail::Thrown> thrown;
        Outcome<Value> outcome;
    };

    /// A request may move, so the C API is given a place only for each try to consume it.
    void report_to([[maybe_unused]] Received *received) const noexcept {
        if constexpr (!std::is_void_v<Value>) fishplate_domain_set_received(domain_, id_, received);
    }

    void require_pending() const {
        if (id_ == 0) detail::refuse("the request has been waited for, handed to a callback or moved from");
    }

    template <class Consume> bool has_ended(Consume consume) {
        if (outcome_) return true;
        require_pending();
        Outcome<Value> outcome;
        bool done = true; // stays so if the handle is stale
        report_to(&outcome.received_);
        const Status status = consume(&done);
        if (!done) return report_to(nullptr), false;
        outcome.conclude(status, thrown_.get());
        outcome_ = std::move(outcome), id_ = 0, thrown_.reset();
        return true;
    }

    void swap(Request &other) noexcept {
        std::swap(domain_, other.domain_), std::swap(id_, other.id_);
        thrown_.swap(other.thrown_), outcome_.swap(other.outcome_);
    }

    /// Not shared, to spare each request two atomic instructions. It goes stale only when nothing is left to wait for.
    fishplate_domain *domain_ = nullptr;
    fishplate_request id_ = 0;
    std::shared_ptr<detail::Thrown> thrown_;
    std::optional<Outcome<Value>> outcome_;
};

namespace detail {

template <class How> using Launched = std::conditional_t<std::is_same_v<How, Nonblocking>, Request<>, void>;

/// Runs or starts `call`, which takes the C function's `request`.
template <class Call> void launch(Blocking, fishplate_domain *, Call call, const std::shared_ptr<Thrown> &thrown = {}) {
    check(call(nullptr), thrown.get());
}

template <class Call>
Request<> launch(Nonblocking, fishplate_domain *domain, Call call, const std::shared_ptr<Thrown> &thrown = {}) {
    return {domain, fetch<fishplate_request>(call), thrown};
}

/// The same for a receive, whose `call` takes `received` first.
template <class Call> Received launch_receive(Blocking, fishplate_domain *, Call call) {
    Received received{};
    if (const Status status = call(&received, nullptr); status != FISHPLATE_OK) fail(status, nullptr, received);
    return received;
}

template <class Call> Request<Received> launch_receive(Nonblocking, fishplate_domain *domain, Call call) {
    return {domain, fetch<fishplate_request>(call, nullptr)};
}

/// The elements of an argument whose type has been deduced as `Data &&`.
template <class How, class Data> auto input(std::remove_reference_t<Data> &data) noexcept {
    static_assert(!std::is_same_v<How, Nonblocking> || std::is_lvalue_reference_v<Data> || is_view<Plain<Data>>,
                  "a temporary buffer would be gone before the request ends");
    return fishplate::span(data);
}

template <class How, class Data> auto output(std::remove_reference_t<Data> &data) noexcept {
    const auto elements = input<How, Data>(data);
    static_assert(!std::is_const_v<std::remove_pointer_t<decltype(elements.data())>>, "this buffer is written");
    return elements;
}

} // namespace detail
} // namespace fishplate

#endif
