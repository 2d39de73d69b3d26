/* Small tools that C lacks. */
#pragma once

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

#define MUST_USE __attribute__((warn_unused_result))
#if defined(_WIN32) && !defined(__clang__) /* where plain `printf` names a dialect without %zu */
#define PRINTF_LIKE(format_index) __attribute__((format(gnu_printf, format_index, (format_index) + 1)))
#else
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#endif

/* Visits each element of a list, which is any struct with `count` and `at`. `item` is a copy of the element. */
#define FOR_EACH(item, list)                                                          \
  for (int item##_index = 0, item##_go = 1; item##_go && item##_index < (list).count; \
       item##_index++, item##_go = !item##_go)                                        \
    for (__auto_type item = (list).at[item##_index]; item##_go; item##_go = 0)
