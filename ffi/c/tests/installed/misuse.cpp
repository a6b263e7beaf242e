// No line of this compiles, and each comment is what the compiler must say about it.
#include <fishplate.hpp>
#include <list>

using namespace fishplate;

void misuse(const Group &group, int *pointer, std::vector<int> &ints, std::vector<float> &floats, const int &fixed,
            std::list<int> &list, bool flag) {
    group.send(std::vector<int>(), 0, 0, nonblocking).wait(); // a temporary buffer would be gone
    group.send(pointer, 0, 0);                                // a pointer needs a count
    group.send(list, 0, 0);                                   // must be trivially copyable
    group.recv(fixed, 0, 0);                                  // this buffer is written
    group.allreduce(flag, Op::Sum);                           // an Op reduces only numbers
    group.allgather_into(ints, floats);                       // have different elements
    group.broadcast(ints, 0, nonblocking).wait();             // a request cannot resize
}
