#include "bootstrap/launcher.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Derived ports lie below Linux's ephemeral range and below PyTorch's usual 29400 and 29500. */
enum {
    FIRST_PORT = 20000,
    PORT_COUNT = 9000
};

typedef struct {
    const char *name;
    bool (*present)(void);
    const char *rank, *size; /* the variables */
    /* Fills in the token, and the root unless FERRY_ROOT has. NULL if the launcher gives neither.
     */
    ferry_status_t (*locate)(fy_launcher_t *launcher);
} source_t;

static const char *raw_value(const char *name)
{
    const char *raw = getenv(name);
    return raw ? raw : "";
}

static bool is_set(const char *name)
{
    char value[FY_VALUE_MAX];
    return !fy_value_trim(raw_value(name), value) || value[0] != '\0';
}

static ferry_status_t refuse(const char *name, const char *expected)
{
    char cited[FY_ERROR_MAX / 2];
    fy_text_t text = fy_text(cited, sizeof cited);
    fy_value_cite(&text, name, raw_value(name));
    return fy_fail(FERRY_ERR_INVALID, "%s is not valid: expected %s", cited, expected);
}

static ferry_status_t read_number(const char *name, int least, int most, int *number)
{
    char value[FY_VALUE_MAX];
    int64_t read;
    if (fy_value_trim(raw_value(name), value) && fy_value_integer(value, &read) && read >= least &&
        read <= most) {
        *number = (int)read;
        return FERRY_OK;
    }
    snprintf(value, sizeof value, "a whole number from %d to %d", least, most);
    return refuse(name, value);
}

/* FNV-1a, which every host computes alike. */
static uint64_t hash_of(const char *text)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (; *text; text++)
        hash = (hash ^ (unsigned char)*text) * UINT64_C(0x100000001b3);
    return hash;
}

static void name_root(fy_launcher_t *launcher, const char *variable, const char *remark)
{
    fy_text_t text = fy_text(launcher->root, sizeof launcher->root);
    fy_value_add_address(&text, launcher->host, launcher->port);
    fy_text_add(&text, " (from ");
    fy_value_cite(&text, variable, raw_value(variable));
    fy_text_add(&text, "%s)", remark);
}

/* The token leaves out TORCHELASTIC_RESTART_COUNT, which each host's agent counts for itself. */
static ferry_status_t locate_torch(fy_launcher_t *launcher)
{
    char value[FY_VALUE_MAX];
    int store_port;
    snprintf(launcher->token, sizeof launcher->token, "torch %" PRIx64,
             hash_of(raw_value("TORCHELASTIC_RUN_ID")));
    if (launcher->host[0])
        return FERRY_OK;
    if (!fy_value_trim(raw_value("MASTER_ADDR"), value) || !fy_value_host(value, launcher->host))
        return refuse("MASTER_ADDR", "a host name or an address");
    ferry_status_t status = read_number("MASTER_PORT", 1, FY_PORT_MAX, &store_port);
    if (status != FERRY_OK)
        return status;

    /* The store holds MASTER_PORT, and the ports next to it are the ones that other jobs pick. */
    launcher->port = FIRST_PORT + (store_port + PORT_COUNT / 2) % PORT_COUNT;
    size_t length = strlen(launcher->token);
    snprintf(launcher->token + length, sizeof launcher->token - length, " %d", store_port);
    name_root(launcher, "MASTER_ADDR", " and a port derived from MASTER_PORT");
    return FERRY_OK;
}

/* The first name of a Slurm host list: "gpu[08-11,20]-ib,login" gives "gpu08-ib". */
static bool first_host(const char *list, char host[FY_HOST_MAX])
{
    char name[FY_VALUE_MAX];
    fy_text_t text = fy_text(name, sizeof name);
    while (*list && *list != ',' && text.length < sizeof name) {
        if (*list != '[') {
            fy_text_add(&text, "%c", *list++);
            continue;
        }
        size_t digits = strspn(list + 1, "0123456789");
        const char *end = strchr(list, ']');
        if (!digits || !end)
            return false;
        fy_text_add(&text, "%.*s", (int)digits, list + 1);
        list = end + 1;
    }
    return fy_value_host(name, host);
}

