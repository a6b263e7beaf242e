// fishplate for C++17: a header-only layer over fishplate.h, whose comments hold for the methods of the same names.
//
//     auto group = fishplate::Group::join();
//     std::vector<float> gradient(1000, group.rank());
//     group.allreduce(gradient, fishplate::Op::Avg);
//
// - Failures are thrown as `fishplate::Error`. No exception of yours passes through the library.
// - Owners are move-only, and may end in any order. Their `const` methods may be called from any thread. Calls on one
//   that has been moved from are errors. `get()` gives the C handle.
// - A buffer is a contiguous container, a single value or a `fishplate::span(pointer, count)`.
// - With `fishplate::nonblocking` as its last argument, a call only starts, and returns a `Request`.
#ifndef FISHPLATE_HPP
#define FISHPLATE_HPP

#if __cplusplus < 201703L
#error "fishplate.hpp needs C++17 or later"
#endif

#include "fishplate/clique.hpp"
#include "fishplate/comm.hpp"
#include "fishplate/group.hpp"
#include "fishplate/pool.hpp"
#include "fishplate/process.hpp"

#endif
