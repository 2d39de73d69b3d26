/* The channel is a named pipe, as only those can be waited on with a time limit. What a child prints goes to a
 * temporary file, which never fills up. */
#include "qnn/process.h"

#ifdef _WIN32
#include <string.h>
#include <windows.h>
/* after windows.h, which it needs */
#include <psapi.h>

#include "base/files.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "base/os.h"

enum { LAST_BREATH_MS = 200, PRINTING_CHUNK = 4096, PIPE_BYTES = 1 << 20 };

static SECURITY_ATTRIBUTES inheritable = {sizeof inheritable, NULL, TRUE};

static bool is_open(HANDLE handle) {
  return handle && handle != INVALID_HANDLE_VALUE;
}

static void close_if_open(HANDLE handle) {
  if (is_open(handle)) CloseHandle(handle);
}

typedef struct {
  const char *name;
  Peer child;
  HANDLE their_channel, their_printing;
  Arena arena;
} Start;

static bool connect_channel(Start *start) {
  static atomic_uint made;
  const wchar_t *name = WIDE(arena_printf(&start->arena, "\\\\.\\pipe\\jax-qnn-%lu-%u", GetCurrentProcessId(), made++));
  start->child.channel =
      CreateNamedPipeW(name, PIPE_ACCESS_DUPLEX | FILE_FLAG_OVERLAPPED | FILE_FLAG_FIRST_PIPE_INSTANCE,
                       PIPE_REJECT_REMOTE_CLIENTS, 1, PIPE_BYTES, PIPE_BYTES, 0, NULL);
  if (!is_open(start->child.channel)) return false;
  start->their_channel =
      CreateFileW(name, GENERIC_READ | GENERIC_WRITE, 0, &inheritable, OPEN_EXISTING, FILE_FLAG_OVERLAPPED, NULL);
  return is_open(start->their_channel);
}

static bool connect_printing(Start *start) {
  wchar_t folder[MAX_PATH + 1];
  wchar_t path[MAX_PATH + 1];
  if (!GetTempPathW(COUNT_OF(folder), folder) || !GetTempFileNameW(folder, L"qnn", 0, path)) return false;
  DWORD sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
  start->their_printing = CreateFileW(path, FILE_APPEND_DATA, sharing, &inheritable, OPEN_EXISTING, 0, NULL);
  start->child.printing =
      CreateFileW(path, GENERIC_READ, sharing, NULL, OPEN_EXISTING, FILE_FLAG_DELETE_ON_CLOSE, NULL);
  return is_open(start->their_printing) && is_open(start->child.printing);
}

/* The system closes our handles when we end, however that happens, and closing this one ends the job's processes. */
static void tie_to_our_life(Peer *child) {
  JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits = {.BasicLimitInformation.LimitFlags =
                                                     JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE};
  child->job = CreateJobObjectW(NULL, NULL);
  SetInformationJobObject(child->job, JobObjectExtendedLimitInformation, &limits, sizeof limits);
  AssignProcessToJobObject(child->job, child->process);
}

static bool spawn(Start *start, const char *path) {
  HANDLE inherited[] = {start->their_channel, start->their_printing};
  SIZE_T size = 0;
  InitializeProcThreadAttributeList(NULL, 1, 0, &size);
  STARTUPINFOEXW startup = {.StartupInfo = {.cb = sizeof startup,
                                            .dwFlags = STARTF_USESTDHANDLES,
                                            .hStdInput = start->their_channel,
                                            .hStdOutput = start->their_printing,
                                            .hStdError = start->their_printing},
                            .lpAttributeList = arena_alloc(&start->arena, size, 1)};
  if (!InitializeProcThreadAttributeList(startup.lpAttributeList, 1, 0, &size)) return false;
  PROCESS_INFORMATION made = {0};
  DWORD flags = EXTENDED_STARTUPINFO_PRESENT | DETACHED_PROCESS | CREATE_NEW_PROCESS_GROUP;
  bool has_started = UpdateProcThreadAttribute(startup.lpAttributeList, 0, PROC_THREAD_ATTRIBUTE_HANDLE_LIST, inherited,
                                               sizeof inherited, NULL, NULL) &&
                     CreateProcessW(WIDE(path), NULL, NULL, NULL, TRUE, flags, NULL, NULL, &startup.StartupInfo, &made);
  DeleteProcThreadAttributeList(startup.lpAttributeList);
  if (!has_started) return false;
  CloseHandle(made.hThread);
  start->child.pid = (int)made.dwProcessId;
  start->child.process = made.hProcess;
  tie_to_our_life(&start->child);
  return true;
}