static ferry_status_t locate_slurm(fy_launcher_t *launcher)
{
    snprintf(launcher->token, sizeof launcher->token, "slurm %.40s.%.40s",
             raw_value("SLURM_JOB_ID"), raw_value("SLURM_STEP_ID"));
    if (launcher->host[0])
        return FERRY_OK;
    if (strcmp(raw_value("SLURM_STEP_NUM_NODES"), "1") == 0)
        snprintf(launcher->host, sizeof launcher->host, "localhost");
    else if (!first_host(raw_value("SLURM_STEP_NODELIST"), launcher->host))
        return refuse("SLURM_STEP_NODELIST", "a Slurm host list");
    launcher->port = FIRST_PORT + (int)(hash_of(launcher->token) % PORT_COUNT);
    name_root(launcher, "SLURM_STEP_NODELIST", " and a port derived from the step's id");
    return FERRY_OK;
}

static bool mpirun_has_one_host(void)
{
    return is_set("OMPI_COMM_WORLD_SIZE") &&
           strcmp(raw_value("OMPI_COMM_WORLD_SIZE"), raw_value("OMPI_COMM_WORLD_LOCAL_SIZE")) == 0;
}

static ferry_status_t locate_open_mpi(fy_launcher_t *launcher)
{
    snprintf(launcher->token, sizeof launcher->token, "mpirun %" PRIx64,
             hash_of(raw_value("PMIX_NAMESPACE")));
    if (launcher->host[0] || !mpirun_has_one_host())
        return FERRY_OK;
    snprintf(launcher->host, sizeof launcher->host, "localhost");
    launcher->port = FIRST_PORT + (int)(hash_of(launcher->token) % PORT_COUNT);
    name_root(launcher, "PMIX_NAMESPACE", ", which the port is derived from");
    return FERRY_OK;
}

static bool under_torchrun(void)
{
    return is_set("TORCHELASTIC_RUN_ID") && is_set("RANK");
}

/* RANK alone is too common a name to mean anything. */
static bool has_torch_variables(void)
{
    return is_set("RANK") && is_set("WORLD_SIZE");
}

/* A batch script has SLURM_PROCID and SLURM_NTASKS too, but it is not a step. */
static bool under_srun(void)
{
    return is_set("SLURM_STEP_NUM_TASKS") && is_set("SLURM_STEP_ID") && is_set("SLURM_PROCID");
}

static bool under_open_mpi(void)
{
    return is_set("OMPI_COMM_WORLD_RANK");
}

/* Where these variables only repeat srun's, srun's set is the better one: it has a root. */
static bool under_pmi(void)
{
    return is_set("PMI_RANK") && is_set("PMI_SIZE") &&
           !(under_srun() && strcmp(raw_value("PMI_RANK"), raw_value("SLURM_PROCID")) == 0 &&
             strcmp(raw_value("PMI_SIZE"), raw_value("SLURM_STEP_NUM_TASKS")) == 0);
}

/* A step inherits the PMIx variables of the step that started it; their namespace gives it away. */
static bool under_pmix(void)
{
    static const char slurm[] = "slurm.pmix.";
    char own[128];
    const char *space = raw_value("PMIX_NAMESPACE");
    if (!is_set("PMIX_NAMESPACE") || !is_set("PMIX_RANK"))
        return false;
    if (strncmp(space, slurm, sizeof slurm - 1) != 0 || is_set("SLURM_HET_SIZE"))
        return true;
    snprintf(own, sizeof own, "%s%.40s.%.40s", slurm, raw_value("SLURM_JOB_ID"),
             raw_value("SLURM_STEP_ID"));
    return strcmp(space, own) == 0;
}

bool fy_launcher_mpi_wants_pmix(void)
{
    int (*initialized)(int *flag);
    int flag = 0;
    void *symbol = dlsym(RTLD_DEFAULT, "MPI_Initialized");
    if (!symbol || !dlsym(RTLD_DEFAULT, "ompi_mpi_comm_world") ||
        !dlsym(RTLD_DEFAULT, "MPI_Session_init"))
        return false;
    memcpy(&initialized, &symbol, sizeof symbol);
    return initialized(&flag) == 0 && !flag;
}

static bool leaves_pmix_to_mpi(const fy_settings_t *settings)
{
    bool has_root =
        under_open_mpi() ? settings->root_host[0] || mpirun_has_one_host() : under_srun();
    return has_root && under_pmix() && fy_launcher_mpi_wants_pmix();
}

