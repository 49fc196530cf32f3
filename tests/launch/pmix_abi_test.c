/* Ferry's own declarations of the PMIx ABI agree with the installed headers. */
#include "check.h"

#include "bootstrap/pmix_library.h"

#include <pmix.h>

#define SAME(name) CHECK((long)FY_##name == (long)(name))
#define SAME_TEXT(name) CHECK(strcmp(FY_##name, name) == 0)

int main(void)
{
    SAME(PMIX_SUCCESS);
    SAME(PMIX_OPERATION_SUCCEEDED);
    SAME(PMIX_BOOL);
    SAME(PMIX_INT);
    SAME(PMIX_UINT16);
    SAME(PMIX_UINT32);
    SAME(PMIX_BYTE_OBJECT);
    SAME(PMIX_GLOBAL);
    SAME(PMIX_RANK_WILDCARD);
    SAME_TEXT(PMIX_JOB_SIZE);
    SAME_TEXT(PMIX_LOCAL_RANK);
    SAME_TEXT(PMIX_COLLECT_DATA);
    SAME_TEXT(PMIX_TIMEOUT);
    CHECK(sizeof(fy_pmix_proc_t) == sizeof(pmix_proc_t));
    CHECK(offsetof(fy_pmix_proc_t, rank) == offsetof(pmix_proc_t, rank));
    CHECK(sizeof(fy_pmix_value_t) == sizeof(pmix_value_t));
    CHECK(offsetof(fy_pmix_value_t, data.object.bytes) == offsetof(pmix_value_t, data.bo.bytes));
    CHECK(offsetof(fy_pmix_value_t, data.object.size) == offsetof(pmix_value_t, data.bo.size));
    CHECK(sizeof(fy_pmix_info_t) == sizeof(pmix_info_t));
    CHECK(offsetof(fy_pmix_info_t, flags) == offsetof(pmix_info_t, flags));
    CHECK(offsetof(fy_pmix_info_t, value) == offsetof(pmix_info_t, value));
    CHECK(sizeof(pmix_status_t) == sizeof(int) && sizeof(pmix_scope_t) == 1);
    CHECK(sizeof(pmix_data_type_t) == 2);
    return 0;
}
