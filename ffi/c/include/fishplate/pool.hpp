// One registered buffer, lent out in blocks.
#ifndef FISHPLATE_POOL_HPP
#define FISHPLATE_POOL_HPP

#include <cstddef>

#include "domain.hpp"

namespace fishplate {

/// A part of a `Pool`, which it keeps and goes back to when it is destroyed.
class Block {
public:
    std::byte *data() noexcept { return data_.get(); }
    const std::byte *data() const noexcept { return data_.get(); }
    size_t size() const noexcept { return data_ ? size_ : 0; }
    /// Where it starts in the pool's memory, which is how peers and batches name it.
    size_t offset() const noexcept { return offset_; }

private:
    friend class Pool;

    struct GiveBack {
        std::shared_ptr<fishplate_pool> pool;
        void operator()(std::byte *block) const noexcept { fishplate_pool_give_back(pool.get(), block); }
    };

    Block(std::byte *data, GiveBack give_back, size_t size, size_t offset) noexcept
        : data_(data, std::move(give_back)), size_(size), offset_(offset) {}

    std::unique_ptr<std::byte, GiveBack> data_;
    size_t size_, offset_;
};

/// Equal blocks under one registration, zeroed at first. Each has one holder at a time.
class Pool {
public:
    /// A pool for this process's messages, reads and writes.
    Pool(const Domain &domain, size_t blocks, size_t block_bytes) : Pool(domain, blocks, block_bytes, {}) {}
    Pool(Pool &&) noexcept = default;
    Pool &operator=(Pool &&) noexcept = default;

    /// A pool that is one region, whose key reaches all blocks.
    static Pool exposed(const Domain &domain, size_t blocks, size_t block_bytes) {
        return Pool(domain, blocks, block_bytes, RegionKey{});
    }

    /// A block that nobody else has, or none if all are on loan.
    std::optional<Block> lend() const {
        auto *block = static_cast<std::byte *>(detail::fetch<void *>(fishplate_pool_lend, get()));
        if (!block) return std::nullopt;
        return Block(block, {handle_}, block_bytes(), static_cast<size_t>(block - memory().data()));
    }

    size_t available() const { return describe().available; }
    size_t block_bytes() const noexcept { return facts_.block_bytes; }

    /// All blocks, for a batch that covers several.
    Span<std::byte> memory() const noexcept {
        return {static_cast<std::byte *>(facts_.memory), facts_.blocks * facts_.block_bytes};
    }

    /// What peers need, of an exposed pool.
    const RegionKey &key() const {
        if (!key_) detail::refuse("the pool was never exposed");
        return *key_;
    }

    /// Shuts peers out. The pool and its blocks stay usable in this process.
    void withdraw() const { detail::check(fishplate_pool_withdraw(get())); }
    fishplate_pool *get() const noexcept { return handle_.get(); }

private:
    Pool(const Domain &domain, size_t blocks, size_t block_bytes, std::optional<RegionKey> key)
        : key_(key), handle_(detail::fetch<fishplate_pool *>(fishplate_pool_create, domain.get(), blocks, block_bytes,
                                                             key_ ? &*key_ : nullptr),
                             detail::DomainKeeper<fishplate_pool, fishplate_pool_destroy>{domain.handle_}),
          facts_(describe()) {}

    fishplate_pool_facts describe() const { return detail::fetch<fishplate_pool_facts>(fishplate_pool_describe, get()); }

    std::optional<RegionKey> key_;
    std::shared_ptr<fishplate_pool> handle_;
    fishplate_pool_facts facts_;
};

} // namespace fishplate

#endif
