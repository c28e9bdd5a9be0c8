// Preloaded: moves the wall clock by CLOCK_SHIFT_SECONDS, and leaves the other clocks alone. If
// that is the path of a symbolic link, the seconds are the link's target, which may change.

#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static long shift(void) {
    char target[32] = {0};
    const char *given = getenv("CLOCK_SHIFT_SECONDS");
    return atol(*given == '/' && readlink(given, target, sizeof target - 1) > 0 ? target : given);
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    int result = syscall(SYS_clock_gettime, clock, now);
    if (result == 0 && clock == CLOCK_REALTIME) now->tv_sec += shift();
    return result;
}
