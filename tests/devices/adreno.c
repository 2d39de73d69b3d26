/* Stands in for libQnnGpu.so, which runs only on an Adreno. It refuses each node that Qualcomm's "GPU Backend Op
 * Definition Supplement" (QAIRT 2.25) rules out, and has the real QnnCpu, whose path is STAND_IN_CPU, compute the
 * rest. The table holds the supplement's entries for the ops that we emit, so any other op is refused too. */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "qnn/abi.h"

enum { REFUSED = 3110 };
enum { F = 1, I = 2, U = 4, B = 8 }; /* floats, int32, uint32, bool */

static AbiFunctions real;

static const AbiParam *param(const AbiNode *node, const char *name) {
  for (uint32_t i = 0; i < node->param_count; i++) {
    if (!strcmp(node->params[i].name, name)) return &node->params[i];
  }
  return NULL;
}

static uint32_t number(const AbiNode *node, const char *name, uint32_t otherwise) {
  const AbiParam *found = param(node, name);
  if (!found) return otherwise;
  return found->scalar.type == ABI_BOOL ? found->scalar.truth : found->scalar.natural;
}

static const uint32_t *list(const AbiNode *node, const char *name) {
  return param(node, name)->tensor.data;
}

static bool concat(const AbiNode *node) {
  if (number(node, "axis", 0) > 0) return node->inputs->rank < 5;
  for (uint32_t i = 0; i < node->input_count; i++) {
    for (uint32_t axis = 0; node->inputs[i].rank == 4 && axis < 4; axis++) {
      if (node->inputs[i].shape[axis] > 16384) return false;
    }
  }
  return node->inputs->rank < 5;
}

static bool fully_connected(const AbiNode *node) {
  return !number(node, "keep_dims", false);
}

static bool gather(const AbiNode *node) {
  return node->inputs[1].rank <= 3;
}

static bool matmul(const AbiNode *node) {
  const AbiTensor *a = &node->inputs[0];
  const AbiTensor *b = &node->inputs[1];
  if (number(node, "transpose_in0", false) || b->rank > a->rank) return false;
  for (uint32_t axis = 0; axis + 2 < b->rank; axis++) {
    if (b->shape[axis] != 1 && b->shape[axis] != a->shape[a->rank - b->rank + axis]) return false;
  }
  return true;
}

static bool norm(const AbiNode *node) {
  uint32_t width = node->inputs->shape[list(node, "axes")[0]];
  for (uint32_t i = 1; i < node->input_count; i++) {
    if (node->inputs[i].rank != 1 || node->inputs[i].shape[0] != width) return false;
  }
  return node->inputs->rank <= 4;
}

static bool pad(const AbiNode *node) {
  return number(node, "scheme", 0) == 0 && param(node, "pad_constant_value")->scalar.type == ABI_FLOAT32;
}

static bool pool(const AbiNode *node) {
  return !number(node, "rounding_mode", 0);
}

static bool reduce(const AbiNode *node) {
  uint32_t count = param(node, "axes")->tensor.shape[0];
  for (uint32_t i = 0; count > 1 && i < count; i++) {
    if (list(node, "axes")[i] == 0) return false;
  }
  return node->inputs->rank <= 4;
}

static bool slice(const AbiNode *node) {
  return node->inputs->rank <= 4 && !number(node, "new_axes_mask", 0);
}

static bool softmax(const AbiNode *node) {
  return number(node, "axis", node->inputs->rank - 1) == node->inputs->rank - 1;
}

static bool space_to_depth(const AbiNode *node) {
  return list(node, "block_size")[0] == list(node, "block_size")[1] && !number(node, "mode", 0);
}

static bool tile(const AbiNode *node) {
  for (uint32_t axis = 0; axis + 3 < node->inputs->rank; axis++) {
    if (list(node, "multiples")[axis] != 1) return false;
  }
  return true;
}

static bool transpose(const AbiNode *node) {
  return node->inputs->rank >= 2;
}

static bool transposed_convolution(const AbiNode *node) {
  return number(node, "group", 1) == 1;
}

