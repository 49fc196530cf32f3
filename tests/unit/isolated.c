/* With TEST_ISOLATED set, lets ranks poll on a GPU that they share without MPS. That is slow, but
 * as on separate GPUs, one rank's death leaves the others' contexts alone. */
#include "runtime/backends.h"

#include <stdlib.h>

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
__typeof__(fy_gpus_taking_turns) __real_fy_gpus_taking_turns, __wrap_fy_gpus_taking_turns;

uint32_t __wrap_fy_gpus_taking_turns(void)
{
    return getenv("TEST_ISOLATED") ? 0 : __real_fy_gpus_taking_turns();
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
