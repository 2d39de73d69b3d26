#include "bundle/container.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/files.h"
#include "base/json.h"
#include "bundle/fields.h"

static const char MAGIC[8] = {'\x89', 'J', 'A', 'X', 'Q', 'N', 'N', '\n'};

/* A large section starts on a page, of the largest size that a phone has, so that it can be mapped on its own. */
enum { PAGE_BYTES = 1 << 14, LARGE_SECTION = 1 << 20 };

static Digest digest_of_header(const BundleHeader *header) {
  return digest_of(header, offsetof(BundleHeader, header_digest));
}

/* ---- Reading */

bool is_bundle(const Blob *file) {
  return file->size > 0 && !memcmp(file->data, MAGIC, MIN(file->size, sizeof MAGIC));
}

static Status damaged(const char *what) {
  return status_error(STATUS_DATA_LOSS, "is damaged: %s", what);
}

static Status read_header(const Blob *file, bool checks_digests, BundleHeader *header) {
  if (!is_bundle(file)) return status_error(STATUS_INVALID, "is not a bundle");
  if (file->size < sizeof *header) return status_error(STATUS_DATA_LOSS, "is cut short, within its header");
  memcpy(header, file->data, sizeof *header);
  if (header->version > BUNDLE_VERSION) {
    return status_error(STATUS_UNIMPLEMENTED,
                        "is a bundle of format %" PRIu64 ", and this library reads up to %d. Use a newer one.",
                        header->version, BUNDLE_VERSION);
  }
  if (!header->version || (checks_digests && !digest_equal(digest_of_header(header), header->header_digest)))
    return damaged("its header fails its checksum");
  if (header->file_size != file->size) {
    return status_error(STATUS_DATA_LOSS, "is %s: it has %" PRIu64 " bytes, and was written with %" PRIu64,
                        file->size < header->file_size ? "cut short" : "too long", (uint64_t)file->size,
                        header->file_size);
  }
  bool has_index = header->index_offset >= sizeof *header && header->index_offset <= file->size;
  return has_index ? OK : damaged("its index lies outside it");
}

static bool are_zeros(const char *start, const char *end) {
  while (start < end && !*start) start++;
  return start == end;
}

static Status read_sections(Arena *arena, const char *bytes, int64_t limit, bool checks_digests, Container *container) {
  int64_t end = sizeof(BundleHeader);
  FOR_EACH (entry, json_member(container->index, "sections")->items) {
    int64_t offset = 0;
    int64_t size = 0;
    const char *digest = json_member(entry, "xxh128")->string;
    if (!is_whole_within(json_member(entry, "offset"), end, limit, &offset) || offset % BLOB_ALIGNMENT ||
        !is_whole_within(json_member(entry, "size"), 0, limit - offset, &size) || !digest)
      return damaged("its list of sections is not valid");
    if (checks_digests && (!are_zeros(bytes + end, bytes + offset) ||
                           strcmp(digest_text(digest_of(bytes + offset, (size_t)size)).hex, digest) != 0)) {
      return status_error(STATUS_DATA_LOSS, "is damaged: bytes %" PRId64 " to %" PRId64 " fail their checksum", end,
                          offset + size);
    }
    Blob *view = NEW(arena, Blob);
    blob_init_view(view, bytes + offset, (size_t)size);
    PUSH(arena, container->sections, view);
    end = offset + size;
  }
  return end == limit ? OK : damaged("its list of sections is not valid");
}

Status container_read(Arena *arena, const Blob *file, bool checks_digests, Container *container) {
  *container = (Container){0};
  BundleHeader header = {0};
  TRY(read_header(file, checks_digests, &header));
  const char *index = (const char *)file->data + header.index_offset;
  size_t length = file->size - header.index_offset;
  if (checks_digests && !digest_equal(digest_of(index, length), header.index_digest))
    return damaged("its index fails its checksum");
  char *text = memcpy(NEW_ARRAY(arena, char, length + 1), index, length);
  TRY(status_context(json_read(arena, text, &container->index), "is damaged: its index"));
  return read_sections(arena, file->data, (int64_t)header.index_offset, checks_digests, container);
}

/* ---- Writing */

static void close_stream(void *writer) {
  if (((ContainerWriter *)writer)->stream) (void)fclose(((ContainerWriter *)writer)->stream);
}

static Status write_failure(void) {
  return status_error(STATUS_UNAVAILABLE, "cannot write the bundle: %s", strerror(errno));
}

static void append(ContainerWriter *writer, const void *bytes, size_t size) {
  (void)fwrite(bytes, 1, size, writer->stream);
  writer->size += size;
}

Status container_begin(Arena *arena, const char *path, ContainerWriter **writer) {
  ContainerWriter *made = *writer = NEW(arena, ContainerWriter);
  *made = (ContainerWriter){arena, file_create(path), .sections = {arena}};
  if (!made->stream) return write_failure();
  arena_defer(arena, close_stream, made);
  append(made, &(BundleHeader){0}, sizeof(BundleHeader));
  return OK;
}

int container_add(ContainerWriter *writer, const void *bytes, size_t size) {
  static const char ZEROS[PAGE_BYTES] = {0};
  Digest digest = digest_of(bytes, size);
  const void **known =
      map_slot_of_words(writer->arena, &writer->by_digest, INTS((int64_t)digest.low, (int64_t)digest.high));
  if (*known) return *(const int *)*known;
  append(writer, ZEROS, -writer->size & ((size < LARGE_SECTION ? BLOB_ALIGNMENT : PAGE_BYTES) - 1U));
  json_open(&writer->sections, NULL, '{');
  json_int(&writer->sections, "offset", (int64_t)writer->size);
  json_int(&writer->sections, "size", (int64_t)size);
  json_string(&writer->sections, "xxh128", digest_text(digest).hex);
  json_close(&writer->sections, '}');
  append(writer, bytes, size);
  *known = arena_copy(writer->arena, &writer->section_count, 1, sizeof(int));
  return writer->section_count++;
}

Status container_finish(ContainerWriter *writer, Text *index) {
  json_open(index, "sections", '[');
  text_printf(index, "%s]}", text_string(&writer->sections));
  BundleHeader header = {.version = BUNDLE_VERSION,
                         .file_size = writer->size + index->length,
                         .index_offset = writer->size,
                         .index_digest = digest_of(index->chars, index->length)};
  memcpy(header.magic, MAGIC, sizeof MAGIC);
  header.header_digest = digest_of_header(&header);
  append(writer, index->chars, index->length);
  bool is_written = !fseek(writer->stream, 0, SEEK_SET) && fwrite(&header, sizeof header, 1, writer->stream) == 1;
  is_written &= !ferror(writer->stream);
  is_written &= !fclose(writer->stream);
  writer->stream = NULL;
  return is_written ? OK : write_failure();
}
