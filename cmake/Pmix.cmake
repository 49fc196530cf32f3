# Ferry loads PMIx at run time and declares the little of its ABI that it uses, so every build
# supports it. An installed PMIx only adds one more folder to look in.
add_library(ferry_pmix INTERFACE)
target_link_libraries(ferry_pmix INTERFACE ${CMAKE_DL_LIBS})

find_package(PkgConfig REQUIRED)
pkg_check_modules(PMIX QUIET pmix)
if(PMIX_FOUND AND PMIX_LIBDIR)
  target_compile_definitions(ferry_pmix INTERFACE FY_PMIX_LIBDIR="${PMIX_LIBDIR}")
endif()