/* The names of the ops, each between spaces; then the types of the first input, the other inputs, and the output. */
static const struct {
  const char *ops;
  unsigned first, others, output;
  bool (*allows)(const AbiNode *node);
} TABLE[] = {
    {" Conv2d DepthWiseConv2d ElementWiseCos ElementWiseExp ElementWiseFloor ElementWiseLog ElementWiseRound "
     "ElementWiseRsqrt ElementWiseSin ElementWiseSquareRoot Gelu HardSwish Relu ReluMinMax Sigmoid Tanh ",
     F, F, F},
    {" ElementWiseAbs ElementWiseDivide ElementWiseMaximum ElementWiseMinimum ElementWiseMultiply ElementWiseNeg "
     "ElementWisePower ElementWiseSubtract ",
     F | I, F | I, F | I},
    {" ElementWiseAdd ", F, F, F},
    {" ElementWiseEqual ElementWiseGreater ElementWiseGreaterEqual ElementWiseLess ElementWiseLessEqual "
     "ElementWiseNotEqual ",
     F | I | B, F | I | B, B},
    {" ElementWiseAnd ElementWiseNot ElementWiseOr ", B, B, B},
    {" ElementWiseSelect ", I | B, F | I, F | I},
    {" Cast ", F | I | U | B, 0, F | I | U | B},
    {" Concat ", F | I, F | I, F | I, concat},
    {" FullyConnected ", F, F, F, fully_connected},
    {" Gather ", F | I, I | U, F | I, gather},
    {" LayerNorm RmsNorm ", F, F, F, norm},
    {" LogSoftmax Softmax ", F, 0, F, softmax},
    {" MatMul ", F, F, F, matmul},
    {" Pad ", F, 0, F, pad},
    {" PoolAvg2d PoolMax2d ", F, 0, F, pool},
    {" ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ", F, 0, F, reduce},
    {" Reshape ", F | I | B, 0, F | I | B},
    {" SpaceToDepth ", F, 0, F, space_to_depth},
    {" StridedSlice ", F | U, 0, F | U, slice},
    {" Tile ", F, 0, F, tile},
    {" Transpose ", F | I, 0, F | I, transpose},
    {" TransposeConv2d ", F, F, F, transposed_convolution},
};

static bool has_type(const AbiTensor *tensor, unsigned types) {
  switch (tensor->type) {
    case ABI_FLOAT16:
    case ABI_FLOAT32: return types & F;
    case ABI_INT32: return types & I;
    case ABI_UINT32: return types & U;
    case ABI_BOOL: return types & B;
    default: return false;
  }
}

static bool is_allowed(const AbiNode *node) {
  for (int row = 0; row < COUNT_OF(TABLE); row++) {
    const char *at = TABLE[row].ops;
    while ((at = strstr(at + 1, node->op)) && (at[-1] != ' ' || at[strlen(node->op)] != ' ')) {
    }
    if (!at) continue;
    for (uint32_t i = 0; i < node->input_count; i++) {
      if (!has_type(&node->inputs[i], i ? TABLE[row].others : TABLE[row].first)) return false;
    }
    return has_type(node->outputs, TABLE[row].output) && (!TABLE[row].allows || TABLE[row].allows(node));
  }
  return false;
}

static AbiResult validate(AbiHandle backend, AbiNode node) {
  return is_allowed(&node) ? real.backend_validate_node(backend, node) : REFUSED;
}

static AbiResult graph_create(AbiHandle context, const char *name, const AbiConfig **config, AbiHandle *graph) {
  const AbiGpuGraphSetting *setting = config && *config ? (*config)->setting : NULL;
  if (!setting || setting->precision != ABI_GPU_HALF_STORAGE) return REFUSED;
  return real.graph_create(context, name, NULL, graph);
}

AbiResult QnnInterface_getProviders(const AbiProvider ***providers, uint32_t *count);
AbiResult QnnInterface_getProviders(const AbiProvider ***providers, uint32_t *count) {
  static struct {
    AbiProvider provider;
    void *later_functions[84]; /* which the meter copies */
  } ours;
  static const AbiProvider *only = &ours.provider;
  void *library = dlopen(getenv("STAND_IN_CPU"), RTLD_LAZY | RTLD_LOCAL);
  if (!library || ((AbiGetProviders)dlsym(library, ABI_ENTRY_POINT))(providers, count)) return REFUSED;
  ours.provider = ***providers;
  real = ours.provider.functions;
  ours.provider.functions.backend_validate_node = validate;
  ours.provider.functions.graph_create = graph_create;
  *providers = &only;
  *count = 1;
  return 0;
}
