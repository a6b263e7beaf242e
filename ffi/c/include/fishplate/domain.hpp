// Domains, the event loop's calls, and memory that peers and devices use.
#ifndef FISHPLATE_DOMAIN_HPP
#define FISHPLATE_DOMAIN_HPP

#include "request.hpp"

namespace fishplate {

using Counters = fishplate_counters;
using RegionKey = fishplate_region_key;

/// How a domain works. What is not set comes from the environment.
struct Settings {
    /// As `FISHPLATE_RAILS`, such as `"shm,tcp:eth0"`.
    std::optional<std::string> rails = {};
    /// How long a join or an operation may make no progress.
    Seconds timeout = Seconds::zero();
    std::optional<std::string> secret = {};
    std::optional<std::string> job = {};
    /// As for `fishplate_domain_create_near`. Only a `Domain` reads these two.
    std::optional<std::string> gpu = {};
    int32_t local_rank = -1;

    /// It points into this.
    fishplate_settings get() const noexcept {
        return {detail::text_or_null(rails), timeout.count(), detail::text_or_null(secret), detail::text_or_null(job)};
    }
};

namespace detail {

/// Ends a handle that keeps its domain going, and so must keep the handle by which requests wait on that.
template <class Handle, Status (*end)(Handle *)> struct DomainKeeper {
    std::shared_ptr<fishplate_domain> domain;
    void operator()(Handle *handle) const noexcept { end(handle); }
};

} // namespace detail

/// Memory that ranks on this host use in place. It keeps its domain.
template <class T> class Buffer {
public:
    Buffer() noexcept = default;

    T *data() noexcept { return data_.get(); }
    const T *data() const noexcept { return data_.get(); }
    size_t size() const noexcept { return data_ ? size_ : 0; }
    T *begin() noexcept { return data(); }
    const T *begin() const noexcept { return data(); }
    T *end() noexcept { return data() + size(); }
    const T *end() const noexcept { return data() + size(); }
    T &operator[](size_t index) noexcept { return data()[index]; }
    const T &operator[](size_t index) const noexcept { return data()[index]; }

private:
    friend class Domain;

    struct Free {
        std::shared_ptr<fishplate_domain> domain;
        void operator()(T *data) const noexcept { fishplate_domain_free(domain.get(), data); }
    };

    std::unique_ptr<T, Free> data_;
    size_t size_ = 0;
};

/// Keeps some of your memory registered with the RDMA devices, and must end before that does.
using Registration =
    std::unique_ptr<fishplate_registration, detail::DomainKeeper<fishplate_registration, fishplate_deregister>>;

/// Keeps some of your memory open to peers, and must end before that does.
class Region {
public:
    /// What peers need. It may be sent like any other value.
    const RegionKey &key() const noexcept { return key_; }
    /// Returns once no peer can touch the memory, as the destructor does.
    void withdraw() noexcept { handle_.reset(); }
    fishplate_region *get() const noexcept { return handle_.get(); }

private:
    friend class Domain;

    template <class Function, class... Arguments>
    Region(const std::shared_ptr<fishplate_domain> &domain, Function expose, Arguments... arguments)
        : handle_(detail::fetch<fishplate_region *>(expose, domain.get(), arguments..., &key_), {domain}) {}

    RegionKey key_{};
    std::unique_ptr<fishplate_region, detail::DomainKeeper<fishplate_region, fishplate_withdraw>> handle_;
};

/// The length of the region that `key` is of.
inline size_t region_bytes(const RegionKey &key) { return detail::fetch<size_t>(fishplate_region_key_bytes, &key); }

/// A process's rails, connections and memory, and the engine that makes its requests advance. It lasts until all that
/// was made on it has ended too.
class Domain {
public:
    Domain() : Domain(Settings{}) {}
    explicit Domain(const Settings &settings) : Domain(create(settings)) {}
    Domain(Domain &&) noexcept = default;
    Domain &operator=(Domain &&) noexcept = default;

    /// The domain of a C handle, which stays the caller's. Its requests must end before the result does.
    static Domain of(fishplate_domain *domain) {
        return Domain(detail::fetch<fishplate_domain *>(fishplate_domain_share, domain));
    }

    /// Another owner of the same domain.
    Domain share() const noexcept { return Domain(handle_); }

    /// Polls each rail once, steps the collectives and runs the callbacks that are due. Returns whether anything
    /// happened. If a callback of this domain has thrown, here or in another call, it throws that.
    bool progress() const {
        const bool was_busy = detail::fetch<bool>(fishplate_domain_poll, get());
        if (const auto thrown = detail::CallbackExceptions::all().take(get())) std::rethrow_exception(thrown);
        return was_busy;
    }

