/* Messages and checkpoints for the ranks that `wikigate run` starts. Link with -lwikigate_rank.
 *
 * A call that fails returns one of the negative WG_ERROR values. A process makes one call at a time: those of
 * other threads wait. */

#ifndef WIKIGATE_RANK_H
#define WIKIGATE_RANK_H

/* cbindgen writes this file from src/lib.rs. */

#include <stddef.h>
#include <sys/types.h>

// As the sender in `wg_recv` and `wg_probe`: any rank.
#define WG_ANY -1

// The call is out of turn: before `wg_init`, a second `wg_init`, a `wg_save` that is not due, or a
// `wg_restore` after a save.
#define WG_ERROR_STATE -1

// There is no such rank, a pointer is null, or a message is over 64 MiB.
#define WG_ERROR_ARGUMENT -2

// The buffer is too small. Nothing is lost, and `wg_needed` gives the size.
#define WG_ERROR_ROOM -3

// The rank would wait for itself for ever.
#define WG_ERROR_DEADLOCK -4

// The agent refuses the rank or is gone, or the saved state cannot be read.
#define WG_ERROR_AGENT -5

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Joins the job, and returns 0. If one rank calls it, all must. Outside a job, the program is rank
// 0 of 1.
int wg_init(void);

// This rank's number, from 0.
int wg_rank(void);

// The number of ranks.
int wg_size(void);

// Seconds since this process first asked, by a clock that never goes back.
double wg_time(void);

// Sends a message, and returns 0. It waits first if the receiver is far behind.
//
// # Safety
//
// `data` must point to `size` bytes.
int wg_send(int to, int tag, const void *data, size_t size);

// Waits for the oldest message with this tag, from one rank or from `WG_ANY`, and returns its size.
//
// # Safety
//
// `data` must have room for `room` bytes. `source` must be null, or a place for the sender's rank.
ssize_t wg_recv(int from, int tag, void *data, size_t room, int *source);

// 1 if `wg_recv` would not have to wait, and 0 if it would.
int wg_probe(int from, int tag);

// 1 if the rank must call `wg_save` now, and 0 if not. The n-th call gives every rank the same
// answer.
int wg_due(void);

// Hands over the rank's state, and returns 0, even if the checkpoint fails. It flushes all of C's
// output streams first, since a job that is to stop is ended during this call.
//
// # Safety
//
// `data` must point to `size` bytes.
int wg_save(const void *data, size_t size);

// Reads the state that the job resumes from, and returns its size. It returns 0 if the job starts
// afresh, so save at least one byte.
//
// # Safety
//
// `data` must have room for `room` bytes.
ssize_t wg_restore(void *data, size_t room);

// Leaves the job, and returns 0. A rank that ends without it has all the others killed.
int wg_finalize(void);

// The size that this thread's last call to fail with `WG_ERROR_ROOM` needed.
size_t wg_needed(void);

// Why this thread's last failed call failed. The text lasts until its next failure.
const char *wg_error(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* WIKIGATE_RANK_H */
