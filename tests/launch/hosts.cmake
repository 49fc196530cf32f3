# Awkward hosts and processes.
if(FERRY_SANITIZE)
  list(APPEND environment FERRY_TEST_SANITIZED=yes)
endif()

launch_cases(shortages Shortages)
launch_cases(shortages ClosedStdio)
