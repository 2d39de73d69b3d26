/* The constant arrays of a bundle, which its function "tables" returns, and how this program fails. */
#ifndef CHAT_TABLES_H
#define CHAT_TABLES_H

#include <jax_qnn.h>

/* A function with the call that runs it. */
typedef struct {
  const JaxQnnFunction *function;
  JaxQnnCall *call;
} Callable;

/* Prints an error. Whatever else in this program cannot go on prints one too, and exits. */
void complain(const char *format, ...);
void check(JaxQnnStatus status);
void *allocate(size_t count, size_t size);

Callable open_callable(const JaxQnnModel *model, const char *name);

/* Runs the function "tables". Its arrays last until the call is destroyed. */
Callable open_tables(const JaxQnnModel *model);

/* The array of that name. `length`, unless it is NULL, gets the size of its first axis. */
const void *find_table(Callable tables, const char *name, size_t *length);

#endif
