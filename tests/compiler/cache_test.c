/* The disk store, and compiled graphs in it. */
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "compiler/cached_graph.h"
#include "qnn/graphs.h"
#include "scratch.h"

enum { BLOCK = 4096, ROOMY = 1 << 26 };

static const Digest KEY = {1, 2};

static Cache new_cache(Arena *arena, int64_t limit) {
  return (Cache){arena_printf(arena, "%s/not/yet/made", scratch_folder(arena)), limit};
}

static void put(Cache cache, Digest key, const char *text) {
  cache_put(cache, key, text, strlen(text));
}

static bool holds(Cache cache, Digest key, const char *text) {
  Blob *blob = cache_get(cache, key);
  bool matches = blob ? text && blob->size == strlen(text) && !memcmp(blob->data, text, blob->size) : !text;
  blob_release(blob);
  return matches;
}

typedef LIST(const char *) Paths;

static Paths files_of(Arena *arena, Cache cache) {
  Paths paths = {0};
  glob_t found;
  if (glob(arena_printf(arena, "%s/*", cache.folder), 0, NULL, &found)) return paths;
  for (size_t i = 0; i < found.gl_pathc; i++) PUSH(arena, paths, arena_printf(arena, "%s", found.gl_pathv[i]));
  globfree(&found);
  return paths;
}

static Status entries_come_back_and_are_private(void *arena) {
  Cache cache = new_cache(arena, ROOMY);
  CHECK(holds(cache, KEY, NULL));
  put(cache, KEY, "first");
  CHECK(holds(cache, KEY, "first") && holds(cache, (Digest){2, 1}, NULL));
  put(cache, KEY, "");
  CHECK(holds(cache, KEY, ""));
  Paths files = files_of(arena, cache);
  struct stat facts;
  CHECK(files.count == 1 && !stat(files.at[0], &facts) && (facts.st_mode & ALLPERMS) == (S_IRUSR | S_IWUSR));
  CHECK(!stat(cache.folder, &facts) && (facts.st_mode & ALLPERMS) == S_IRWXU);
  cache_remove(cache, KEY);
  CHECK(holds(cache, KEY, NULL));
  return OK;
}

static Status any_damage_is_a_miss(void *arena) {
  Cache cache = new_cache(arena, ROOMY);
  put(cache, KEY, "some weights");
  Paths files = files_of(arena, cache);
  CHECK(files.count == 1);
  int file = open(files.at[0], O_RDWR);
  CHECK(file >= 0);
  off_t size = 0;
  for (unsigned char byte = 0; pread(file, &byte, 1, size) == 1; size++) {
    CHECK(pwrite(file, &(unsigned char){byte ^ 0x80U}, 1, size) == 1 && holds(cache, KEY, NULL));
    CHECK(pwrite(file, &byte, 1, size) == 1 && holds(cache, KEY, "some weights"));
  }
  CHECK(!ftruncate(file, size + 1) && holds(cache, KEY, NULL));
  while (size--) CHECK(!ftruncate(file, size) && holds(cache, KEY, NULL));
  close(file);
  put(cache, KEY, "again");
  CHECK(holds(cache, KEY, "again"));
  return OK;
}

static Status a_large_entry_is_mapped_and_outlives_its_file(void *arena) {
  Cache cache = new_cache(arena, 4 * (int64_t)SMALLEST_MAPPED_ENTRY);
  Blob *given = blob_in_arena(arena, SMALLEST_MAPPED_ENTRY);
  memset(given->data, 7, given->size);
  cache_put(cache, KEY, given->data, given->size);
  const Blob *got = blob_give_to_arena(arena, cache_get(cache, KEY));
  CHECK(got && got->give_back && (uintptr_t)got->data % BLOB_ALIGNMENT == 0);
  cache_put(cache, KEY, given->data, given->size);
  int file = open(files_of(arena, cache).at[0], O_RDWR);
  CHECK(file >= 0 && pwrite(file, "x", 1, SMALLEST_MAPPED_ENTRY / 2) == 1 && !close(file) && !cache_get(cache, KEY));
  CHECK(got->size == given->size && !memcmp(got->data, given->data, got->size));
  return OK;
}

