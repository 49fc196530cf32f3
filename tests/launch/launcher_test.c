/* Which launcher wins in mixed environments, and that rank, size and root come from it alone. */
#include "check.h"

#include "bootstrap/bootstrap.h"
#include "bootstrap/launcher.h"

#define OWN "FERRY_RANK=1 FERRY_SIZE=2 FERRY_ROOT=own:7000 "
#define TORCH "RANK=2 WORLD_SIZE=3 MASTER_ADDR=master MASTER_PORT=29500 "
#define TORCHRUN TORCH "TORCHELASTIC_RUN_ID=none "
#define MPIRUN "PMIX_NAMESPACE=job PMIX_RANK=3 OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 "
#define SBATCH "SLURM_JOB_ID=9 SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_NODELIST=all[1-8] "
#define SRUN                                                                                       \
    SBATCH "SLURM_PROCID=4 SLURM_STEP_ID=1 SLURM_STEP_NUM_TASKS=5 SLURM_STEP_NUM_NODES=2 "         \
           "SLURM_STEP_NODELIST=gpu[08-09] "
#define SRUN_PMIX SRUN "PMIX_NAMESPACE=slurm.pmix.9.1 PMIX_RANK=4 "
#define ALONE "none, rank 0 of 1\n"

static const struct {
    const char *environment; /* later assignments win */
    const char *expected;
} cases[] = {
    {"", ALONE},
    {SBATCH, ALONE},
    {"RANK=3", ALONE},
    {"FERRY_RANK= FERRY_SIZE= RANK= WORLD_SIZE= PMIX_NAMESPACE= PMIX_RANK=", ALONE},
    {OWN, "FERRY_SIZE, rank 1 of 2, TCP bootstrap at own:7000"},
    {"FERRY_RANK=0 FERRY_SIZE=1", "rank 0 of 1\n"},
    {TORCHRUN, "torchrun, rank 2 of 3, TCP bootstrap at master:27000"},
    {TORCH, "WORLD_SIZE, rank 2 of 3, TCP bootstrap at master:27000"},
    {TORCH "MASTER_ADDR=::1", "at [::1]:27000"},
    {TORCH "MASTER_ADDR='[::1]'", "at [::1]:27000"},
    {MPIRUN, "PMIx, rank 3\n"},
    {SRUN, "srun, rank 4 of 5, TCP bootstrap at gpu08:"},
    {SRUN "SLURM_STEP_NUM_NODES=1", "at localhost:"},
    {SRUN "SLURM_STEP_NODELIST=a,b[1-2]", "at a:"},
    {SRUN "SLURM_STEP_NODELIST=r[3,5]n[007-9]-ib,x", "at r3n007-ib:"},
    {SRUN_PMIX, "PMIx, rank 4\n"},
    {SRUN "PMI_RANK=4 PMI_SIZE=5", "srun, rank 4 of 5"},

    /* One launcher inside another */
    {SRUN_PMIX MPIRUN TORCHRUN OWN, "rank 1 of 2, TCP bootstrap at own:7000"},
    {SRUN_PMIX TORCHRUN, "torchrun, rank 2 of 3"},
    {MPIRUN TORCHRUN, "torchrun, rank 2 of 3"},
    {SBATCH MPIRUN, "PMIx, rank 3\n"},
    {SRUN MPIRUN, "PMIx, rank 3\n"},
    {TORCH MPIRUN, "PMIx, rank 3\n"},
    {SRUN TORCH, "rank 2 of 3, TCP bootstrap at master:"},
    {SRUN_PMIX "SLURM_STEP_ID=2", "srun, rank 4 of 5"},
    {SRUN "PMI_RANK=6 PMI_SIZE=7 FERRY_ROOT=own:1", "PMI, rank 6 of 7, TCP bootstrap at own:1"},

    /* Overrides */
    {TORCHRUN "FERRY_ROOT=own:1 MASTER_PORT=abc", "torchrun, rank 2 of 3, TCP bootstrap at own:1"},
    {SRUN "FERRY_ROOT=own:1", "srun, rank 4 of 5, TCP bootstrap at own:1"},
    {MPIRUN OWN "FERRY_BOOTSTRAP=none", ALONE},
    {MPIRUN TORCHRUN OWN "FERRY_BOOTSTRAP=pmix", "PMIx, rank 3\n"},
    {MPIRUN "FERRY_BOOTSTRAP=tcp FERRY_ROOT=own:1", "mpirun, rank 3 of 4, TCP bootstrap at own:1"},
    {MPIRUN "FERRY_BOOTSTRAP=tcp OMPI_COMM_WORLD_LOCAL_SIZE=4", "TCP bootstrap at localhost:"},
    {SRUN_PMIX "FERRY_BOOTSTRAP=tcp", "srun, rank 4 of 5"},

    /* Refusals */
    {SRUN "FERRY_RANK=1", "FERRY_RANK is set but FERRY_SIZE is not"},
    {"FERRY_SIZE=2", "FERRY_SIZE is set but FERRY_RANK is not"},
    {OWN "FERRY_RANK=2", "FERRY_RANK=2 must be less than FERRY_SIZE=2"},
    {TORCH "FERRY_RANK=1 FERRY_SIZE=2", "set FERRY_ROOT=host:port"},
    {"PMI_RANK=1 PMI_SIZE=2", "PMI_SIZE=2, but nothing says where rank 0 is"},
    {MPIRUN "FERRY_BOOTSTRAP=tcp OMPI_COMM_WORLD_LOCAL_SIZE=2", "set FERRY_ROOT=host:port"},
    {"FERRY_ROOT=own:1", "set FERRY_RANK and FERRY_SIZE"},
    {"FERRY_BOOTSTRAP=tcp", "set FERRY_RANK and FERRY_SIZE"},
    {SRUN "FERRY_BOOTSTRAP=pmix", "no PMIx launcher"},
    {TORCH "RANK=3", "RANK=3 must be less than WORLD_SIZE=3"},
    {TORCH "RANK=-1", "RANK=\"-1\" is not valid"},
    {TORCH "WORLD_SIZE=0", "WORLD_SIZE=\"0\" is not valid"},
    {TORCH "MASTER_ADDR=", "MASTER_ADDR=\"\" is not valid"},
    {TORCH "MASTER_ADDR=host:1", "MASTER_ADDR=\"host:1\" is not valid"},
    {TORCH "MASTER_PORT=0", "MASTER_PORT=\"0\" is not valid"},
    {TORCH "MASTER_PORT=66660", "MASTER_PORT=\"66660\" is not valid"},
    {TORCH "MASTER_PORT=abc", "MASTER_PORT=\"abc\" is not valid"},
    {SRUN "SLURM_STEP_NODELIST=gpu[1", "SLURM_STEP_NODELIST=\"gpu[1\" is not valid"},
};

