/* Compile options: XLA's protobuf, and then the values of our options in it. */
#include "fuzzer.h"
#include "pjrt/compile_options.h"

/* These would hold for the rest of the process, and so make one input depend on another. */
static bool is_per_process(Setting setting) {
  return !strcmp(setting.name, "log") || !strcmp(setting.name, "library_dir") || !strcmp(setting.name, "cache_dir");
}

Status parse(Arena *arena, const uint8_t *bytes, size_t size) {
  Settings all = {0}, settings = {0};
  TRY(compile_options_read(arena, (Chars){(const char *)bytes, size}, &all));
  FOR_EACH (setting, all) {
    if (!is_per_process(setting)) PUSH(arena, settings, setting);
  }
  Options options;
  TRY(options_read(settings.at, settings.count, &options));
  options_destroy(&options);
  CHECK(options.chip && options.vtcm_mb >= 0 && options.placement <= PLACEMENT_HOST && options.power <= POWER_DEFAULT);
  return OK;
}