static Status an_entry_under_another_name_is_a_miss(void *arena) {
  Cache cache = new_cache(arena, ROOMY);
  put(cache, KEY, "one");
  put(cache, (Digest){3, 4}, "other");
  Paths files = files_of(arena, cache);
  CHECK(files.count == 2 && !rename(files.at[0], files.at[1]));
  CHECK(holds(cache, KEY, NULL) && holds(cache, (Digest){3, 4}, NULL));
  return OK;
}

static Status an_unusable_folder_is_a_miss(void *arena) {
  const char *file = arena_printf(arena, "%s/file", scratch_folder(arena));
  CHECK(!close(creat(file, S_IRWXU)));
  const char *const folders[] = {NULL, file, arena_printf(arena, "%s/below", file),
                                 arena_printf(arena, "%s/%05000d", file, 0)};
  for (int i = 0; i < COUNT_OF(folders); i++) {
    put((Cache){folders[i], ROOMY}, KEY, "lost");
    CHECK(holds((Cache){folders[i], ROOMY}, KEY, NULL));
  }
  return OK;
}

static Status a_failed_write_keeps_the_old_entry_and_leaves_nothing(void *arena) {
  Cache cache = new_cache(arena, ROOMY);
  put(cache, KEY, "old");
  struct rlimit usual;
  CHECK(!getrlimit(RLIMIT_FSIZE, &usual) && signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
  CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, usual.rlim_max}));
  put(cache, KEY, arena_printf(arena, "%200d", 0));
  put(cache, KEY, arena_printf(arena, "%20000d", 0));
  CHECK(!setrlimit(RLIMIT_FSIZE, &usual));
  CHECK(holds(cache, KEY, "old") && files_of(arena, cache).count == 1);
  return OK;
}

static Status eviction_takes_the_least_recently_used_and_only_ours(void *arena) {
  Cache cache = new_cache(arena, 3L * BLOCK);
  for (uint64_t i = 0; i < 3; i++) put(cache, (Digest){i}, "entry");
  const char *foreign = arena_printf(arena, "%s/notes.txt", cache.folder);
  const char *abandoned = arena_printf(arena, "%s/%032d.jaxqnn.AbCdEf", cache.folder, 0);
  CHECK(!close(creat(foreign, S_IRWXU)) && !close(creat(abandoned, S_IRWXU)));
  Paths files = files_of(arena, cache);
  FOR_EACH (path, files) CHECK(!utimensat(AT_FDCWD, path, (struct timespec[]){{1}, {1}}, 0));
  CHECK(holds(cache, (Digest){0}, "entry") && holds(cache, (Digest){2}, "entry"));
  put(cache, KEY, "new");
  CHECK(holds(cache, (Digest){1}, NULL) && holds(cache, (Digest){0}, "entry") && holds(cache, KEY, "new"));
  CHECK(!access(foreign, F_OK) && access(abandoned, F_OK));
  put(cache, (Digest){9}, arena_printf(arena, "%*d", 3 * BLOCK, 0)); /* can never fit, and so evicts nothing */
  CHECK(holds(cache, (Digest){9}, NULL) && files_of(arena, cache).count == 4);
  return OK;
}

static void *rewrite_often(void *cache) {
  for (int i = 0; i < 300; i++) put(*(Cache *)cache, KEY, "steady");
  return NULL;
}

static Status a_reader_never_sees_half_a_write(void *arena) {
  Cache cache = new_cache(arena, ROOMY);
  put(cache, KEY, "steady");
  pthread_t writer;
  CHECK(!pthread_create(&writer, NULL, rewrite_often, &cache));
  int misses = 0;
  for (int i = 0; i < 3000; i++) misses += !holds(cache, KEY, "steady");
  pthread_join(writer, NULL);
  CHECK(!misses);
  return OK;
}