static fy_settings_t enter(const char *environment)
{
    fy_settings_t settings;
    char copy[1024];
    char *rest = copy;
    snprintf(copy, sizeof copy, "%s", environment);
    CHECK(clearenv() == 0);
    for (char *word; (word = strsep(&rest, " ")) != NULL;) {
        const char *name = strsep(&word, "=");
        CHECK(!word || setenv(name, word, 1) == 0);
    }
    CHECK(fy_settings_read(&settings) == FERRY_OK);
    return settings;
}

static int same_token(const char *one, const char *other)
{
    fy_launcher_t first;
    fy_launcher_t second;
    fy_settings_t settings = enter(one);
    CHECK(fy_launcher_detect(&settings, &first) == FERRY_OK);
    settings = enter(other);
    CHECK(fy_launcher_detect(&settings, &second) == FERRY_OK);
    return strcmp(first.token, second.token) == 0;
}

int main(void)
{
    for (size_t i = 0; i < COUNT(cases); i++) {
        char description[1024];
        fy_text_t text = fy_text(description, sizeof description);
        fy_settings_t settings = enter(cases[i].environment);
        fy_bootstrap_describe(&settings, &text);
        CONTAINS(description, cases[i].expected);
    }
    CHECK(same_token(TORCHRUN, TORCHRUN "RANK=0 TORCHELASTIC_RESTART_COUNT=1"));
    CHECK(!same_token(TORCHRUN, TORCHRUN "TORCHELASTIC_RUN_ID=other"));
    CHECK(!same_token(TORCHRUN, TORCHRUN "MASTER_PORT=38500"));
    CHECK(!same_token(TORCHRUN, TORCHRUN "FERRY_JOB=mine"));
    CHECK(!same_token(SRUN, SRUN "SLURM_STEP_ID=2"));
    CHECK(!same_token(SRUN, SRUN "SLURM_JOB_ID=10"));
    return 0;
}
