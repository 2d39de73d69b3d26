#include "qnn/discovery.h"

#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/log.h"
#include "base/os.h"
#include "base/text.h"
#include "qnn/abi_device.h"
#include "qnn/probe.h"

#ifdef _WIN32
#include <windows.h>
#endif

enum { RELEASE_MAJOR = 2, OLDEST_MINOR = 47, NEWEST_MINOR = 51 };

/* Asked what it runs on, the simulator names a phone's chip of 2020, on which no x86 code has ever run. */
enum { SOC_OF_SIMULATOR = 30 };

/* Windows may not tell QNN the chip's id. Each architecture has one laptop chip: 8cx Gen 3, X Elite and X2 Elite. */
static const int LAPTOP_SOCS[] = {37, 60, 88};

int qnn_release_of(const char *version) {
  if (*version == 'v') version++;
  char *end = NULL;
  long major = strtol(version, &end, 10);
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
  if (!path.length) return;
  put_first(arena, "ADSP_LIBRARY_PATH", text_string(&path));
  /* When this one is set, the loader reads it in place of the other. */
  if (os_variable(arena, "DSP_LIBRARY_PATH")) put_first(arena, "DSP_LIBRARY_PATH", text_string(&path));
}

/* The library opens its stubs by name, so Qualcomm's own loader for Windows does this too. */
void qnn_offer_stubs(Arena *arena, const char *folder) {
#ifdef _WIN32
  if (!os_is_on_arm()) return;
  AddDllDirectory(WIDE(folder));
  put_first(arena, "PATH", folder);
#else
  (void)arena, (void)folder;
#endif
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

/* The figures that the platform info lacks come from the table, or for a chip that is not there, from QNN. */
static Status identify(const QnnLibrary *library, AbiHtpFacts facts, Chip *chip) {
  const Chip *known = chip_with_id((int)facts.soc);
  if (known) {
    *chip = *known;
    return OK;
  }
  *chip = (Chip){.id = (int)facts.soc, .arch = (int)facts.arch};
  AbiHandle device = NULL;
  TRY(qnn_check(library->api->device_create(library->log, NULL, &device), "create the device"));
  chip->has_floats = qnn_validates_floats(library);
  library->api->device_free(device);
  if (facts.soc != ABI_SOC_UNKNOWN && facts.soc != ABI_SOC_DYNAMIC) return OK;
  for (int i = 0; i < COUNT_OF(LAPTOP_SOCS); i++) {
    const Chip *laptop = chip_with_id(LAPTOP_SOCS[i]);
    if (laptop->arch == chip->arch && laptop->has_floats == chip->has_floats) *chip = *laptop;
  }
  return OK;
}

Status qnn_detect_chip(const QnnLibrary *library, const Chip **chip) {
  *chip = NULL;
  AbiHtpFacts facts = {0};
  if (!ask_for_facts(library, &facts)) {
    if (!os_is_on_arm()) return OK;
    log_printf(LOG_INFO, "QNN does not say which chip this is; assuming %s", chip_default()->name);
    *chip = chip_note_detected(*chip_default());
    return OK;
  }
#ifdef __x86_64__
  if (facts.soc == SOC_OF_SIMULATOR) return OK;
#endif
  Chip found;
  TRY(identify(library, facts, &found));
  if (facts.vtcm_mb > 0) found.vtcm_mb = (int)facts.vtcm_mb;
  *chip = chip_note_detected(found);
  return OK;
}
