cmake_minimum_required(VERSION 3.19)
project(fastops CXX)

find_package(Torch REQUIRED)
find_package(derivgen CONFIG REQUIRED)

derivgen_add_library(fastops SPEC derivatives.yaml)
