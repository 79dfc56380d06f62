/* A steady function, and a bursty one. It stops itself, works for SECONDS once it is continued,
 * and prints the CPU time that each function took by the thread's own clock. */

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static double now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static inline __attribute__((always_inline)) double work(double seconds) {
    double start = now(CLOCK_THREAD_CPUTIME_ID), used;
    do {
        for (volatile int i = 0; i < 100000; i++) {}
    } while ((used = now(CLOCK_THREAD_CPUTIME_ID) - start) < seconds);
    return used;
}

__attribute__((noinline)) double steady(void) { return work(0.003); }
__attribute__((noinline)) double bursty(void) { return work(0.15); }

int main(int count, char **arguments) {
    double in_steady = 0, in_bursty = 0, seconds = count > 1 ? atof(arguments[1]) : 1;
    raise(SIGSTOP);
    for (double start = now(CLOCK_MONOTONIC), burst_at = start; now(CLOCK_MONOTONIC) < start + seconds;) {
        in_steady += steady();
        if (now(CLOCK_MONOTONIC) > burst_at) {
            in_bursty += bursty();
            burst_at += 0.7;
        }
        /* Spread over a whole interval of the sampler, or else the two fall into step. */
        usleep(2000 + rand() % 10100);
    }
    printf("%f %f\n", in_steady, in_bursty);
    return 0;
}