/* Innermost first. The row without a size is the one that uses the PMIx client. */
static const source_t sources[] = {
    {"torchrun", under_torchrun, "RANK", "WORLD_SIZE", locate_torch},
    {"PMIx", under_pmix, "PMIX_RANK", NULL, NULL},
    {"mpirun", under_open_mpi, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", locate_open_mpi},
    {"RANK and WORLD_SIZE", has_torch_variables, "RANK", "WORLD_SIZE", locate_torch},
    {"PMI", under_pmi, "PMI_RANK", "PMI_SIZE", NULL},
    {"srun", under_srun, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", locate_slurm},
};

static ferry_status_t use_pmix(fy_launcher_t *launcher)
{
    if (!under_pmix())
        return fy_fail(FERRY_ERR_BOOTSTRAP,
                       "FERRY_BOOTSTRAP=pmix, but no PMIx launcher started this process: use "
                       "mpirun or srun --mpi=pmix");
    launcher->name = "PMIx";
    launcher->client = FY_BOOTSTRAP_PMIX;
    launcher->size = -1;
    return read_number("PMIX_RANK", 0, FY_RANKS_MAX - 1, &launcher->rank);
}

static ferry_status_t use_tcp(const source_t *source, const fy_settings_t *settings,
                              fy_launcher_t *launcher)
{
    launcher->name = source->name;
    if (launcher->rank >= launcher->size)
        return fy_fail(FERRY_ERR_INVALID, "%s=%d must be less than %s=%d", source->rank,
                       launcher->rank, source->size, launcher->size);
    if (launcher->size == 1)
        return FERRY_OK;

    launcher->client = FY_BOOTSTRAP_TCP;
    if (settings->root_host[0]) {
        memcpy(launcher->host, settings->root_host, sizeof launcher->host);
        launcher->port = settings->root_port;
        name_root(launcher, "FERRY_ROOT", "");
    }
    ferry_status_t status = source->locate ? source->locate(launcher) : FERRY_OK;
    if (status != FERRY_OK)
        return status;
    if (!launcher->host[0])
        return fy_fail(FERRY_ERR_INVALID,
                       "%s=%d, but nothing says where rank 0 is: set FERRY_ROOT=host:port",
                       source->size, launcher->size);
    if (settings->job[0])
        strncpy(launcher->token, settings->job, sizeof launcher->token);
    return FERRY_OK;
}

static ferry_status_t use_source(const source_t *source, const fy_settings_t *settings,
                                 fy_launcher_t *launcher)
{
    if (!source->size)
        return use_pmix(launcher);
    ferry_status_t status = read_number(source->size, 1, FY_RANKS_MAX, &launcher->size);
    if (status == FERRY_OK)
        status = read_number(source->rank, 0, FY_RANKS_MAX - 1, &launcher->rank);
    return status == FERRY_OK ? use_tcp(source, settings, launcher) : status;
}

static ferry_status_t use_settings(const fy_settings_t *settings, fy_launcher_t *launcher)
{
    static const source_t own = {"FERRY_RANK and FERRY_SIZE", NULL, "FERRY_RANK", "FERRY_SIZE",
                                 NULL};
    if (settings->rank < 0 || settings->size < 0)
        return fy_fail(FERRY_ERR_INVALID, "%s is set but %s is not: set both or neither",
                       settings->rank < 0 ? own.size : own.rank,
                       settings->rank < 0 ? own.rank : own.size);
    launcher->rank = settings->rank;
    launcher->size = settings->size;
    return use_tcp(&own, settings, launcher);
}

ferry_status_t fy_launcher_detect(const fy_settings_t *settings, fy_launcher_t *launcher)
{
    bool tcp_only = settings->bootstrap == FY_BOOTSTRAP_TCP;
    *launcher = (fy_launcher_t){.name = "none", .client = FY_BOOTSTRAP_NONE, .size = 1};
    if (settings->bootstrap == FY_BOOTSTRAP_NONE)
        return FERRY_OK;
    if (settings->bootstrap == FY_BOOTSTRAP_PMIX)
        return use_pmix(launcher);
    if (settings->rank >= 0 || settings->size >= 0)
        return use_settings(settings, launcher);
    bool skip_pmix = tcp_only || leaves_pmix_to_mpi(settings);
    for (size_t i = 0; i < sizeof sources / sizeof *sources; i++)
        if ((sources[i].size || !skip_pmix) && sources[i].present())
            return use_source(&sources[i], settings, launcher);
    if (tcp_only || settings->root_host[0])
        return fy_fail(FERRY_ERR_INVALID,
                       "%s, but no launcher gives a rank: set FERRY_RANK and FERRY_SIZE",
                       tcp_only ? "FERRY_BOOTSTRAP=tcp" : "FERRY_ROOT is set");
    return FERRY_OK;
}
