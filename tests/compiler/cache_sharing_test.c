/* The cache among other processes and users, and the stored form of an entry. */
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/files.h"
#include "compiler/cache.h"
#include "sample.h"
#include "scratch.h"

enum { ENTRY_BYTES = 1 << 18, ROOMY = 1 << 26, NOBODY = 65534 };

static const Digest KEY = {1, 2};

static void put_filled(Cache cache, Digest key, int byte) {
  static unsigned char bytes[ENTRY_BYTES];
  cache_put(cache, key, memset(bytes, byte, sizeof bytes), sizeof bytes);
}

enum { MISS = -1, TORN = -2 };

/* The byte that fills the entry. */
static int filling(Cache cache, Digest key) {
  Blob *blob = cache_get(cache, key);
  if (!blob) return MISS;
  const unsigned char *bytes = blob->data;
  int byte = blob->size == ENTRY_BYTES && !memcmp(bytes, bytes + 1, ENTRY_BYTES - 1) ? bytes[0] : TORN;
  blob_release(blob);
  return byte;
}

/* The path of some entry, or of some file that was to become one; NULL if there is none. */
static const char *find_file(Arena *arena, Cache cache, bool is_temporary) {
  FolderEntries entries = folder_list(arena, cache.folder);
  FOR_EACH (entry, entries) {
    const char *suffix = strstr(entry.name, ".jaxqnn");
    if (suffix && (suffix[strlen(".jaxqnn")] != '\0') == is_temporary)
      return arena_printf(arena, "%s/%s", cache.folder, entry.name);
  }
  return NULL;
}

static bool succeeds(pid_t child) {
  int how = 0;
  return child > 0 && waitpid(child, &how, 0) == child && how == 0;
}

static _Noreturn void write_forever(Cache cache) {
  for (int byte = 0;; byte = (byte + 1) % 256) put_filled(cache, KEY, byte);
}

/* Kills writers until one has been caught in the act. */
static Status kill_9_during_a_write_keeps_the_entry_whole(void *arena) {
  Cache cache = {scratch_folder(arena), ROOMY};
  put_filled(cache, KEY, 0);
  for (int round = 0; !find_file(arena, cache, true); round++) {
    CHECK(round < 1000);
    pid_t writer = fork();
    if (!writer) write_forever(cache);
    usleep(2000 + (100 * (unsigned)round));
    CHECK(writer > 0 && !kill(writer, SIGKILL) && !succeeds(writer));
    CHECK(filling(cache, KEY) >= 0);
  }
  put_filled(cache, KEY, 7);
  CHECK(filling(cache, KEY) == 7);
  return OK;
}

static bool churn(Cache cache) {
  bool is_right = true;
  for (int i = 0; i < 100; i++) {
    put_filled(cache, (Digest){(uint64_t)i % 7}, i % 7);
    int found = filling(cache, (Digest){(uint64_t)i % 5});
    is_right &= found == MISS || found == i % 5;
  }
  return is_right;
}

static Status two_processes_write_read_and_evict_at_once(void *arena) {
  Cache cache = {scratch_folder(arena), 4L * ENTRY_BYTES};
  pid_t other = fork();
  if (!other) _exit(!churn(cache));
  bool is_right = churn(cache);
  CHECK(succeeds(other) && is_right);
  put_filled(cache, KEY, 9);
  int64_t total = 0;
  FolderEntries entries = folder_list(arena, cache.folder);
  FOR_EACH (entry, entries) total += entry.name[0] == '.' ? 0 : entry.size;
  CHECK(filling(cache, KEY) == 9 && total <= cache.limit_bytes);
  return OK;
}

static bool only_reads(Cache cache) {
  put_filled(cache, KEY, 1);
  if (chmod(cache.folder, S_IRUSR | S_IXUSR)) return false;
  put_filled(cache, KEY, 2);
  put_filled(cache, (Digest){3}, 3);
  bool is_right = filling(cache, KEY) == 1 && filling(cache, (Digest){3}) == MISS;
  return !chmod(cache.folder, S_IRWXU) && is_right;
}

