#include "base/progress.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/os.h"

enum { FRAME_MILLISECONDS = 200, LONGEST_NAME = 32, LINE_SIZE = 80 };

static const double QUIET_SECONDS = 2;

struct Progress {
  const char *doing;
  char name[LONGEST_NAME + 1];
  pthread_t thread;
  pthread_mutex_t mutex;
  pthread_cond_t ended;
  bool has_ended;
};

/* Past stdio, whose stream is another one while Qualcomm's library is being kept quiet. */
static void show(const char *text, int width) {
  char line[LINE_SIZE + 2];
  int length = snprintf(line, sizeof line, "\r%-*s\r", width, text);
  if (write(STDERR_FILENO, line, (unsigned)MIN(length, (int)sizeof line - 1)) < 0) return;
}

static void *spin(void *context) {
  Progress *progress = context;
  double start = os_seconds();
  int width = 0;
  pthread_mutex_lock(&progress->mutex);
  for (unsigned frame = 0; !progress->has_ended; frame++) {
    double seconds = os_seconds() - start;
    if (seconds >= QUIET_SECONDS) {
      char text[LINE_SIZE];
      (void)snprintf(text, sizeof text, "%c %s %s (%.0f s)", "|/-\\"[frame % 4], progress -> doing, progress -> name,
                     seconds);
      width = (int)strlen(text);
      show(text, width);
    }
    os_wait_for(&progress->ended, &progress->mutex, FRAME_MILLISECONDS);
  }
  pthread_mutex_unlock(&progress->mutex);
  if (width) show("", width);
  return NULL;
}

Progress *progress_begin(const char *doing, const char *name) {
  Progress *progress = isatty(STDERR_FILENO) && log_is_on(LOG_WARNING) ? malloc(sizeof *progress) : NULL;
  if (!progress) return NULL;
  *progress = (Progress){doing, .mutex = PTHREAD_MUTEX_INITIALIZER, .ended = PTHREAD_COND_INITIALIZER};
  for (int i = 0; i < LONGEST_NAME && name[i]; i++) /* a name must not move the cursor */
    progress->name[i] = (char)(name[i] >= ' ' && name[i] <= '~' ? name[i] : '?');
  if (pthread_create(&progress->thread, NULL, spin, progress) == 0) return progress;
  free(progress);
  return NULL;
}

void progress_end(Progress *progress) {
  if (!progress) return;
  pthread_mutex_lock(&progress->mutex);
  progress->has_ended = true;
  pthread_cond_signal(&progress->ended);
  pthread_mutex_unlock(&progress->mutex);
  pthread_join(progress->thread, NULL);
  pthread_cond_destroy(&progress->ended);
  pthread_mutex_destroy(&progress->mutex);
  free(progress);
}
