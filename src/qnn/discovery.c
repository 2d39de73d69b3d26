#include "qnn/discovery.h"

#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/log.h"
#include "base/os.h"
#include "base/text.h"
#include "qnn/abi_device.h"

enum { RELEASE_MAJOR = 2, OLDEST_MINOR = 47, NEWEST_MINOR = 51 };

/* Asked what it runs on, the simulator names a phone's chip of 2020, on which no x86 code has ever run. */
enum { SOC_OF_SIMULATOR = 30 };

int qnn_release_of(const char *version) {
  char *end = NULL;
  long major = strtol(version + (*version == 'v'), &end, 10);
  return major == RELEASE_MAJOR && *end == '.' ? (int)strtol(end + 1, NULL, 10) : 0;
}

Status qnn_check_release(const char *version) {
  int minor = qnn_release_of(version);
  if (minor < OLDEST_MINOR) {
    return status_error(STATUS_UNIMPLEMENTED, "it is QAIRT %s, and jax_qnn needs %d.%d to %d.%d", version,
                        RELEASE_MAJOR, OLDEST_MINOR, RELEASE_MAJOR, NEWEST_MINOR);
  }
  if (minor > NEWEST_MINOR) {
    log_warn("QAIRT %s is newer than %d.%d, the last release that jax_qnn was tested with. Leave verification on.",
             version, RELEASE_MAJOR, NEWEST_MINOR);
  }
  return OK;
}

static void add_if_it_has_skels(Text *path, const char *folder) {
  FolderEntries entries = folder ? folder_list(path->arena, folder) : (FolderEntries){0};
  FOR_EACH (entry, entries) {
    if (!strstr(entry.name, "Skel.so")) continue;
    text_printf(path, "%s%s", path->length ? ";" : "", folder); /* a semicolon on Linux too */
    return;
  }
}

/* A skel must be of the same release as the library, so ours go before the user's. A child process inherits them. */
static void put_first(Arena *arena, const char *variable, const char *ours) {
  const char *theirs = os_variable(arena, variable);
  size_t length = strlen(ours);
  if (theirs && !strncmp(theirs, ours, length) && (!theirs[length] || theirs[length] == ';')) return;
  os_set_variable(variable, theirs ? arena_printf(arena, "%s;%s", ours, theirs) : ours);
}

/* A wheel keeps them beside the library, and an SDK in lib/hexagon-vNN/unsigned. */
void qnn_offer_skels(Arena *arena, const char *folder) {
  Text path = {arena};
  add_if_it_has_skels(&path, folder);
  FolderEntries neighbours = folder_list(arena, arena_printf(arena, "%s/..", folder));
  FOR_EACH (entry, neighbours) {
    if (strncmp(entry.name, "hexagon-v", strlen("hexagon-v")) != 0) continue;
    add_if_it_has_skels(&path, path_absolute(arena, arena_printf(arena, "%s/../%s/unsigned", folder, entry.name)));
  }
  if (path.length) put_first(arena, "ADSP_LIBRARY_PATH", text_string(&path));
}

static bool ask_for_facts(const QnnLibrary *library, AbiHtpFacts *facts) {
  const AbiFunctions *api = library->api;
  const AbiPlatform *platform = NULL;
  if (!api->device_get_platform || api->device_get_platform(library->log, &platform) || !platform) return false;
  bool is_found = false;
  for (uint32_t i = 0; platform->version == 1 && i < platform->count && !is_found; i++) {
    const AbiHardware *hardware = &platform->hardware[i];
    is_found = hardware->version == 1 && hardware->facts && hardware->facts->kind == ABI_ON_CHIP;
    if (is_found) *facts = *hardware->facts;
  }
  if (api->device_free_platform) api->device_free_platform(library->log, platform);
  return is_found;
}

const Chip *qnn_detect_chip(const QnnLibrary *library) {
  AbiHtpFacts facts = {0};
  if (!ask_for_facts(library, &facts)) {
    if (!os_is_on_arm()) return NULL;
    const Chip *guess = chip_default();
    log_printf(LOG_INFO, "QNN does not say which chip this is; assuming %s", guess->name);
    return chip_note_detected(guess->id, guess->arch, 0);
  }
#ifdef __x86_64__
  if (facts.soc == SOC_OF_SIMULATOR) return NULL;
#endif
  return chip_note_detected((int)facts.soc, (int)facts.arch, (int)facts.vtcm_mb);
}
