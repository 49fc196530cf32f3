/* The `startup` workload runs ferry-bench again, with this as its first argument. */
#ifndef BENCH_WORKLOADS_STARTUP_H
#define BENCH_WORKLOADS_STARTUP_H

#define STARTUP_OPTION "--as-starter"

int startup_main(void);

#endif