static Status check_key(QnnTarget target, const QnnGraph *graph, Digest other, bool is_same) {
  Digest key;
  TRY(qnn_graph_key(target, graph, &key));
  CHECK(digest_equal(key, other) == is_same);
  return OK;
}

static Status a_key_follows_all_that_the_compiler_sees(void *arena) {
  QnnTarget target = target_called("SA8255");
  Digest key;
  TRY(qnn_graph_key(target, shifting_graph(arena, 2, 8, 2), &key));
  QnnGraph *graph = shifting_graph(arena, 2, 8, 2);
  graph->nodes.at[0].origin = 7;
  TRY(check_key(target, graph, key, true));
  TRY(check_key(target_called("X Elite"), graph, key, false));
  TRY(check_key((QnnTarget){target.backend, target.chip, 2}, graph, key, false));
  TRY(check_key(target, shifting_graph(arena, 3, 8, 2), key, false));
  PUSH(arena, graph->nodes.at[1].params, (QnnParam){"transpose_in1", QNN_BOOL, 1, -1});
  TRY(check_key(target, graph, key, false));
  graph = shifting_graph(arena, 2, 8, 2);
  ((float *)graph->tensors.at[3].data->data)[63] = 0.5F;
  return check_key(target, graph, key, false);
}

static Status check_loads_relu(Arena *arena, Cache cache, const atomic_bool *cancelled) {
  QnnJob job = {relu_graph(arena, INTS(2))};
  QnnSession *session = NULL;
  Digest key;
  TRY(qnn_graph_key(target_called("SA8255"), job.graph, &key));
  TRY(cached_graph_find(cache, key, target_called("SA8255"), &job, &session));
  if (!session) TRY(cached_graph_compile(cache, key, target_called("SA8255"), &job, cancelled, &session));
  TRY(job.status);
  arena_defer(arena, destroy_session, session);
  float y[2];
  TRY(qnn_session_execute(session, (const void *[]){(float[]){-1, 2}}, (void *[]){y}));
  CHECK(y[0] == 0 && fabsf(y[1] - 2) < 0.01F && job.cost.cycles > 0 && !job.binary);
  return OK;
}

static Status a_graph_compiles_once_unless_its_entry_is_stale(void *arena) {
  Cache cache = new_cache(arena, ROOMY);
  const atomic_bool no_compiling = true;
  CHECK_FAILS(check_loads_relu(arena, cache, &no_compiling), "cancelled");
  TRY(check_loads_relu(arena, cache, NULL));
  TRY(check_loads_relu(arena, cache, &no_compiling));
  Digest key;
  TRY(qnn_graph_key(target_called("SA8255"), relu_graph(arena, INTS(2)), &key));
  put(cache, key, "whole, but not a binary that will load");
  CHECK_FAILS(check_loads_relu(arena, cache, &no_compiling), "cancelled");
  TRY(check_loads_relu(arena, cache, NULL));
  TRY(check_loads_relu(arena, cache, &no_compiling));
  return check_loads_relu(arena, (Cache){0}, NULL);
}

int main(void) {
  return RUN_TESTS(TEST(entries_come_back_and_are_private), TEST(any_damage_is_a_miss),
                   TEST(an_entry_under_another_name_is_a_miss), TEST(a_large_entry_is_mapped_and_outlives_its_file),
                   TEST(an_unusable_folder_is_a_miss), TEST(a_failed_write_keeps_the_old_entry_and_leaves_nothing),
                   TEST(eviction_takes_the_least_recently_used_and_only_ours), TEST(a_reader_never_sees_half_a_write),
                   TEST(a_key_follows_all_that_the_compiler_sees),
                   TEST(a_graph_compiles_once_unless_its_entry_is_stale));
}
