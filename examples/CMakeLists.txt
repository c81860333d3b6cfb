# A project of its own, which builds against an installed Feedline.
cmake_minimum_required(VERSION 3.22)
project(train LANGUAGES C)

find_package(feedline 0.1 REQUIRED)
add_executable(train train.c)
target_link_libraries(train PRIVATE feedline::feedline)
