/* A scripted libcuda.so.1, whose clock moves only by what the kernels say that they take.
 *
 * As on a real GPU, a kernel that finds the cache warm is too quick, and an event that was not
 * queued behind a held stream takes in the host's dispatch. With -DHOLDS_ALL it is a driver that has
 * cuCtxWaitEvent. It has three GPUs, of which the last is never used. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { CACHE_BYTES = 1 << 20, DISPATCH_NS = 7000, INVALID = 1, GPUS = 3, BAD_ADDRESS = 700 };

static uint64_t now;
static int is_warm, holds_all, has_crashed;
static struct context {
    int is_active;
    uint64_t queued_ns; /* Work on other streams, which really takes so long to wait for. */
} contexts[GPUS], *current;
static uint32_t *holder; /* The flags of the kernel that holds the stream. */

static int is_held(void) { return holder && !holder[0]; }

/* What the functions under test call. */
void launch(uint64_t ns) {
    now += (is_held() ? 0 : DISPATCH_NS) + (is_warm ? ns / 2 : ns);
    is_warm = 1;
}

void launch_elsewhere(int gpu, uint64_t ns) {
    contexts[gpu].is_active = 1;
    contexts[gpu].queued_ns += ns;
}

/* Work on another stream runs while the first is held, unless all are. */
void launch_elsewhere_and_wait(uint64_t ns) {
    if (is_held() && holds_all) holder[1] = 1;
    now += is_held() ? 0 : ns;
}

void dispatch_slowly(uint64_t ns) { now += is_held() ? 0 : ns; }
void launch_faulty_kernel(void) { contexts[0].is_active = has_crashed = 1; }

int cuStreamSynchronize(void *stream) {
    if (is_held()) holder[1] = 1; /* Its time limit is all that ends the wait. */
    holder = NULL;
    holds_all = 0;
    return 0;
}

int cuCtxSynchronize(void) {
    if (!current) return INVALID;
    if (has_crashed) return BAD_ADDRESS;
    if (current->queued_ns) usleep(current->queued_ns / 1000);
    current->queued_ns = 0;
    return cuStreamSynchronize(NULL);
}

#ifdef HOLDS_ALL
int cuCtxWaitEvent(void *context, void *event) { return holds_all = 1, !context || !event; }
#endif

int cuLaunchKernel(void *kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                   unsigned bz, unsigned shared, void *stream, void **parameters, void **extra) {
    if (kernel != &holder || gx * gy * gz * bx * by * bz != 1 || extra) return INVALID;
    holder = *(uint32_t **)parameters[0];
    return *(uint64_t *)parameters[1] ? 0 : INVALID;
}

int cuMemsetD8Async(uint64_t at, unsigned char value, size_t bytes, void *stream) {
    memset((void *)at, value, bytes);
    is_warm &= bytes < CACHE_BYTES;
    return 0;
}

int cuEventCreate(void **event, unsigned flags) { return !(*event = malloc(sizeof now)); }
int cuEventRecord(uint64_t *event, void *stream) { return *event = now, 0; }
int cuEventElapsedTime(float *ms, uint64_t *start, uint64_t *end) {
    return *ms = (*end - *start) / 1e6, 0;
}

int cuInit(unsigned flags) { return flags; }
int cuDriverGetVersion(int *version) { return *version = 12080, 0; }
int cuGetErrorName(int code, const char **name) { return *name = "CUDA_ERROR_INVALID_VALUE", 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, ordinal >= GPUS; }
int cuDeviceGetCount(int *count) { return *count = GPUS, 0; }
int cuDeviceGetName(char *name, int size, int device) { return !strcpy(name, "Scripted GPU"); }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    return *value = CACHE_BYTES, attribute != 38;
}
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) {
    return *is_active = contexts[device].is_active, *flags = 0;
}
int cuDevicePrimaryCtxRetain(void **context, int device) {
    contexts[device].is_active = 1;
    return *context = &contexts[device], device == GPUS - 1;
}
int cuDevicePrimaryCtxRelease(int device) { return !contexts[device].is_active; }
int cuCtxGetCurrent(void **context) { return *context = current, 0; }
int cuCtxSetCurrent(void *context) { return current = context, 0; }
int cuCtxGetDevice(int *device) { return *device = 0, !current; }
int cuMemAlloc_v2(void **at, size_t bytes) { return !(*at = malloc(bytes)); }
int cuMemHostAlloc(void **at, size_t bytes, unsigned flags) {
    return flags != 2 || !(*at = malloc(bytes));
}
int cuMemHostGetDevicePointer_v2(void **at, void *host, unsigned flags) { return *at = host, flags; }
int cuModuleLoadData(void **module, const char *ptx) { return !strstr(ptx, ".entry hold("); }
int cuModuleGetFunction(void **kernel, void *module, const char *name) {
    return *kernel = &holder, strcmp(name, "hold") != 0;
}
