/* Puts whole programs into one file for a device, and describes it for the manifest. */
#pragma once

#include "base/json_reader.h"
#include "base/text.h"
#include "runtime/for_file.h"

/* One captured call, and what the user says of its function. */
typedef struct {
  const Module *module;
  const Options *options;
  Blob *const *arguments;
  /* Written by python/jax_qnn/_export/order.py. An argument is a position among those that are not jax.const.
   *   name          of the function
   *   outputs       JAX's name for each result
   *   input_names   null, a list with a name for each input, or an object from old names to new ones
   *   output_names  the same for the outputs
   *   state         a list of [argument, the result that updates it]
   *   placeholders  the arguments whose values are made up */
  const Json *order;
} ExportFunction;

typedef struct {
  LIST(ExportFunction) functions; /* the first one's options say which chip a context binary is for */
  GivenRanges ranges;
  const char *dlc_path; /* where to write a DLC; NULL to make a context binary */
  bool shares_weights, has_exact_ports;
  /* For a bundle: where to write it, and how many of the functions in a row are one function for different chips. */
  const char *bundle_path;
  int chip_count;
  bool has_host_weights;
  const char *package_version;
  const atomic_bool *cancelled;
  /* Adds members to the description of a function. May be NULL. */
  Status (*describe_more)(Text *json, const FileGraph *graph, QnnCost cost);
} ExportRequest;

/* `binary` lives in the arena of `json`, which says where in it the context binary lies. Call it inside a guard. */
MUST_USE Status export_run(const ExportRequest *request, Text *json, Blob **binary);

/* Writes the bundle, and gives its manifest. Call it inside a guard. */
MUST_USE Status export_bundle(const ExportRequest *request, Text *json);