static Status start_guarded(void *context) {
  Start *start = context;
  const char *folder = path_of_own_folder(&start->arena);
  if (!folder) return status_error(STATUS_NOT_FOUND, "the plugin's own path is not known");
  const char *path = arena_printf(&start->arena, OS_PROGRAM_NAME("%s\\%s"), folder, start->name);
  if (connect_channel(start) && connect_printing(start) && spawn(start, path)) return OK;
  return status_context(os_last_error(path), "cannot start");
}

static void close_handles(Peer *child) {
  HANDLE handles[] = {child->channel, child->printing, child->process, child->job};
  for (int i = 0; i < COUNT_OF(handles); i++) close_if_open(handles[i]);
  *child = (Peer){0};
}

Status peer_start(const char *name, Peer *child) {
  Start start = {name};
  Status status = arena_guard(start_guarded, &start);
  arena_clear(&start.arena);
  close_if_open(start.their_channel);
  close_if_open(start.their_printing);
  if (status) close_handles(&start.child);
  *child = start.child;
  return status;
}

Peer peer_parent(void) {
  SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX);
  (void)setvbuf(stdout, NULL, _IONBF, 0);
  (void)setvbuf(stderr, NULL, _IONBF, 0);
  return (Peer){.pid = -1, .channel = GetStdHandle(STD_INPUT_HANDLE)};
}

/* Takes what the child has printed so far. */
static void hear(Peer *child) {
  char text[PRINTING_CHUNK];
  for (DWORD got = 0; child->printing && ReadFile(child->printing, text, sizeof text - 1, &got, NULL) && got;) {
    text[got] = '\0';
    peer_note_printing(child, text);
  }
}

static Status transfer_some(Peer *peer, bool is_sending, char *data, DWORD size, OVERLAPPED *pending, DWORD *moved) {
  bool is_done = is_sending ? WriteFile(peer->channel, data, size, NULL, pending)
                            : ReadFile(peer->channel, data, size, NULL, pending);
  bool has_begun = is_done || GetLastError() == ERROR_IO_PENDING;
  bool is_cancelled = false;
  while (has_begun &&
         WaitForSingleObject(pending->hEvent, peer_may_give_up(peer) ? CANCEL_CHECK_MS : INFINITE) == WAIT_TIMEOUT) {
    is_cancelled = peer_gives_up(peer);
    if (is_cancelled) CancelIoEx(peer->channel, pending);
  }
  bool has_moved = has_begun && GetOverlappedResult(peer->channel, pending, moved, TRUE) && *moved;
  if (is_cancelled) return status_error(STATUS_CANCELLED, "cancelled");
  return has_moved ? OK : status_error(STATUS_UNAVAILABLE, "the other process has gone");
}

Status peer_transfer(Peer *peer, bool is_sending, char *data, size_t size) {
  if (peer_gives_up(peer)) return status_error(STATUS_CANCELLED, "cancelled");
  HANDLE finished = CreateEventW(NULL, TRUE, FALSE, NULL);
  if (!finished) return os_last_error("cannot wait for the other process");
  Status status = OK;
  for (DWORD moved = 0; size && !status; data += moved, size -= moved) {
    moved = 0;
    status =
        transfer_some(peer, is_sending, data, (DWORD)MIN(size, PIPE_BYTES), &(OVERLAPPED){.hEvent = finished}, &moved);
  }
  CloseHandle(finished);
  if (log_is_on(LOG_DEBUG)) hear(peer);
  return status;
}

size_t peer_resident_bytes(const Peer *child) {
  PROCESS_MEMORY_COUNTERS counters;
  return K32GetProcessMemoryInfo(child->process, &counters, sizeof counters) ? counters.WorkingSetSize : 0;
}

Status peer_stop(Peer *child) {
  /* A process that crashes closes its channel a moment before it has an exit code. */
  bool is_ending = !PeekNamedPipe(child->channel, NULL, 0, NULL, NULL, NULL);
  if (WaitForSingleObject(child->process, is_ending ? LAST_BREATH_MS : 0) == WAIT_TIMEOUT) {
    TerminateProcess(child->process, 1);
    WaitForSingleObject(child->process, INFINITE);
  }
  DWORD code = 0;
  GetExitCodeProcess(child->process, &code);
  hear(child);
  Status status = status_error(STATUS_INTERNAL, "ended with code 0x%lX%s%s", code, *child->last_words ? ": " : "",
                               child->last_words);
  close_handles(child);
  return status;
}
#endif
