# A CMake toolchain file for the SEAL that Pyfhel bundles.

# Each of these would clone a repository during the build. Without them SEAL lacks only compression.
set(SEAL_USE_MSGSL OFF CACHE BOOL "" FORCE)
set(SEAL_USE_ZLIB OFF CACHE BOOL "" FORCE)
set(SEAL_USE_ZSTD OFF CACHE BOOL "" FORCE)

# One translation unit, so that SEAL's headers are parsed once. fips202.c and BLAKE2 have functions of the same names.
set(CMAKE_UNITY_BUILD ON CACHE BOOL "" FORCE)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0 CACHE STRING "" FORCE)
set_source_files_properties("${CMAKE_SOURCE_DIR}/native/src/seal/util/fips202.c" PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
