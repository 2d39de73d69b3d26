/* Plants a wrong rewrite in a pass. The NPU then agrees with the host on the graph, so only the program as it was sent
 * can show the fault. */
#include "base/log.h"
#include "ir/rewrite.h"
#include "passes/passes.h"
#include "pjrt/model.h"

static char warning[1024];
static int warning_count, planted_count;

static void keep_warning(const char *message) {
  (void)snprintf(warning, sizeof warning, "%s", message);
  warning_count++;
}

static bool triple_product(Rewriter *rewriter, const Node *node) {
  if (node->op != OP_DOT) return false;
  const Value *product = result(rewrite_keep(rewriter, node), 0);
  return rewrite_replace(rewriter, result(node, 0), build_with_number(&rewriter->builder, OP_MULTIPLY, product, 3));
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming): the linker's */
const Region *__real_sink_slices(Arena *arena, const Region *region);
const Region *__wrap_sink_slices(Arena *arena, const Region *region);

const Region *__wrap_sink_slices(Arena *arena, const Region *region) {
  planted_count++;
  return rewrite_region(arena, __real_sink_slices(arena, region), triple_product, NULL);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming) */

static Status call_twice(Arena *arena, const char *verify) {
  Model model;
  void *executable = NULL;
  CHECK(!setenv("JAX_QNN_VERIFY", verify, 1));
  TRY(model_set_up(arena, "all", "off", &model));
  TRY(compile(model.client, model.bytecode, &executable));
  Status status = model_call(&model, executable, 1);
  int planted_by_first = planted_count;
  if (!status) status = model_call(&model, executable, 1);
  log_deliver_warnings();
  TRY(COMMAND(loaded_executable_destroy, executable));
  TRY(model_tear_down(&model));
  CHECK(planted_by_first > 0 && planted_count == planted_by_first);
  return status;
}

static Status the_planted_rewrite_gives_a_wrong_answer(void *arena) {
  CHECK_FAILS(call_twice(arena, "off"), "fabsf");
  CHECK(warning_count == 0);
  return OK;
}

static Status verification_names_the_pass_and_leaves_it_out(void *arena) {
  TRY(call_twice(arena, "first"));
  CHECK(warning_count == 1 && strstr(warning, "the pass sink_slices changed this function's meaning"));
  return OK;
}

int main(void) {
  log_set_warning_handler(keep_warning);
  return RUN_TESTS(TEST(the_planted_rewrite_gives_a_wrong_answer), TEST(verification_names_the_pass_and_leaves_it_out));
}
