/* Preloaded by clock.rs: moves one process's wall clock by the seconds that the link $CLOCK_OFFSET points to. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
  int result = syscall(SYS_clock_gettime, clock, time);
  const char *link = clock == CLOCK_REALTIME ? getenv("CLOCK_OFFSET") : NULL;
  char seconds[32] = {0};
  if (result == 0 && link && readlink(link, seconds, sizeof seconds - 1) > 0) time->tv_sec += atol(seconds);
  return result;
}
