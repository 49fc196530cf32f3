/* The objects of this folder. Each has a header of its own. */
#ifndef FERRY_COMM_TYPES_H
#define FERRY_COMM_TYPES_H

typedef struct fy_engine fy_engine_t;   /* a worker and its threads, shared by communicators */
typedef struct fy_link fy_link_t;       /* an engine's connection to one rank of the job */
typedef struct fy_trail fy_trail_t;     /* a further connection, for long messages over TCP */
typedef struct fy_op fy_op_t;           /* a posted send or receive */
typedef struct fy_message fy_message_t; /* a send as its receiver knows it */
typedef struct fy_import fy_import_t;   /* an allocation that a peer has exported */
typedef struct fy_seat fy_seat_t;       /* an operation's part in a station */
typedef struct fy_station fy_station_t; /* a place where a stream waits or copies */

typedef struct fy_graph fy_graph_t; /* what has been captured into one CUDA graph */
typedef struct fy_stop fy_stop_t;   /* a gate or a station in it */

#endif
