# Somebody else's project, which test_install.py builds against an installed Ferry.
cmake_minimum_required(VERSION 3.18)
project(Consumer LANGUAGES C CXX)

find_package(Ferry ${WANTED} REQUIRED COMPONENTS static)
set(CMAKE_NO_SYSTEM_FROM_IMPORTED ON)
add_compile_options(-pedantic -Wall -Wextra -Werror)

add_executable(hello ${HELLO})
target_link_libraries(hello PRIVATE Ferry::ferry)
add_executable(hello_static ${HELLO})
target_link_libraries(hello_static PRIVATE Ferry::ferry_static)
add_executable(self_send self_send.cpp)
target_link_libraries(self_send PRIVATE Ferry::ferry)
add_executable(self_send_static self_send.cpp)
target_link_libraries(self_send_static PRIVATE Ferry::ferry_static)
