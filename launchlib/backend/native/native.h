/* Watching other libraries' allocations and launches. It is C because they make those on threads,
 * and under locks, where Python must not run. See ../guard_pool.py and ../kernel_log.py. */
#pragma once
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define WITHOUT_GIL(statement) \
    Py_BEGIN_ALLOW_THREADS statement; \
    Py_END_ALLOW_THREADS

enum { TORCH, CUPY, LIBRARY_COUNT };

/* As ../canaries.ptx reads and writes them. */
#define GUARD_KERNEL "launchlib_guard"
enum { POISON = 1, CHECK = 2, SPANS_PER_LAUNCH = 32, FINDING_SLOTS = 512 };
typedef struct {
    uint64_t address, nbytes;
    uint32_t origin;
    uint16_t before, after; /* The canaries' lengths. */
    uint32_t canary, slot;
} Span;
typedef struct {
    uint64_t nbytes; /* Zero in an empty slot. */
    uint32_t origin;
    int16_t first, last; /* Back from the start if negative, or else on from the end. */
} Finding;

/* device.c: the driver. All but `device_open` need `device_enter` first. */
typedef struct {
    int ordinal;
    void *context, *kernel;
    unsigned long long context_id;
    size_t page, total; /* `page` is 0 without the virtual memory API. */
    Finding *findings;
} Device;

/* What `device_leave` puts back. */
typedef struct {
    bool pushed;
    bool foreign; /* The thread works in another context of this device, such as a green one. */
    int capture_mode;
} Visit;

extern const char *guard_ptx;
int device_open(Device *device, int ordinal);
int device_enter(Device *device, Visit *visit);
void device_leave(Visit visit);
int device_wait(void);
uint64_t device_allocate(Device *device, size_t size, bool paged);
void device_free(Device *device, uint64_t base, size_t size, bool paged);
int device_launch(Device *device, const Span spans[SPANS_PER_LAUNCH], int count, int actions,
                  void *stream);

/* pool.c. Any thread may call these, with or without the GIL; none of them takes it. */
enum { MOST_DEVICES = 64, RECENT_KEPT = 8 };
enum { ALLOCATION, REQUESTED_BYTES, ALLOCATED_BYTES, SEGMENT, RESERVED_BYTES, CACHED_BYTES };
enum { STAT_COUNT = CACHED_BYTES + 1 };
enum { ALL_SIZES, SMALL, LARGE, SIZE_CLASS_COUNT };
typedef struct {
    long long current, peak, allocated, freed;
} Stat;
typedef Stat Stats[STAT_COUNT][SIZE_CLASS_COUNT];
typedef struct {
    unsigned long long paged, canaries_only, unguarded;
} Coverage;
/* With no canaries, each allocation is a plain one of the driver's, for a sanitizer to watch. */
typedef struct {
    size_t alignment, canary_bytes, first_canary, canary_count, waste_share;
} Layout;

extern Layout layout;
extern _Atomic bool enabled;
/* While above zero, nothing is guarded and no kernel of ours is launched. */
extern _Atomic int pauses;
extern Coverage coverage[LIBRARY_COUNT];

/* 0 leaves it to the library. A stream that is not `lasting` is not used after this call. */
uint64_t pool_allocate(int library, int device, size_t nbytes, void *stream, bool lasting,
                       uint32_t origin);
/* These two return whether `address` is the pool's. */
bool pool_free(uint64_t address);
bool pool_note_other_stream(uint64_t address);
bool pool_owns(uint64_t address);
void pool_set_fraction(int library, int device, double fraction);
void pool_empty_cache(void);
/* Before a pause, in which the library cannot get at the cache: empties one that is large. */
void pool_trim_cache(void);
/* Returns how many there are now, which is never below zero. */
int pool_add_pauses(int change);
/* Waits for the devices, and checks every canary. Returns the driver's status. */
int pool_sweep(Finding found[FINDING_SLOTS], int *count);
void pool_recent(Span recent[RECENT_KEPT]);
void pool_stats(int library, int device, Stats stats, bool reset_peaks, bool reset_totals);
/* After a fault: never launch again. With `release`, also give back all memory. */
void pool_stop(bool release);
void pool_forked(void);

/* module.c: the number of the line that is allocating. It takes the GIL, if this thread can. */
uint32_t calling_origin(int library);

/* kernels.c */
PyObject *follow_launches(PyObject *module, PyObject *cupti_handle);
PyObject *stop_following(PyObject *module, PyObject *unused);
PyObject *forget_launches(PyObject *module, PyObject *unused);
PyObject *list_launches(PyObject *module, PyObject *unused);
PyObject *mark_launches(PyObject *module, PyObject *on);
void kernels_forked(void);

/* trace.c */
PyObject *start_trace(PyObject *module, PyObject *cupti_handle);
PyObject *read_trace(PyObject *module, PyObject *stop);

/* torch.c */
PyObject *wrap_torch_method(PyObject *module, PyObject *arguments);
PyObject *configure_torch(PyObject *module, PyObject *arguments);