/* Permissions do not bind root, so then the child becomes another user, whose entries we must not trust. */
static Status a_read_only_cache_still_serves_its_own_user(void *arena) {
  Cache cache = {scratch_folder(arena), ROOMY};
  bool is_root = geteuid() == 0;
  CHECK(!is_root || !chown(cache.folder, NOBODY, NOBODY));
  pid_t user = fork();
  if (!user) _exit((is_root && setuid(NOBODY)) || !only_reads(cache));
  CHECK(succeeds(user));
  CHECK(filling(cache, KEY) == (is_root ? MISS : 1));
  return OK;
}

static Status something_else_under_an_entry_s_name_is_a_miss(void *arena) {
  Cache cache = {scratch_folder(arena), ROOMY};
  put_filled(cache, KEY, 1);
  const char *path = find_file(arena, cache, false);
  CHECK(path && !unlink(path) && !mkfifo(path, S_IRWXU) && filling(cache, KEY) == MISS);
  CHECK(!unlink(path) && !symlink(path, path) && filling(cache, KEY) == MISS);
  put_filled(cache, KEY, 2);
  CHECK(filling(cache, KEY) == 2);
  CHECK(!unlink(path) && !mkdir(path, S_IRWXU));
  put_filled(cache, KEY, 3);
  CHECK(filling(cache, KEY) == MISS && !find_file(arena, cache, true));
  return OK;
}

/* An entry's name holds the build's, so the sample takes this build's name, and is otherwise as it was written. */
static Status install_sample(Arena *arena, Cache cache, const char *name) {
  enum { NAME_OFFSET = 24 };
  Sample *sample = NULL;
  TRY(LOAD_SAMPLE(arena, name, &sample));
  cache_put(cache, KEY, "", 0);
  const char *path = find_file(arena, cache, false);
  CHECK(path);
  int file = open(path, O_RDWR);
  CHECK(file >= 0 && pread(file, sample->bytes + NAME_OFFSET, sizeof(Digest), NAME_OFFSET) == sizeof(Digest));
  CHECK(pwrite(file, sample->bytes, sample->size, 0) == (ssize_t)sample->size && !close(file));
  return OK;
}

static Status an_entry_of_version_3_loads(void *arena) {
  enum { VERSION_OFFSET = 8 };
  Cache cache = {scratch_folder(arena), ROOMY};
  TRY(install_sample(arena, cache, "entry_v3.jaxqnn"));
  const Blob *blob = blob_give_to_arena(arena, cache_get(cache, KEY));
  CHECK(blob && blob->size == strlen("a sample") && !memcmp(blob->data, "a sample", blob->size));
  int file = open(find_file(arena, cache, false), O_RDWR);
  CHECK(file >= 0 && pwrite(file, "\4", 1, VERSION_OFFSET) == 1 && !close(file) && !cache_get(cache, KEY));
  return OK;
}

static Status an_older_entry_is_a_miss_and_is_replaced(void *arena) {
  Cache cache = {scratch_folder(arena), ROOMY};
  for (int version = 1; version <= 2; version++) {
    TRY(install_sample(arena, cache, arena_printf(arena, "entry_v%d.jaxqnn", version)));
    CHECK(filling(cache, KEY) == MISS);
    put_filled(cache, KEY, 2);
    CHECK(filling(cache, KEY) == 2);
  }
  return OK;
}

int main(void) {
  return RUN_TESTS(TEST(kill_9_during_a_write_keeps_the_entry_whole), TEST(two_processes_write_read_and_evict_at_once),
                   TEST(a_read_only_cache_still_serves_its_own_user),
                   TEST(something_else_under_an_entry_s_name_is_a_miss), TEST(an_entry_of_version_3_loads),
                   TEST(an_older_entry_is_a_miss_and_is_replaced));
}
