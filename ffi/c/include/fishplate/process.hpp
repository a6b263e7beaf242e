// What belongs to the whole process: the log, and reports on this host.
#ifndef FISHPLATE_PROCESS_HPP
#define FISHPLATE_PROCESS_HPP

#include <functional>
#include <string_view>

#include "domain.hpp"

namespace fishplate {

using LogLevel = fishplate_log_level;

/// The release of the library that has been loaded.
inline std::string_view version() noexcept { return fishplate_version(); }

/// From now on, gives the log to `sink`, or to standard error if that is empty. `filter` is as `FISHPLATE_LOG`, and
/// defaults to that or else to `"warn"`.
///
/// The sink runs on any thread, and on several at once. It must not call fishplate, and what it throws is dropped. It
/// is destroyed when it is replaced, and not at exit.
inline void set_log(std::function<void(LogLevel, std::string_view)> sink, const std::optional<std::string> &filter = {}) {
    using Sink = decltype(sink);
    static std::mutex mutex;
    static Sink *current = nullptr;
    const fishplate_log_callback run = [](void *context, LogLevel level, const char *text) noexcept {
        detail::Thrown().guard([&] { (*static_cast<Sink *>(context))(level, text); });
    };
    auto next = sink ? std::make_unique<Sink>(std::move(sink)) : nullptr;
    const std::lock_guard<std::mutex> lock(mutex);
    detail::check(fishplate_set_log(detail::text_or_null(filter), next ? run : nullptr, next.get()));
    delete std::exchange(current, next.release());
}

/// A struct of the C API, and the owner of its lists and texts.
template <class Contents> class Report {
public:
    template <class Function, class... Arguments> explicit Report(Function fill, Arguments... arguments) {
        handle_.reset(detail::fetch<fishplate_report *>(fill, arguments..., &contents_));
    }

    const Contents &operator*() const noexcept { return contents_; }
    const Contents *operator->() const noexcept { return &contents_; }

private:
    Contents contents_{};
    detail::Owned<fishplate_report, fishplate_report_destroy> handle_;
};

/// What a domain with these settings would find on this host.
inline Report<fishplate_survey> survey(const Settings &settings = {}) {
    const fishplate_settings plain = settings.get();
    return Report<fishplate_survey>(fishplate_report_survey, &plain);
}

/// What this user's groups on this host are doing.
inline Report<fishplate_activity> activity() { return Report<fishplate_activity>(fishplate_report_activity); }

/// The names that `Group::set_algorithm` takes for `operation`.
inline std::vector<std::string> algorithms_of(const std::string &operation) {
    for (std::vector<std::string> names;;) {
        std::string name = detail::fetch_name(fishplate_algorithm_name, operation.c_str(), names.size());
        if (name.empty()) return names;
        names.push_back(std::move(name));
    }
}

/// For launchers: those of `cores` to bind `rank` of `size` to.
inline std::vector<size_t> share_cores(List<size_t> cores, uint32_t rank, uint32_t size) {
    return detail::fetch_list<size_t>(fishplate_share_cores, cores.data(), cores.size(), rank, size);
}

} // namespace fishplate

#endif
