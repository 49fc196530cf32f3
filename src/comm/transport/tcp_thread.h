/* Threads that carry the fragments of long messages over TCP, each with a UCX worker of its own.
 *
 * One thread cannot fill a fast link, since the kernel copies every byte within its call. Only such
 * a thread calls its worker, and never under the lock. */
#ifndef FERRY_COMM_TRANSPORT_TCP_THREAD_H
#define FERRY_COMM_TRANSPORT_TCP_THREAD_H

#include "comm/transport/link.h"

/* Once the links know their peers. Ferry's threads have `cores` to run on. Failing to start one
 * costs only speed. */
void fy_tcp_threads_start_unlocked(fy_transport_t *transport, unsigned cores);

/* The first ends the threads. The second then fails what they were sending, and frees the lanes. */
void fy_tcp_threads_stop_unlocked(fy_transport_t *transport);
void fy_tcp_threads_free_unlocked(fy_transport_t *transport);

#endif
