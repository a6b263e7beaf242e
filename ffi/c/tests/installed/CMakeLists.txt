cmake_minimum_required(VERSION 3.16)
project(outsider C CXX)

find_package(fishplate 99 QUIET)
if(fishplate_FOUND)
    message(FATAL_ERROR "a release that does not exist was found")
endif()
find_package(fishplate 0.1 REQUIRED)
find_package(Threads REQUIRED)

add_executable(api main.cpp collectives.cpp exceptions.cpp owners.cpp recovery.cpp requests.cpp)
target_link_libraries(api PRIVATE fishplate::static Threads::Threads ${CMAKE_DL_LIBS})
add_subdirectory(examples)