    /// For an event loop to watch for input. Go round `progress`, `arm` and, if that allows, a sleep of `timeout_ms`.
    int descriptor() const { return detail::fetch<int>(fishplate_domain_descriptor, get()); }
    /// Sees to it that the descriptor becomes readable when there is next work. Returns false if there is some now.
    bool arm() const { return detail::fetch<bool>(fishplate_domain_arm, get()); }
    /// How long the event loop may sleep, as `poll` and `epoll_wait` take it.
    int timeout_ms() const { return detail::fetch<int>(fishplate_domain_next_deadline, get()); }

    /// `count` zeroed elements that peers on this host use in place.
    template <class T> Buffer<T> alloc(size_t count) const {
        static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= 4096);
        if (count > SIZE_MAX / sizeof(T)) detail::refuse("cannot allocate " + std::to_string(count) + " elements");
        Buffer<T> buffer;
        void *data = detail::fetch<void *>(fishplate_domain_alloc, get(), count * sizeof(T));
        buffer.data_ = {static_cast<T *>(data), typename Buffer<T>::Free{handle_}}, buffer.size_ = count;
        return buffer;
    }

    /// No transfer needs this. It moves the cost out of the first.
    template <class Data> [[nodiscard]] Registration register_memory(Data &&data) const {
        const auto memory = detail::output<Nonblocking, Data>(data);
        return registration(fishplate_domain_register, memory.data(), memory.size_bytes());
    }

    template <class T>
    [[nodiscard]] Registration register_device(Span<T> memory, int dma_buf = -1, uint64_t dma_buf_offset = 0) const {
        return registration(fishplate_domain_register_device, memory.data(), memory.size_bytes(), dma_buf, dma_buf_offset);
    }

    void drop_freed_device_memory() const { detail::check(fishplate_domain_drop_freed_device_memory(get())); }

    /// Lets peers that are given the region's key read and write `data`.
    template <class Data> [[nodiscard]] Region expose(Data &&data) const {
        const auto memory = detail::output<Nonblocking, Data>(data);
        return Region(handle_, fishplate_domain_expose, memory.data(), memory.size_bytes());
    }

    template <class T> [[nodiscard]] Region expose_device(Span<T> memory, void *stream) const {
        return Region(handle_, fishplate_domain_expose_device, memory.data(), memory.size_bytes(), stream);
    }

    Seconds timeout() const { return Seconds(detail::fetch<double>(fishplate_domain_timeout, get())); }
    std::vector<Counters> counters() const { return detail::fetch_list<Counters>(fishplate_domain_counters, get()); }

    fishplate_verbs_counters verbs_counters() const {
        return detail::fetch<fishplate_verbs_counters>(fishplate_domain_verbs_counters, get());
    }

    fishplate_domain *get() const noexcept { return handle_.get(); }

private:
    friend class Pool;

    explicit Domain(fishplate_domain *owned) : handle_(owned, destroy) {}
    explicit Domain(const std::shared_ptr<fishplate_domain> &shared) noexcept : handle_(shared) {}

    template <class Function, class... Arguments> Registration registration(Function make, Arguments... arguments) const {
        return Registration(detail::fetch<fishplate_registration *>(make, get(), arguments...), {handle_});
    }

    static fishplate_domain *create(const Settings &settings) {
        const fishplate_settings plain = settings.get();
        return detail::fetch<fishplate_domain *>(fishplate_domain_create_near, &plain,
                                                 detail::text_or_null(settings.gpu), settings.local_rank);
    }

    static void destroy(fishplate_domain *domain) noexcept {
        fishplate_domain_destroy(domain);
        while (detail::CallbackExceptions::all().take(domain)) {}
    }

    /// All that is made on the domain shares this one handle, so a `Request` finds it live while its operation is.
    std::shared_ptr<fishplate_domain> handle_;
};

namespace detail {

/// A handle, and the domain that it was made on.
template <class Handle, Status (*end)(Handle *)> class OnDomain {
public:
    /// The domain whose `progress` advances its requests.
    const Domain &domain() const noexcept { return domain_; }
    Handle *get() const noexcept { return handle_.get(); }

protected:
    OnDomain(const Domain &domain, Handle *handle, bool owns = true) noexcept
        : domain_(domain.share()), handle_(handle, {owns}) {}

    /// Leaves this as a move does, and the caller to end the result.
    OnDomain take() noexcept { return std::move(*this); }
    bool owns() const noexcept { return handle_.get_deleter().owns; }
    /// After a call that has ended it. Other threads may still be reading the pointer, to cancel.
    void disown() noexcept { handle_.get_deleter().owns = false; }

private:
    Domain domain_;
    Owned<Handle, end> handle_;
};

} // namespace detail
} // namespace fishplate

#endif
