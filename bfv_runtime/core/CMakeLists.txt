cmake_minimum_required(VERSION 3.18)
project(fewbits_core LANGUAGES CXX)

option(FEWBITS_WERROR "Treat warnings as errors" OFF)
option(FEWBITS_SANITIZE "Build with AddressSanitizer and UBSan" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Threads REQUIRED)
find_package(nanobind CONFIG REQUIRED)

# Each folder includes only from itself and from those before it: kernels < ring < rlwe < bfv | ckks < bindings.
file(GLOB SOURCES CONFIGURE_DEPENDS ring/*.cpp rlwe/*.cpp bfv/*.cpp ckks/*.cpp bindings/*.cpp)
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS kernels/portable.cpp ${SOURCES})
target_include_directories(_core PRIVATE .)
target_link_libraries(_core PRIVATE Threads::Threads)

# The kernels are exact only if every rounding happens where it is written: no contraction, and no fast-math.
target_compile_options(_core PRIVATE -Wall -Wextra -ffp-contract=off -fno-fast-math)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    target_sources(_core PRIVATE kernels/avx2.cpp kernels/avx512.cpp)
    target_compile_definitions(_core PRIVATE FEWBITS_X86)
    set_source_files_properties(kernels/avx2.cpp PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma")
    set_source_files_properties(kernels/avx512.cpp PROPERTIES COMPILE_OPTIONS "-mavx512f;-mfma")
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    target_sources(_core PRIVATE kernels/neon.cpp)
    target_compile_definitions(_core PRIVATE FEWBITS_NEON)
endif()

if(FEWBITS_WERROR)
    target_compile_options(_core PRIVATE -Werror)
endif()
if(FEWBITS_SANITIZE)
    set(SANITIZERS -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
    target_compile_options(_core PRIVATE ${SANITIZERS} -O1 -g1 -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS)
    target_link_options(_core PRIVATE ${SANITIZERS})
endif()

install(TARGETS _core LIBRARY DESTINATION bfv_runtime)
