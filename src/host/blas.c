/* Opens OpenBLAS and SciPy's LAPACK, and finds their routines. */
#include "host/blas.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/dynamic.h"
#include "host/host.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char *library_path;
static DynamicLibrary *library;
static char *scipy_path;

Status host_set_blas_library(const char *path) {
  char *copy = strdup(path);
  if (!copy) return status_out_of_memory();
  pthread_mutex_lock(&lock);
  if (library_path && strcmp(library_path, path) != 0) library = NULL;
  free(library_path);
  library_path = copy;
  pthread_mutex_unlock(&lock);
  return OK;
}

bool host_has_blas_library(void) {
  pthread_mutex_lock(&lock);
  bool is_named = library_path != NULL;
  pthread_mutex_unlock(&lock);
  return is_named;
}

Status host_set_scipy_lapack(const char *path) {
  char *copy = strdup(path);
  if (!copy) return status_out_of_memory();
  pthread_mutex_lock(&lock);
  free(scipy_path);
  scipy_path = copy;
  pthread_mutex_unlock(&lock);
  return OK;
}

/* SciPy's builds prefix their symbols. Others do not. */
static BlasFunction find_symbol(DynamicLibrary *in, const char *name) {
  char prefixed[128];
  (void)snprintf(prefixed, sizeof prefixed, "scipy_%s", name);
  BlasFunction function = dynamic_find(in, prefixed);
  return function ? function : dynamic_find(in, name);
}

static Status open_library(void) {
  if (library) return OK;
  if (!library_path)
    return status_error(STATUS_UNAVAILABLE,
                        "OpenBLAS is missing; pip install scipy-openblas32, or in an app set the option blas_library");
  TRY(status_context(dynamic_open(library_path, &library), "cannot load OpenBLAS"));
  BlasFunction set_threads = find_symbol(library, "openblas_set_num_threads");
  if (set_threads) ((void (*)(int))set_threads)(1);
  return OK;
}

Status blas_find(const char *name, BlasFunction *function) {
  pthread_mutex_lock(&lock);
  Status status = open_library();
  *function = status ? NULL : find_symbol(library, name);
  if (!status && !*function) status = status_error(STATUS_NOT_FOUND, "%s has no %s", library_path, name);
  pthread_mutex_unlock(&lock);
  return status;
}

BlasFunction blas_find_in_scipy(const char *name) {
  DynamicLibrary *scipy = NULL;
  pthread_mutex_lock(&lock);
  if (scipy_path) status_destroy(dynamic_open(scipy_path, &scipy));
  pthread_mutex_unlock(&lock);
  return scipy ? find_symbol(scipy, name) : NULL;
}
