/* Lets the ranks of one host pass for those of several. */
#ifndef COLLECTIVES_NAMES_H
#define COLLECTIVES_NAMES_H

/* Makes job.comm. `layout` has a letter for each rank, which names its host. */
void join_on_hosts(const char *layout);

#endif
