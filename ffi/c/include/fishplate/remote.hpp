// Reading and writing a peer's region.
#ifndef FISHPLATE_REMOTE_HPP
#define FISHPLATE_REMOTE_HPP

#include "domain.hpp"

namespace fishplate {

using BatchEntry = fishplate_batch_entry;
using Notice = fishplate_notice;

/// A peer's region. It works for as long as the group or comm that gave it. Offsets are in bytes.
class Remote : public detail::OnDomain<fishplate_remote, fishplate_remote_destroy> {
public:
    /// Takes over a C handle of `domain`.
    Remote(const Domain &domain, fishplate_remote *handle, bool owns = true) noexcept : OnDomain(domain, handle, owns) {}

    template <class Data, class How = Blocking> auto write(Data &&data, size_t offset, How how = {}) const {
        return access(how, fishplate_write, detail::input<How, Data>(data), offset);
    }

    template <class Data, class How = Blocking> auto read(Data &&data, size_t offset, How how = {}) const {
        return access(how, fishplate_read, detail::output<How, Data>(data), offset);
    }

    /// Writes each range, as one request. Once all are in place, the owner gets the `notice` as a message.
    template <class Data, class How = Blocking>
    auto write_batch(Data &&data, List<BatchEntry> entries, std::optional<Notice> notice = {}, How how = {}) const {
        return access(how, fishplate_write_batch, detail::input<How, Data>(data), entries.data(), entries.size(),
                      notice ? &*notice : nullptr);
    }

    template <class Data, class How = Blocking>
    auto read_batch(Data &&data, List<BatchEntry> entries, std::optional<Notice> notice = {}, How how = {}) const {
        return access(how, fishplate_read_batch, detail::output<How, Data>(data), entries.data(), entries.size(),
                      notice ? &*notice : nullptr);
    }

    /// A view on which local buffers are GPU memory, in order with a `cudaStream_t`.
    Remote on_stream(void *stream) const { return {domain(), fishplate_remote_on_stream(get(), stream), false}; }

private:
    template <class How, class Function, class T, class... Arguments>
    detail::Launched<How> access(How how, Function function, Span<T> local, Arguments... arguments) const {
        return detail::launch(how, domain().get(), [&](fishplate_request *request) {
            return function(get(), local.data(), local.size_bytes(), arguments..., request);
        });
    }
};

} // namespace fishplate

#endif
