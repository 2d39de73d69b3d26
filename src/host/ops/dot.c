/* dot_general, as a batch of matrix products that read their operands where they lie. */
#include "base/parallel.h"
#include "host/gemm.h"
#include "host/ops/ops.h"
#include "host/ops/products.h"

enum { SHORTEST_PART = 16, LARGE_PRODUCT_COST = 30000000 };

typedef struct {
  Gemm gemm;
  Walk batch;    /* `from` is in the left operand, and `to` in the right one */
  int64_t parts; /* into which each product is cut, for the threads */
  int64_t part_size;
  bool cuts_rows;
} Dot;

typedef struct {
  const Dot *dot;
  const char *left, *right;
  char *out;
} DotRun;

static Status multiply_parts(const void *context, int64_t start, int64_t stop) {
  const DotRun *run = context;
  const Dot *dot = run->dot;
  int64_t size = dot->batch.element_size;
  for (int64_t item = start; item < stop; item++) {
    int64_t batch = item / dot->parts;
    int64_t first = item % dot->parts * dot->part_size;
    int64_t row = dot->cuts_rows ? first : 0;
    int64_t column = first - row;
    Gemm g = dot->gemm;
    char *out = run->out + ((batch * g.m + row) * g.n + column) * size;
    int64_t *cut = dot->cuts_rows ? &g.m : &g.n;
    *cut = MIN(*cut - first, dot->part_size);
    Offsets at = walk_offsets(&dot->batch, batch);
    gemm_run(&g, out, run->left + at.from + row * g.a.row * size, run->right + at.to + column * g.b.column * size,
             /*accumulate=*/false);
  }
  return OK;
}

static Status run_dot(const void *plan, void *const *inputs, void *const *outputs) {
  const Dot *dot = plan;
  DotRun run = {dot, inputs[0], inputs[1], outputs[0]};
  return parallel_for(dot->batch.count * dot->parts, gemm_cost(&dot->gemm) / dot->parts, multiply_parts, &run);
}

/* The cuts depend on nothing but the shapes and the machine, so every run gives the same bits. */
static void cut_for_threads(Dot *dot) {
  dot->cuts_rows = dot->gemm.m >= dot->gemm.n;
  int64_t length = dot->cuts_rows ? dot->gemm.m : dot->gemm.n;
  int64_t wanted = 1;
  if (gemm_cost(&dot->gemm) >= LARGE_PRODUCT_COST && dot->batch.count < 2 * (int64_t)parallel_width()) {
    wanted = dot->batch.count % parallel_width() ? parallel_width() : 1;
  }
  dot->part_size = ((length + wanted - 1) / wanted + SHORTEST_PART - 1) / SHORTEST_PART * SHORTEST_PART;
  dot->parts = (length + dot->part_size - 1) / dot->part_size;
}

/* One operand, as matrices whose rows are its free axes and whose columns are its contracting ones. */
typedef struct {
  Array array;
  int64_t free_size, depth;
  MatrixStrides strides;
  Dims batch_shape, batch_strides;
} Matrices;

static Matrices as_matrices(Planner *p, Array array, Ints batch, Ints contracting) {
  Dims order = dims_from(batch);
  dims_append(&order, contracting);
  Dims free_axes = dims_other_axes(array.type.shape.count, VIEW(order));
  Dims free_shape = dims_pick(array.type.shape, VIEW(free_axes));
  Dims contracting_shape = dims_pick(array.type.shape, contracting);
  Matrices m = {array, ints_product(VIEW(free_shape)), ints_product(VIEW(contracting_shape))};
  m.batch_shape = dims_pick(array.type.shape, batch);
  m.batch_strides = dims_pick(array.strides, batch);
  if (m.depth == 0 ||
      (array_merges(array, VIEW(free_axes), &m.strides.row) && array_merges(array, contracting, &m.strides.column) &&
       gemm_takes(m.free_size, m.depth, m.strides))) {
    return m;
  }
  /* The copy keeps the operand's innermost axis innermost, so that it reads memory in order. */
  bool is_depth_last = ints_contain(contracting, array.type.shape.count - 1);
  order = dims_from(batch);
  dims_append(&order, is_depth_last ? VIEW(free_axes) : contracting);
  dims_append(&order, is_depth_last ? contracting : VIEW(free_axes));
  m.array = array_copy(p, array_transpose(p, array, VIEW(order)));
  m.batch_strides = dims_from(ints_range(m.array.strides, 0, batch.count));
  m.strides = is_depth_last ? (MatrixStrides){m.depth, 1} : (MatrixStrides){1, m.free_size};
  return m;
}

Status plan_dot(Planner *p, const Node *node) {
  Dims contracted = dims_pick(shape_of(operand(node, 0)), node_ints(node, ATTR_LHS_CONTRACTING));
  DType dtype = product_dtype(node, ints_product(VIEW(contracted)));
  Matrices left = as_matrices(p, array_convert(p, array_of(p, operand(node, 0)), dtype),
                              node_ints(node, ATTR_LHS_BATCH), node_ints(node, ATTR_LHS_CONTRACTING));
  Matrices right = as_matrices(p, array_convert(p, array_of(p, operand(node, 1)), dtype),
                               node_ints(node, ATTR_RHS_BATCH), node_ints(node, ATTR_RHS_CONTRACTING));
  Dot *dot = NEW(p->arena, Dot);
  dot->gemm = (Gemm){dtype,          left.free_size, right.free_size,
                     left.depth,     left.strides,   {right.strides.column, right.strides.row},
                     right.free_size};
  dot->batch = walk_plan(p->arena, VIEW(left.batch_shape), VIEW(left.batch_strides), VIEW(right.batch_strides),
                         dtype_size(dtype));
  gemm_prepare(&dot->gemm);
  cut_for_threads(dot);
  const Value *out = result(node, 0);
  Array product = step_compute(p, run_dot, dot, 2, (Array[]){left.array, right.array}, (Type){dtype, shape_of(out)});
  define(p, out, product_result(p, product));
  return OK;
}
