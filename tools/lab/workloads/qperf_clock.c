// SPDX-License-Identifier: GPL-2.0
/*
 * Preloaded into qperf, this makes its clock run SPEEDUP times as fast.
 *
 * qperf times only whole seconds, in ticks of 10 ms, and a second of the
 * instruction clock takes the host many. Its data path calls neither function.
 */
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/times.h>
#include <time.h>
#include <unistd.h>

#define USEC_PER_SEC 1000000LL
#define NSEC_PER_SEC 1000000000LL

int setitimer(int which, const struct itimerval *value, struct itimerval *old)
{
	long long usec = value->it_value.tv_sec * USEC_PER_SEC + value->it_value.tv_usec;
	struct itimerval sooner = *value;

	sooner.it_value.tv_sec = usec / SPEEDUP / USEC_PER_SEC;
	sooner.it_value.tv_usec = usec / SPEEDUP % USEC_PER_SEC;
	return syscall(SYS_setitimer, which, &sooner, old);
}

clock_t times(struct tms *usage)
{
	long long nsec_per_tick = NSEC_PER_SEC / sysconf(_SC_CLK_TCK) / SPEEDUP;
	struct timespec now;

	syscall(SYS_times, usage);
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (now.tv_sec * NSEC_PER_SEC + now.tv_nsec) / nsec_per_tick;
}
