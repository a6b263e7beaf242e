# cmake -S . -B build -DCMAKE_PREFIX_PATH=<where fishplate is installed> && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(fishplate-examples CXX)

find_package(fishplate 0.1 REQUIRED)
find_package(Threads REQUIRED)

add_executable(event_loop event_loop.cpp)
target_link_libraries(event_loop PRIVATE fishplate::fishplate Threads::Threads)
