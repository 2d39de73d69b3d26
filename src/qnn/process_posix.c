/* Child processes, on every system but Windows. */
#include "qnn/process.h"

#ifndef _WIN32
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/files.h"
#include "base/interrupt.h"
#include "base/os.h"

enum { PRINTING_CHUNK = 4096 };

typedef struct {
  const char *name;
  char path[PATH_MAX];
  Arena arena;
} ProgramSearch;

static Status find_beside_us(void *context) {
  ProgramSearch *search = context;
  const char *folder = path_of_own_folder(&search->arena);
  if (!folder) return status_error(STATUS_NOT_FOUND, "the plugin's own path is not known");
  (void)snprintf(search->path, sizeof search->path, "%s/%s", folder, search->name);
  return OK;
}

/* A pair of connected sockets. Their numbers are above the standard streams', even if those are closed. */
static int connect_pair(int ends[2]) {
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) return errno;
  for (int i = 0; i < 2; i++) {
    int low = ends[i];
    if (low > STDERR_FILENO) continue;
    ends[i] = fcntl(low, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(low);
  }
  return ends[0] < 0 || ends[1] < 0 ? EMFILE : 0;
}

static void close_if_open(int descriptor) {
  if (descriptor >= 0) close(descriptor);
}

/* The child's standard input is its channel, in both directions. Returns an errno. */
static int spawn(char *path, int channel, int printing, pid_t *pid) {
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  if (posix_spawn_file_actions_init(&actions)) return ENOMEM;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
  int error = posix_spawn_file_actions_adddup2(&actions, channel, STDIN_FILENO);
  if (!error) error = posix_spawn_file_actions_adddup2(&actions, printing, STDOUT_FILENO);
  if (!error) error = posix_spawn_file_actions_adddup2(&actions, printing, STDERR_FILENO);
  if (!error) error = posix_spawn(pid, path, &actions, &attributes, (char *[]){path, NULL}, os_environment());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

Status peer_start(const char *name, Peer *child) {
  ProgramSearch search = {name};
  Status missing = arena_guard(find_beside_us, &search);
  arena_clear(&search.arena);
  TRY(missing);
  char *path = search.path;
  int channel[2] = {-1, -1};
  int printing[2] = {-1, -1};
  pid_t pid = 0;
  int error = connect_pair(channel);
  if (!error) error = connect_pair(printing);
  if (!error) error = spawn(path, channel[1], printing[1], &pid);
  close_if_open(channel[1]);
  close_if_open(printing[1]);
  if (error) {
    close_if_open(channel[0]);
    close_if_open(printing[0]);
    return status_error(STATUS_UNAVAILABLE, "cannot start %s: %s", path, strerror(error));
  }
  *child = (Peer){pid, channel[0], printing[0]};
  return OK;
}

Peer peer_parent(void) {
  prctl(PR_SET_PDEATHSIG, SIGKILL); /* a parent that is gone already shows as a closed channel */
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  (void)setvbuf(stdout, NULL, _IOLBF, 0);
  return (Peer){getppid(), STDIN_FILENO, -1};
}

/* Takes what the child has printed so far, and returns whether there was any. */
static bool hear(Peer *child) {
  char text[PRINTING_CHUNK];
  ssize_t got = child->printing < 0 ? 0 : recv(child->printing, text, sizeof text - 1, MSG_DONTWAIT);
  if (got == 0) {
    close_if_open(child->printing);
    child->printing = -1;
  }
  if (got <= 0) return false;
  text[got] = '\0';
  peer_note_printing(child, text);
  return true;
}

static Status wait_for(Peer *peer, short event) {
  for (;;) {
    if (peer_gives_up(peer)) return status_error(STATUS_CANCELLED, "cancelled");
    struct pollfd watched[] = {{peer->channel, event}, {peer->printing, POLLIN}};
    int ready = poll(watched, COUNT_OF(watched), peer_may_give_up(peer) ? CANCEL_CHECK_MS : -1);
    if (ready < 0 && errno != EINTR) return status_error(STATUS_UNAVAILABLE, "poll: %s", strerror(errno));
    if (watched[1].revents) hear(peer);
    if (watched[0].revents) return OK;
  }
}

Status peer_transfer(Peer *peer, bool is_sending, char *data, size_t size) {
  while (size) {
    TRY(wait_for(peer, is_sending ? POLLOUT : POLLIN));
    ssize_t moved = is_sending ? send(peer->channel, data, size, MSG_DONTWAIT | MSG_NOSIGNAL)
                               : recv(peer->channel, data, size, MSG_DONTWAIT);
    if (moved < 0 && (errno == EINTR || errno == EAGAIN)) continue;
    if (moved <= 0) return status_error(STATUS_UNAVAILABLE, "the other process has gone");
    data += moved;
    size -= (size_t)moved;
  }
  return OK;
}

/* The second number in statm is the count of resident pages. */
size_t peer_resident_bytes(const Peer *child) {
  enum { LONGEST_TEXT = 64, DECIMAL = 10 };
  char path[LONGEST_TEXT];
  char numbers[LONGEST_TEXT] = "";
  (void)snprintf(path, sizeof path, "/proc/%d/statm", child->pid);
  int file = open(path, O_RDONLY | O_CLOEXEC);
  const char *second = file >= 0 && read(file, numbers, sizeof numbers - 1) > 0 ? strchr(numbers, ' ') : NULL;
  close_if_open(file);
  return second ? (size_t)strtoull(second, NULL, DECIMAL) * (size_t)sysconf(_SC_PAGESIZE) : 0;
}

Status peer_stop(Peer *child) {
  /* Where the application ignores SIGCHLD or reaps every child, the id of one that has ended is no longer ours. */
  int how = 0;
  pid_t reaped = waitpid(child->pid, &how, WNOHANG);
  if (reaped == 0) {
    kill(child->pid, SIGKILL);
    do {
      reaped = waitpid(child->pid, &how, 0);
    } while (reaped < 0 && errno == EINTR);
  }
  while (hear(child)) {
  }
  const char *colon = *child->last_words ? ": " : "";
  Status status = OK;
  if (reaped > 0 && WIFSIGNALED(how)) {
    const char *hint = WTERMSIG(how) == SIGKILL ? ", perhaps for lack of memory" : "";
    status = status_error(STATUS_INTERNAL, "ended by signal %d (%s)%s%s%s", WTERMSIG(how), strsignal(WTERMSIG(how)),
                          hint, colon, child->last_words);
  } else {
    status = status_error(STATUS_INTERNAL, "ended with code %d%s%s", WEXITSTATUS(how), colon, child->last_words);
  }
  close(child->channel);
  close_if_open(child->printing);
  *child = (Peer){0};
  return status;
}
#endif
