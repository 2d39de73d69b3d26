/* The limits of a binary, which are too large to reach with real graphs in a test. */
#include "qnn/targets.h"

#include "base/log.h"
#include "check.h"

static char last_warning[512];

static void keep_warning(const char *message) {
  (void)snprintf(last_warning, sizeof last_warning, "%s", message);
}

static const char *take_warning(void) {
  *last_warning = '\0';
  log_deliver_warnings();
  return last_warning;
}

static Status a_binary_above_3_gb_gets_a_warning(void *arena) {
  (void)arena;
  qnn_warn_if_too_large(UINT64_C(3000000000));
  CHECK(!*take_warning());
  qnn_warn_if_too_large(UINT64_C(4500000000));
  CHECK(strstr(take_warning(), "has 4.5 GB"));
  return OK;
}

static Status at_most_64_graphs_share_weights(void *arena) {
  (void)arena;
  CHECK(qnn_can_share_weights(chip_default(), 64) && !*take_warning());
  CHECK(!qnn_can_share_weights(chip_default(), 65) && strstr(take_warning(), "there are 65"));
  return OK;
}

static Status a_graph_is_priced_with_no_more_vtcm_than_its_chip_has(void *arena) {
  (void)arena;
  QnnTarget target = {BACKEND_HTP};
  TRY(chip_find("QCS6490", &target.chip));
  target = qnn_pricing_target(target);
  CHECK(target.chip->has_cost_model && qnn_target_vtcm_mb(target) == 2);
  return OK;
}

int main(void) {
  log_set_warning_handler(keep_warning);
  return RUN_TESTS(TEST(a_binary_above_3_gb_gets_a_warning), TEST(at_most_64_graphs_share_weights),
                   TEST(a_graph_is_priced_with_no_more_vtcm_than_its_chip_has));
}
