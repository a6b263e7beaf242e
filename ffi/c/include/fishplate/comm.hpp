// Listeners and comms: messages between two processes, with no group.
#ifndef FISHPLATE_COMM_HPP
#define FISHPLATE_COMM_HPP

#include "remote.hpp"

namespace fishplate {

/// All that a peer needs to connect to a listener, its secret included. It may be sent like any other value.
using ListenHandle = fishplate_listen_handle;

class SendComm;

/// Receives tagged messages from one peer.
class RecvComm : public detail::OnDomain<fishplate_recv_comm, fishplate_recv_comm_destroy> {
public:
    /// Takes over a C handle of `domain`.
    RecvComm(const Domain &domain, fishplate_recv_comm *handle, bool owns = true) noexcept
        : OnDomain(domain, handle, owns) {}

    template <class Data, class How = Blocking> auto recv(Data &&data, uint64_t tag, How how = {}) const {
        const auto out = detail::output<How, Data>(data);
        return detail::launch_receive(how, domain().get(), [&](Received *received, fishplate_request *request) {
            return fishplate_recv_comm_recv(get(), out.data(), out.size_bytes(), tag, received, request);
        });
    }

    /// Sends back over the same connection.
    SendComm replies() const;
    /// What `Received::from` is for this peer's messages.
    uint32_t id() const { return detail::fetch<uint32_t>(fishplate_recv_comm_id, get()); }
    std::string rail() const { return detail::fetch_name(fishplate_recv_comm_rail, get()); }
    std::vector<Counters> counters() const { return detail::fetch_list<Counters>(fishplate_recv_comm_counters, get()); }
    /// Closes both directions, and cancels what is pending.
    void close() const { detail::check(fishplate_recv_comm_close(get())); }

    Remote remote(const RegionKey &key) const {
        return {domain(), detail::fetch<fishplate_remote *>(fishplate_recv_comm_remote, get(), &key)};
    }

    /// A view on which `recv` takes GPU memory, in order with a `cudaStream_t`.
    RecvComm on_stream(void *stream) const { return {domain(), fishplate_recv_comm_on_stream(get(), stream), false}; }
};

/// Sends tagged messages to one peer. Those with the same tag are received in order.
class SendComm : public detail::OnDomain<fishplate_send_comm, fishplate_send_comm_destroy> {
public:
    /// Takes over a C handle of `domain`.
    SendComm(const Domain &domain, fishplate_send_comm *handle, bool owns = true) noexcept
        : OnDomain(domain, handle, owns) {}

    template <class Data, class How = Blocking> auto send(Data &&data, uint64_t tag, How how = {}) const {
        const auto in = detail::input<How, Data>(data);
        return detail::launch(how, domain().get(), [&](fishplate_request *request) {
            return fishplate_send_comm_send(get(), in.data(), in.size_bytes(), tag, request);
        });
    }

    /// Receives what the peer sends back.
    RecvComm replies() const {
        return {domain(), detail::fetch<fishplate_recv_comm *>(fishplate_send_comm_replies, get())};
    }

    std::string rail() const { return detail::fetch_name(fishplate_send_comm_rail, get()); }
    std::vector<Counters> counters() const { return detail::fetch_list<Counters>(fishplate_send_comm_counters, get()); }
    /// Closes both directions, and cancels what is pending.
    void close() const { detail::check(fishplate_send_comm_close(get())); }

    Remote remote(const RegionKey &key) const {
        return {domain(), detail::fetch<fishplate_remote *>(fishplate_send_comm_remote, get(), &key)};
    }

