#include "export/export.h"

#include "base/log.h"
#include "compiler/cached_graph.h"
#include "export/manifest.h"
#include "qnn/targets.h"

static Status compile_entry(Arena *arena, const ExportRequest *request, const ExportFunction *function, bool can_run,
                            FileEntry *entry) {
  const Signature *signature = &entry->signature;
  TRY(signature_make(arena, function, &entry->signature));
  Standalone standalone = {.name = signature->name,
                           .input_names = signature->input_names,
                           .result_names = {signature->result_names.count, signature->result_names.at},
                           .ports = {request->has_exact_ports, signature_updated_params(arena, signature)},
                           .has_placeholders = signature->has_placeholders,
                           .dlc_path = request->dlc_path ? request->dlc_path : "",
                           .shares_its_file = request->functions.count > 1,
                           .is_run_here = can_run && signature->options->verify != VERIFY_OFF};
  if (!request->has_exact_ports) standalone.ports.state_params = signature_state_params(arena, signature);
  entry->request = (FileRequest){standalone, function->arguments, request->ranges};
  PlanRequest plan = {signature->module, signature->options, .cancelled = request->cancelled, .file = &entry->request};
  TRY(compile_for_file(arena, plan, &entry->graph));
  entry->binary = entry->graph.settled.graph->binary;
  entry->cost = entry->graph.settled.graph->cost;
  return OK;
}

static void release_job(void *job) {
  status_destroy(((QnnJob *)job)->status);
  blob_release(((QnnJob *)job)->binary);
}

/* Each graph has been compiled alone. This gives them all to Qualcomm's compiler again, for one file. */
static Status make_jobs(Arena *arena, const ExportedFile *file, QnnJob **made) {
  int count = file->request->functions.count;
  QnnJob *jobs = *made = NEW_ARRAY(arena, QnnJob, count);
  for (int i = 0; i < count; i++) {
    const FileGraph *graph = &file->entries[i].graph;
    const Candidate *settled = graph->settled.graph;
    Lowered *lowered = NEW(arena, Lowered);
    TRY(candidate_lower(arena, toolchain_for(&graph->request), settled, lowered));
    QnnPart part = {
        i, count, file->shares_weights, settled->standalone->name, settled->port_names, settled->standalone->dlc_path};
    jobs[i] = (QnnJob){&lowered->graph, .part = arena_copy(arena, &part, 1, sizeof part)};
    arena_defer(arena, release_job, &jobs[i]);
  }
  return OK;
}

static Status check_jobs(const ExportedFile *file, const QnnJob *jobs) {
  for (int i = 0; i < file->request->functions.count; i++) {
    if (!jobs[i].status) continue;
    return status_context(status_copy(jobs[i].status), "cannot export %s for %s", jobs[i].part->name,
                          file->target.chip->name);
  }
  return OK;
}

static Status write_dlc(Arena *arena, const ExportedFile *file) {
  QnnJob *jobs = NULL;
  TRY(make_jobs(arena, file, &jobs));
  TRY(qnn_compile_together((QnnTarget){BACKEND_IR, file->target.chip}, jobs, file->request->functions.count,
                           file->request->cancelled));
  return check_jobs(file, jobs);
}

static Status join_contexts(Arena *arena, const ExportedFile *file) {
  int count = file->request->functions.count;
  QnnJob *jobs = NULL;
  TRY(make_jobs(arena, file, &jobs));
  TRY(cached_file_compile(cache_of_process(), file->target, jobs, count, file->request->cancelled, &(Digest){0}));
  TRY(check_jobs(file, jobs));
  for (int i = 0; i < count; i++) {
    file->entries[i].binary = jobs[i].binary;
    file->entries[i].cost = jobs[i].cost;
  }
  return OK;
}

static bool can_verify(const Options *options, QnnLibraryInfo library) {
  if (options->verify == VERIFY_OFF) return false;
  if (!library.chip || library.chip->id == options->chip->id) return true;
  log_warn("the export is not verified: this machine's NPU cannot run a binary for %s", options->chip->name);
  return false;
}

Status export_run(const ExportRequest *request, Text *json, Blob **binary) {
  Arena *arena = json->arena;
  int count = request->functions.count;
  const Options *options = request->functions.at[0].options;
  if (options->backend != BACKEND_HTP || options->placement == PLACEMENT_HOST) {
    return status_error(STATUS_INVALID,
                        "an export is for the NPU, so it takes neither another backend nor placement=host");
  }
  QnnLibraryInfo library;
  TRY(qnn_library_probe(BACKEND_HTP, &library));
  if (!request->dlc_path) TRY(qnn_check_export_chip(options->chip));
  ExportedFile file = {request, NEW_ARRAY(arena, FileEntry, count), .qairt_version = library.version};
  bool is_run_here = can_verify(options, library);
  for (int i = 0; i < count; i++) {
    const ExportFunction *function = &request->functions.at[i];
    TRY(status_context(compile_entry(arena, request, function, is_run_here, &file.entries[i]), "cannot export %s",
                       json_member(function->order, "name")->string));
  }
  TRY(check_ranges_are_used(request->ranges));
  const FileGraph *first = &file.entries[0].graph;
  file.target = qnn_target_preferring(toolchain_for(&first->request).target, first->settled.graph->lowered.vtcm_mb);
  file.shares_weights =
      request->shares_weights && count > 1 && !request->dlc_path && qnn_can_share_weights(options->chip, count);
  if (request->dlc_path) {
    TRY(write_dlc(arena, &file));
  } else if (count > 1) {
    TRY(join_contexts(arena, &file));
  }
  *binary = file.entries[count - 1].binary;
  return describe_file(json, &file);
}
