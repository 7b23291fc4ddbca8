// Preloaded into a Redis server, whose clock it sets SECONDS_AHEAD seconds ahead.
#include <sys/time.h>
#include <time.h>

int gettimeofday(struct timeval *restrict now, void *restrict zone) {
    struct timespec real;
    clock_gettime(CLOCK_REALTIME, &real);
    now->tv_sec = real.tv_sec + SECONDS_AHEAD;
    now->tv_usec = real.tv_nsec / 1000;
    return 0;
}

time_t time(time_t *result) {
    struct timeval now;
    gettimeofday(&now, 0);
    if (result) *result = now.tv_sec;
    return now.tv_sec;
}