    /// A view on which `send` takes GPU memory, in order with a `cudaStream_t`.
    SendComm on_stream(void *stream) const { return {domain(), fishplate_send_comm_on_stream(get(), stream), false}; }
};

inline SendComm RecvComm::replies() const {
    return {domain(), detail::fetch<fishplate_send_comm *>(fishplate_recv_comm_replies, get())};
}

namespace detail {

inline constexpr auto give_up_connecting = give_up<fishplate_connecting, fishplate_send_comm, fishplate_connecting_cancel,
                                                   fishplate_connecting_wait, fishplate_send_comm_destroy>;

} // namespace detail

/// A connect under way. It goes on by itself, and destroying it gives up.
class [[nodiscard]] Connecting : public detail::OnDomain<fishplate_connecting, detail::give_up_connecting> {
public:
    Connecting(const Domain &domain, const ListenHandle &handle)
        : OnDomain(domain, detail::fetch<fishplate_connecting *>(fishplate_connect, domain.get(), &handle)) {}
    /// To the listener at `host:port`.
    Connecting(const Domain &domain, const std::string &address)
        : OnDomain(domain, detail::fetch<fishplate_connecting *>(fishplate_connect_to, domain.get(), address.c_str())) {}

    /// Whether `wait` would return at once.
    bool test() { return detail::fetch<bool>(fishplate_connecting_test, get()); }
    bool test_for(Seconds time) { return detail::fetch<bool>(fishplate_connecting_test_for, get(), detail::left(time)); }
    void set_deadline(Seconds time) { detail::check(fishplate_connecting_set_deadline(get(), detail::left(time))); }
    /// Any thread may call it, even during `wait`.
    void cancel() const noexcept { fishplate_connecting_cancel(get()); }

    /// Blocks until the listener's domain has answered. It may be called once.
    SendComm wait() {
        disown();
        return {domain(), detail::fetch<fishplate_send_comm *>(fishplate_connecting_wait, get())};
    }
};

/// Takes connections from any number of peers.
class ListenComm : public detail::OnDomain<fishplate_listen_comm, fishplate_listen_comm_destroy> {
public:
    /// Listens for peers that are given its `handle`.
    explicit ListenComm(const Domain &domain)
        : OnDomain(domain, detail::fetch<fishplate_listen_comm *>(fishplate_listen, domain.get())) {}
    /// Listens at `host:port`, also for peers that know the domain's secret and job. Port 0 takes a free one.
    ListenComm(const Domain &domain, const std::string &address)
        : OnDomain(domain, detail::fetch<fishplate_listen_comm *>(fishplate_listen_at, domain.get(), address.c_str())) {}

    ListenHandle handle() const { return detail::fetch<ListenHandle>(fishplate_listen_comm_handle, get()); }
    /// Where it listens on TCP, or empty.
    std::string address() const { return detail::fetch_name(fishplate_listen_comm_address, get()); }
    uint16_t port() const { return detail::fetch<uint16_t>(fishplate_listen_comm_port, get()); }
    RecvComm accept() const { return {domain(), detail::fetch<fishplate_recv_comm *>(fishplate_accept, get())}; }

    std::optional<RecvComm> try_accept() const {
        auto *comm = detail::fetch<fishplate_recv_comm *>(fishplate_try_accept, get());
        if (!comm) return std::nullopt;
        return RecvComm(domain(), comm);
    }

    /// Receives from whichever of its peers sends first.
    template <class Data, class How = Blocking> auto recv(Data &&data, uint64_t tag, How how = {}) const {
        const auto out = detail::output<How, Data>(data);
        return detail::launch_receive(how, domain().get(), [&](Received *received, fishplate_request *request) {
            return fishplate_listen_comm_recv(get(), out.data(), out.size_bytes(), tag, received, request);
        });
    }

    /// Stops listening, and cancels its own receives.
    void close() const { detail::check(fishplate_listen_comm_close(get())); }

    /// A view on which `recv` takes GPU memory, in order with a `cudaStream_t`.
    ListenComm on_stream(void *stream) const { return {domain(), fishplate_listen_comm_on_stream(get(), stream), false}; }

private:
    ListenComm(const Domain &domain, fishplate_listen_comm *handle, bool owns) noexcept
        : OnDomain(domain, handle, owns) {}
};

} // namespace fishplate

#endif
