#include "bytecode/read.h"

#include <stdlib.h>

#include "check.h"
#include "ir/print.h"
#include "sample.h"

static Status load_sample(Arena *arena, Sample **sample) {
  return LOAD_SAMPLE(arena, "sample.mlirbc", sample);
}

/* Reads from an allocation of exactly `size` bytes that is freed at once, so that ASan sees any stray pointer. */
static Status read_copy(const Sample *sample, size_t size, Module **module) {
  void *copy = malloc(MAX(size, 1));
  CHECK(copy);
  Status status = bytecode_read(memcpy(copy, sample->bytes, size), size, module);
  free(copy);
  return status;
}

static void destroy(void *module) {
  module_destroy(module);
}

static Status read_sample(Arena *arena, Module **module) {
  Sample *sample = NULL;
  TRY(load_sample(arena, &sample));
  TRY(read_copy(sample, sample->size, module));
  arena_defer(arena, destroy, *module);
  return OK;
}

static const Node *find(const Region *region, Op op) {
  FOR_EACH (node, region->nodes) {
    if (node->op == op) return node;
  }
  return NULL;
}

static const char *printed(Arena *arena, const Region *region) {
  Text text = {arena};
  print_region(&text, region);
  return text_string(&text);
}

static Status describes_arguments_and_results(void *arena) {
  Module *module = NULL;
  TRY(read_sample(arena, &module));
  const Argument *arguments = module->arguments;
  CHECK(strcmp(module->name, "sample") == 0);
  CHECK(strcmp(arguments[0].name, "w") == 0 && arguments[0].is_const && !arguments[0].is_donated);
  CHECK(arguments[1].is_donated && arguments[1].aliased_result == 0 && strcmp(arguments[1].memory_kind, "device") == 0);
  CHECK(!arguments[2].is_const && arguments[2].aliased_result == -1 && !arguments[2].memory_kind);
  CHECK(!module->result_memory_kinds[0] && strcmp(module->result_memory_kinds[1], "pinned_host") == 0);
  return OK;
}

static Status gives_inlined_ops_their_call_site_unless_they_have_a_line(void *arena) {
  Module *module = NULL;
  TRY(read_sample(arena, &module));
  const Region *body = find(module->main, OP_WHILE)->regions.at[1];
  CHECK(!strcmp(location_text(find(module->main, OP_DOT)->location).text, "model.py:10 in jit(f)/first/dot_general"));
  CHECK(!strcmp(location_text(find(body, OP_DOT)->location).text, "model.py:20 in jit(f)/second/dot_general"));
  CHECK(!strcmp(location_text(find(body, OP_ADD)->location).text, "layer.py:5 in jit(f)/second/add"));
  return OK;
}

static Status isolates_regions_and_shares_constants(void *arena) {
  Module *module = NULL;
  TRY(read_sample(arena, &module));
  const Node *loop = find(module->main, OP_WHILE);
  CHECK(loop->results.count == 2 && loop->operands.count == 3 && operand(loop, 2) == module->main->params.at[0]);
  CHECK(find(loop->regions.at[0], OP_CONSTANT));
  const Node *outer_bias = operand(find(module->main, OP_ADD), 1)->node;
  const Node *inner_bias = operand(find(loop->regions.at[1], OP_ADD), 1)->node;
  CHECK(node_constant(outer_bias) == node_constant(inner_bias));
  const Node *branch = find(module->main, OP_CASE);
  CHECK(branch->operands.count == 4 && !find(branch->regions.at[0], OP_ERF) && find(branch->regions.at[1], OP_ERF));
  CHECK(!find(module->main, OP_SIN));
  return OK;
}

static Status decodes_constants_and_attributes(void *arena) {
  Module *module = NULL;
  TRY(read_sample(arena, &module));
  CHECK(memcmp(node_constant(module->main->results.at[2]->node)->data, "\1\0\0\1\1\0\0\0\0\1", 10) == 0);
  CHECK(memcmp(node_constant(module->main->results.at[3]->node)->data, "\x0F\x07", 2) == 0);
  CHECK(node_int(find(module->main, OP_DOT), ATTR_PRECISION) == PRECISION_HIGHEST);
  CHECK(made_by(operand(find(module->main, OP_CONVOLUTION), 1), OP_BROADCAST));
  const char *text = printed(arena, module->main);
  CHECK(strstr(text, "target=\"pair\" config={axes=[1, 2], name=\"n\", scale=0.5} has_effect=0"));
  CHECK(strstr(text, "strides=[1] low=[0] high=[0] base_dilation=[1] window_dilation=[1] reversal=[0]"));
  CHECK(strstr(text, "int4[2] = constant value=<-1, 7>"));
  return OK;
}

static Status refuses_every_truncation(void *arena) {
  Sample *sample = NULL;
  TRY(load_sample(arena, &sample));
  for (size_t size = 0; size < sample->size; size++) {
    Module *module = NULL;
    CHECK_FAILS(read_copy(sample, size, &module), "bytecode");
  }
  return OK;
}

/* A flip may leave a valid program. Printing it then touches all of it. */
static Status survives_every_flipped_byte(void *arena) {
  static const uint8_t FLIPS[] = {0x01, 0x02, 0x04, 0x08, 0x20, 0x80, 0xFF};
  Sample *sample = NULL;
  TRY(load_sample(arena, &sample));
  size_t refused = 0;
  for (size_t i = 0; i < sample->size * sizeof FLIPS; i++) {
    sample->bytes[i / sizeof FLIPS] ^= FLIPS[i % sizeof FLIPS];
    Module *module = NULL;
    Status status = read_copy(sample, sample->size, &module);
    sample->bytes[i / sizeof FLIPS] ^= FLIPS[i % sizeof FLIPS];
    if (status && status_code(status) == STATUS_INTERNAL) return status;
    refused += status != OK;
    if (!status) printed(&module->arena, module->main);
    status_destroy(status);
    module_destroy(module);
  }
  CHECK(refused > sample->size);
  return OK;
}

int main(void) {
  return RUN_TESTS(TEST(describes_arguments_and_results),
                   TEST(gives_inlined_ops_their_call_site_unless_they_have_a_line),
                   TEST(isolates_regions_and_shares_constants), TEST(decodes_constants_and_attributes),
                   TEST(refuses_every_truncation), TEST(survives_every_flipped_byte));
}
