#include "target/options.h"

#include <ctype.h>
#include <pwd.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/os.h"
#include "check.h"

#define READ(options, ...) \
  options_read((const Setting[]){__VA_ARGS__}, COUNT_OF(((const Setting[]){__VA_ARGS__})), options)

static Status defaults_are_the_first_values(void *arena) {
  (void)arena;
  Options options;
  TRY(options_read(NULL, 0, &options));
  CHECK(options.backend == BACKEND_HTP && options.chip == chip_default() && options.placement == PLACEMENT_AUTO);
  CHECK(options.verify == VERIFY_FIRST && options.tune == TUNE_QUICK && options.power == POWER_BURST);
  CHECK(options.vtcm_mb == 0 && !options.frozen && log_is_on(LOG_WARNING) && !log_is_on(LOG_INFO));
  return OK;
}

static Status values_ignore_case_and_outer_spaces(void *arena) {
  (void)arena;
  Options options;
  TRY(READ(&options, {"placement", " Strict\t"}, {"power", "DEFAULT"}, {"soc", " sm8650 "}, {"vtcm_mb", " 4 "}));
  CHECK(options.placement == PLACEMENT_STRICT && options.power == POWER_DEFAULT);
  CHECK(options.chip->id == 57 && options.vtcm_mb == 4);
  return OK;
}

/* Python adopts the user's locale, and in Turkish the capital of i is not I. Few machines have that locale installed,
 * so this changes glibc's tables of case as it would. */
static Status case_does_not_depend_on_the_locale(void *arena) {
  enum { BELOW_ZERO = 128, ENTRIES = BELOW_ZERO + 256 };
  const int32_t *usual_upper = *__ctype_toupper_loc(), *usual_lower = *__ctype_tolower_loc();
  int32_t *upper = arena_copy(arena, usual_upper - BELOW_ZERO, ENTRIES, sizeof *upper);
  int32_t *lower = arena_copy(arena, usual_lower - BELOW_ZERO, ENTRIES, sizeof *lower);
  upper[BELOW_ZERO + 'i'] = 'i';
  lower[BELOW_ZERO + 'I'] = 'I';
  *__ctype_toupper_loc() = upper + BELOW_ZERO;
  *__ctype_tolower_loc() = lower + BELOW_ZERO;
  setenv("JAX_QNN_VERIFY", "off", 1);
  Options options;
  Status status = READ(&options, {"placement", "STRICT"}, {"soc", "8 ELITE"});
  unsetenv("JAX_QNN_VERIFY");
  *__ctype_toupper_loc() = usual_upper;
  *__ctype_tolower_loc() = usual_lower;
  TRY(status);
  CHECK(options.verify == VERIFY_OFF && options.placement == PLACEMENT_STRICT && options.chip->id == 69);
  return OK;
}

static Status a_setting_overrides_the_environment(void *arena) {
  (void)arena;
  Options options;
  setenv("JAX_QNN_VERIFY", "off", 1);
  setenv("JAX_QNN_TUNE", "full", 1);
  TRY(READ(&options, {"verify", "always"}));
  CHECK(options.verify == VERIFY_ALWAYS && options.tune == TUNE_FULL);
  unsetenv("JAX_QNN_VERIFY");
  setenv("JAX_QNN_TUNE", "", 1);
  TRY(options_read(NULL, 0, &options));
  CHECK(options.verify == VERIFY_FIRST && options.tune == TUNE_QUICK);
  return OK;
}

static Status errors_list_what_is_valid(void *arena) {
  (void)arena;
  Options options;
  CHECK_FAILS(READ(&options, {"plcement", "all"}), "'plcement'; the valid ones are backend, soc, placement");
  CHECK_FAILS(READ(&options, {"tune", "fast"}), "'fast'; the valid ones are quick, full, off");
  CHECK_FAILS(READ(&options, {"soc", "SM865"}), "SM8650");
  CHECK_FAILS(READ(&options, {"soc", "SM8650"}, {"vtcm_mb", "9"}), "from 1 to 8");
  CHECK_FAILS(READ(&options, {"vtcm_mb", "4 MB"}), "whole numbers");
  setenv("JAX_QNN_CHIP", "57", 1);
  CHECK_FAILS(options_read(NULL, 0, &options), "JAX_QNN_CHIP; the valid ones are JAX_QNN_BACKEND, JAX_QNN_SOC");
  unsetenv("JAX_QNN_CHIP");
  return OK;
}

static Status folders_fall_back_in_order(void *arena) {
  (void)arena;
  Options options;
  unsetenv("JAX_QNN_LIBRARY_DIR");
  os_set_variable("QNN_SDK_ROOT", "/no/such/sdk");
  CHECK(!options_library_dir());
  TRY(options_set_fallback_library_dir("/wheel"));
  CHECK(strcmp(options_library_dir(), "/wheel") == 0);
  os_set_variable("JAX_QNN_LIBRARY_DIR", "/Variable");
  CHECK(strcmp(options_library_dir(), "/Variable") == 0);
  TRY(READ(&options, {"library_dir", "/setting"}));
  CHECK(strcmp(options_library_dir(), "/setting") == 0);

  os_set_variable("XDG_CACHE_HOME", "/cache");
  CHECK(strcmp(options_cache_dir(), "/cache/jax_qnn") == 0);
  os_set_variable("JAX_QNN_CACHE_DIR", " OFF");
  CHECK(!options_cache_dir());
  return OK;
}

static Status folders_follow_the_environment_only_when_options_are_read(void *arena) {
  (void)arena;
  Options options;
  setenv("JAX_QNN_CACHE_DIR", "/first", 1);
  TRY(options_read(NULL, 0, &options));
  setenv("JAX_QNN_CACHE_DIR", "/second", 1);
  CHECK(strcmp(options_cache_dir(), "/first") == 0);
  TRY(options_read(NULL, 0, &options));
  CHECK(strcmp(options_cache_dir(), "/second") == 0);
  return OK;
}

static Status a_tilde_is_a_home_folder(void *arena) {
  Options options;
  os_set_variable("HOME", "/home/me");
  os_set_variable("JAX_QNN_CACHE_DIR", "~");
  CHECK(strcmp(options_cache_dir(), "/home/me") == 0);
  TRY(READ(&options, {"library_dir", "~/qairt/~"}, {"cache_dir", "~no-such-user/graphs"}));
  CHECK(strcmp(options_library_dir(), "/home/me/qairt/~") == 0);
  CHECK(strcmp(options_cache_dir(), "~no-such-user/graphs") == 0);
  const struct passwd *root = getpwuid(0);
  CHECK(root);
  const char *expected = arena_printf(arena, "%s/graphs", root->pw_dir);
  TRY(READ(&options, {"cache_dir", arena_printf(arena, "~%s/graphs", root->pw_name)}));
  CHECK(strcmp(options_cache_dir(), expected) == 0);
  return OK;
}

int main(void) {
  return RUN_TESTS(TEST(defaults_are_the_first_values), TEST(values_ignore_case_and_outer_spaces),
                   TEST(case_does_not_depend_on_the_locale), TEST(a_setting_overrides_the_environment),
                   TEST(errors_list_what_is_valid), TEST(folders_fall_back_in_order),
                   TEST(folders_follow_the_environment_only_when_options_are_read), TEST(a_tilde_is_a_home_folder));
}
