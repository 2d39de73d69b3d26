/* A space has one plane, the plane a line for each thread, and a line its events. An event names its kind by an id,
 * which the plane's metadata explain. */
#include "pjrt/xspace.h"

#include <time.h>

#include "base/map.h"

enum { SPACE_PLANE = 1, SPACE_WARNING = 3 };
enum { PLANE_NAME = 2, PLANE_LINE = 3, PLANE_EVENT_KIND = 4, PLANE_STAT_KIND = 5 };
enum { LINE_ID = 1, LINE_NAME = 2, LINE_NANOSECONDS = 3, LINE_EVENT = 4 };
enum { EVENT_KIND = 1, EVENT_OFFSET_PICOSECONDS = 2, EVENT_PICOSECONDS = 3, EVENT_STAT = 4 };
enum { STAT_KIND = 1, STAT_STRING = 5 };
enum { ENTRY_KEY = 1, ENTRY_VALUE = 2, KIND_ID = 1, KIND_NAME = 2 };
enum { DETAIL_STAT = 1 };

typedef struct {
  Arena *arena;
  LIST(char) bytes;
} Message;

static void put_varint(Message *m, uint64_t number) {
  for (; number >= 0x80; number >>= 7U) PUSH(m->arena, m->bytes, (char)(number | 0x80U));
  PUSH(m->arena, m->bytes, (char)number);
}

static void put_number(Message *m, unsigned field, int64_t number) {
  put_varint(m, field << 3U);
  put_varint(m, (uint64_t)number);
}

static void put_bytes(Message *m, unsigned field, Chars bytes) {
  put_varint(m, field << 3U | 2U);
  put_varint(m, bytes.count);
  for (size_t i = 0; i < bytes.count; i++) PUSH(m->arena, m->bytes, bytes.at[i]);
}

static Chars bytes_of(const Message *m) {
  return (Chars){m->bytes.at, (size_t)m->bytes.count};
}

/* How many bytes follow `lead` in a character of UTF-8. */
static size_t continuation_bytes(unsigned char lead) {
  if (lead >= 0xF0) return 3;
  return lead >= 0xE0 ? 2 : 1;
}

/* A string that is not UTF-8, such as a path in another encoding or one cut short, would spoil the whole space. */
static Chars as_utf8(Arena *arena, const char *string) {
  size_t size = strlen(string);
  unsigned char *text = arena_copy(arena, string, size + 1, 1);
  for (size_t i = 0; i < size; i++) {
    if (text[i] < 0x80) continue;
    size_t wanted = continuation_bytes(text[i]);
    size_t found = 0;
    while (found < wanted && (text[i + found + 1] & 0xC0U) == 0x80) found++;
    if (text[i] >= 0xC2 && text[i] <= 0xF4 && found == wanted) {
      i += found;
    } else {
      text[i] = '?';
    }
  }
  return (Chars){(const char *)text, size};
}

static void put_kind(Message *plane, unsigned field, int64_t id, const char *name) {
  Message kind = {plane->arena};
  put_number(&kind, KIND_ID, id);
  put_bytes(&kind, KIND_NAME, chars_of(name));
  Message entry = {plane->arena};
  put_number(&entry, ENTRY_KEY, id);
  put_bytes(&entry, ENTRY_VALUE, bytes_of(&kind));
  put_bytes(plane, field, bytes_of(&entry));
}

static int64_t kind_of(Message *plane, Map *kinds, const char *name) {
  const void **slot = map_slot(plane->arena, kinds, hash_string(0, name));
  if (!*slot) {
    int64_t id = (int64_t)kinds->count;
    *slot = arena_copy(plane->arena, &id, 1, sizeof id);
    put_kind(plane, PLANE_EVENT_KIND, id, name);
  }
  return *(const int64_t *)*slot;
}

static void put_event(Message *line, Arena *scratch, TraceSpan span, int64_t kind, int64_t origin) {
  Message event = {scratch};
  put_number(&event, EVENT_KIND, kind);
  put_number(&event, EVENT_OFFSET_PICOSECONDS, (span.start - origin) * 1000);
  put_number(&event, EVENT_PICOSECONDS, (span.end - span.start) * 1000);
  if (span.detail) {
    Message stat = {scratch};
    put_number(&stat, STAT_KIND, DETAIL_STAT);
    put_bytes(&stat, STAT_STRING, as_utf8(scratch, span.detail));
    put_bytes(&event, EVENT_STAT, bytes_of(&stat));
  }
  put_bytes(line, LINE_EVENT, bytes_of(&event));
  arena_clear(scratch);
}

/* The other planes go by the calendar's clock. */
static int64_t nanoseconds_since_1970(int64_t moment) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return ((int64_t)now.tv_sec * 1000000000) + now.tv_nsec - (trace_clock() - moment);
}

Chars xspace_of(Arena *arena, const Trace *trace) {
  int64_t origin = INT64_MAX;
  int last_thread = 0;
  FOR_EACH (span, trace->spans) {
    origin = MIN(origin, span.start);
    last_thread = MAX(last_thread, span.thread);
  }
  Message plane = {arena};
  put_bytes(&plane, PLANE_NAME, chars_of("/device:CUSTOM:qnn"));
  put_kind(&plane, PLANE_STAT_KIND, DETAIL_STAT, "of");
  Map kinds = {0};
  Arena *scratch = arena_child(arena);
  Message *lines = NEW_ARRAY(arena, Message, last_thread + 1);
  FOR_EACH (span, trace->spans) {
    lines[span.thread].arena = arena;
    put_event(&lines[span.thread], scratch, span, kind_of(&plane, &kinds, span.name), origin);
  }
  int64_t calendar_origin = nanoseconds_since_1970(origin);
  for (int thread = 1; thread <= last_thread; thread++) {
    Message *line = &lines[thread];
    if (!line->arena) continue;
    put_number(line, LINE_ID, thread);
    put_bytes(line, LINE_NAME, chars_of(arena_printf(arena, "qnn thread %d", thread)));
    put_number(line, LINE_NANOSECONDS, calendar_origin);
    put_bytes(&plane, PLANE_LINE, bytes_of(line));
  }
  Message space = {arena};
  put_bytes(&space, SPACE_PLANE, bytes_of(&plane));
  if (trace->dropped) put_bytes(&space, SPACE_WARNING, chars_of("the qnn plugin's trace was full, and lacks its end"));
  return bytes_of(&space);
}
