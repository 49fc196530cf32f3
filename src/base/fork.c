#include "base/fork.h"

unsigned fy_fork_depth;

FY_IN_FORKED_CHILD(count_fork)
{
    fy_fork_depth++;
}
