/* Parses the IR section of a file into a tree of ops and regions. */
#include "bytecode/syntax.h"

#include "bytecode/limits.h"

/* The bits that say which parts of an op are present. */
enum {
  HAS_DICTIONARY = 0x01,
  HAS_RESULTS = 0x02,
  HAS_OPERANDS = 0x04,
  HAS_SUCCESSORS = 0x08,
  HAS_REGIONS = 0x10,
  HAS_USE_ORDERS = 0x20,
  HAS_PROPERTIES = 0x40,
};

/* A region's values are numbered after all those of the region around it, or from 0 if it is isolated. */
typedef struct Numbering {
  const struct Numbering *outer;
  uint64_t first;
  int count, defined;
  SourceValue *values;
} Numbering;

typedef struct {
  File *file;
  Cursor cursor;
  int depth;
  size_t *unclaimed_bytes; /* each op and value takes one, which bounds what nested counts allocate together */
} Parser;

static int claim(Parser *parser, uint64_t count) {
  if (count > *parser->unclaimed_bytes) report_damage(&parser->file->failure, "a count is too large");
  int checked = cursor_check_count(&parser->cursor, count);
  *parser->unclaimed_bytes -= (size_t)checked;
  return checked;
}

static Definitions define(Parser *parser, Numbering *numbering) {
  int count = cursor_count(&parser->cursor);
  if (count > numbering->count - numbering->defined) {
    report_damage(&parser->file->failure, "a region has more values than it declares");
    count = 0;
  }
  numbering->defined += count;
  return (Definitions){count, numbering->values + numbering->defined - count};
}

static SourceValue *read_use(Parser *parser, const Numbering *numbering) {
  uint64_t number = cursor_varint(&parser->cursor);
  while (number < numbering->first) numbering = numbering->outer;
  number -= numbering->first;
  if (number < (uint64_t)numbering->defined && numbering->values[number].is_defined) return &numbering->values[number];
  report_damage(&parser->file->failure, "a value is used before it is defined");
  return NULL;
}

/* The order of each value's uses means nothing to us. */
static void skip_use_orders(Cursor *cursor, int value_count) {
  int lists = value_count > 1 ? cursor_count(cursor) : 1;
  for (int i = 0; i < lists; i++) {
    if (value_count > 1) cursor_varint(cursor);
    bool is_pairs = false;
    int length = cursor_check_count(cursor, cursor_flagged_varint(cursor, &is_pairs));
    for (int j = 0; j < length; j++) cursor_varint(cursor);
  }
}

static Definitions parse_params(Parser *parser, Numbering *numbering) {
  const File *file = parser->file;
  Cursor *cursor = &parser->cursor;
  Definitions params = define(parser, numbering);
  for (int i = 0; i < params.count; i++) {
    bool has_location = false;
    int type = cursor_check_index(cursor, cursor_flagged_varint(cursor, &has_location), file->types.count);
    params.at[i] = (SourceValue){type, has_location ? cursor_index(cursor, file->attributes.count) : ABSENT, true};
  }
  if (cursor_byte(cursor)) skip_use_orders(cursor, params.count);
  return params;
}

static void parse_op(Parser *parser, Numbering *numbering, SourceOp *op);

static void parse_block(Parser *parser, Numbering *numbering, SourceRegion *region) {
  bool has_params = false;
  region->ops.count = claim(parser, cursor_flagged_varint(&parser->cursor, &has_params));
  region->ops.at = NEW_ARRAY(parser->file->scratch, SourceOp, region->ops.count);
  if (has_params) region->params = parse_params(parser, numbering);
  for (int i = 0; i < region->ops.count && !parser->file->failure; i++) parse_op(parser, numbering, &region->ops.at[i]);
}

static void parse_region(Parser *parser, const Numbering *outer, SourceRegion *region) {
  uint64_t blocks = cursor_varint(&parser->cursor);
  if (blocks > 1) report_damage(&parser->file->failure, "a region has several blocks");
  if (blocks != 1) return;
  Numbering numbering = {outer, outer ? outer->first + (uint64_t)outer->count : 0};
  numbering.count = claim(parser, cursor_varint(&parser->cursor));
  numbering.values = NEW_ARRAY(parser->file->scratch, SourceValue, numbering.count);
  parse_block(parser, &numbering, region);
}

static void parse_regions(Parser *parser, const Numbering *numbering, SourceOp *op) {
  bool is_isolated = false;
  op->regions.count = claim(parser, cursor_flagged_varint(&parser->cursor, &is_isolated));
  op->regions.at = NEW_ARRAY(parser->file->scratch, SourceRegion, op->regions.count);
  Parser inner = *parser;
  if (is_isolated) inner.cursor.rest = file_nested_section(&parser->cursor);
  if (++inner.depth > MAX_NESTING) {
    FAIL(parser->file, STATUS_INVALID, "the program nests regions more than %d deep", MAX_NESTING);
    return;
  }
  for (int i = 0; i < op->regions.count; i++) parse_region(&inner, is_isolated ? NULL : numbering, &op->regions.at[i]);
  if (!is_isolated) parser->cursor = inner.cursor;
}

static void parse_op(Parser *parser, Numbering *numbering, SourceOp *op) {
  File *file = parser->file;
  Cursor *cursor = &parser->cursor;
  op->name = cursor_index(cursor, file->op_names.count);
  unsigned parts = cursor_byte(cursor);
  op->location = cursor_index(cursor, file->attributes.count);
  op->dictionary = parts & HAS_DICTIONARY ? cursor_index(cursor, file->attributes.count) : ABSENT;
  if (parts & HAS_PROPERTIES) op->properties = file->properties.at[cursor_index(cursor, file->properties.count)];
  if (parts & HAS_RESULTS) op->results = define(parser, numbering);
  for (int i = 0; i < op->results.count; i++) op->results.at[i].type = cursor_index(cursor, file->types.count);
  if (parts & HAS_OPERANDS) op->operands.count = cursor_count(cursor);
  op->operands.at = NEW_ARRAY(file->scratch, SourceValue *, op->operands.count);
  for (int i = 0; i < op->operands.count; i++) op->operands.at[i] = read_use(parser, numbering);
  if (parts & HAS_SUCCESSORS) report_damage(&file->failure, "an op branches to another block");
  if (parts & HAS_USE_ORDERS) skip_use_orders(cursor, op->results.count);
  if (parts & HAS_REGIONS) parse_regions(parser, numbering, op);
  for (int i = 0; i < op->results.count; i++) op->results.at[i].is_defined = true;
}

const SourceOp *syntax_parse(File *file) {
  size_t unclaimed_bytes = file->ir.size;
  Parser parser = {file, file_cursor(file, file->ir), 0, &unclaimed_bytes};
  Numbering numbering = {.values = NEW(file->scratch, SourceValue)};
  SourceRegion top = {0};
  parse_block(&parser, &numbering, &top);
  if (top.ops.count != 1) report_damage(&file->failure, "it does not hold one module");
  return file->failure ? NULL : top.ops.at;
}
