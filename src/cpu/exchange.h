/* The CPU device's version of the kernel that device/exchange.h describes. */
#ifndef FERRY_CPU_EXCHANGE_H
#define FERRY_CPU_EXCHANGE_H

#include "device/exchange.h"

/* It polls for `spin`, and then sleeps between looks. */
void fy_cpu_exchange(const fy_exchange_t *exchange, int64_t spin);

#endif
