/* The reasons for an op to run on the host: WHY_NO_KERNEL and the other rows of reasons.def. */
#pragma once

#define REASON(id, sentence) extern const char WHY_##id[];
#define CLAUSE REASON
#include "ir/reasons.def"

/* The id of the row that `reason` was made from, such as "NO_KERNEL"; NULL for any other, as for a message of QNN. */
const char *reason_id(const char *reason);
