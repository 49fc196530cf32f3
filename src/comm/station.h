/* A place where a stream waits for operations, and makes their copies.
 *
 * On the stream it is: set `arrived`; then for each step, park and serve the mailbox; then perhaps
 * a last park, until the operations that others finish have ended. The host decides at each park
 * what the kernel behind it will do, so a failure releases the stream with a plain store.
 * The kernel of a send is needed only if the receiver does not copy. If the receiver answers before
 * that kernel is launched, the first park serves as the last.
 * A private station is a single launch on the engine's own stream, with no park. */
#ifndef FERRY_COMM_STATION_H
#define FERRY_COMM_STATION_H

#include "comm/op.h"
#include "comm/watch.h"

struct fy_seat {
    fy_list_t node; /* among the operation's seats */
    fy_station_t *station;
    fy_op_t *op;
    size_t granted; /* bytes that a launch has been told to copy */
    bool served;    /* the operation needs nothing more from this stream */
};

/* What to put on the stream. It is a copy, since the station may be gone before that is done. */
typedef struct {
    fy_device_t *device;
    void *stream;
    fy_launch_t launch;
    fy_grid_hint_t extent;
    fy_slot_t *optional; /* if set, it says whether the kernel and the last park are still wanted */
    bool answer_is_near; /* and that is worth waiting a moment for */
    unsigned steps;
    bool last_park;
    bool captured;
    bool rewinds; /* nothing before it keeps a replay back until the host has reset its flag */
} fy_itinerary_t;

struct fy_station {
    fy_watch_t watch;
    fy_errand_t errand;
    fy_list_t poked_node;
    fy_engine_t *engine;
    fy_itinerary_t itinerary;
    unsigned steps;
    unsigned step;    /* how many have been released */
    unsigned laggard; /* the seat that last kept the next step back, and likely still does */
    unsigned running; /* seats with a grant */
    uint32_t running_seq;
    bool private, arrived, released;
    bool primed;      /* its one job is on the mailbox, and the sender may ring the bell for it */
    fy_stop_t *stop;  /* set in a replay */
    unsigned copiers; /* the seats with a job on the mailbox, which come first */
    size_t count;
    fy_seat_t seats[];
};

/* With the engine unlocked. The station has room for `capacity` operations. */
ferry_status_t fy_station_create(fy_engine_t *engine, const fy_stream_t *on, size_t capacity,
                                 fy_station_t **station);

/* The same with the engine locked: NULL rather than call the device. */
fy_station_t *fy_station_try(fy_engine_t *engine, const fy_stream_t *on, size_t capacity);

/* Frees a station of which the stream has nothing, or nothing left. */
void fy_station_retire(fy_station_t *station);

/* How many kernels a wait on `device` would need for the operation. */
unsigned fy_station_steps_for(const fy_op_t *op, const fy_device_t *device);

/* Operations that need kernels come first. One that needs several has a station to itself, and
 * receives that need one share it with no others. */
void fy_station_add(fy_station_t *station, fy_op_t *op, unsigned steps);

/* Starts to watch it. From here on it frees itself, once the stream has passed it. */
fy_itinerary_t fy_station_open(fy_station_t *station);

/* The same for a station that is being captured, which then serves as a model. */
fy_itinerary_t fy_station_record(fy_station_t *station, bool first_on_stream);

/* Opens a copy of a model, for the replicas of its operations. NULL without memory. */
fy_watch_t *fy_station_replay(const fy_station_t *model, fy_stop_t *stop);

/* Lets every replay pass the model's parks from now on. */
void fy_station_close(fy_station_t *model);

/* Puts on the mailbox the job of a receive whose sender is not ready yet, and adds its bell. */
void fy_station_prime(fy_seat_t *seat, fy_frame_t *frame);

/* Adds the bell of the last park, at which a send waits for its receiver's copy. */
void fy_station_offer_bell(const fy_seat_t *seat, fy_frame_t *frame);

/* With the engine unlocked. A failure fails `comm` and gives the station up. */
ferry_status_t fy_station_enqueue(fy_station_t *station, const fy_itinerary_t *itinerary,
                                  ferry_comm_t *comm);

/* Has the next part of the operation's copy launched on the private stream. */
void fy_station_launch(fy_op_t *op, fy_slot_t *slot);

void fy_station_poke(fy_station_t *station);
void fy_station_advance(fy_station_t *station);
bool fy_station_started(const fy_station_t *station);

/* Takes a grant back. False if the kernel may have seen it; the operation is then poked when it is
 * known what the kernel did. */
bool fy_station_withdraw(fy_seat_t *seat);

#endif
