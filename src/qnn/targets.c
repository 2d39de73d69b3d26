#include "qnn/targets.h"

#include "base/log.h"
#include "qnn/shared.h"

/* The limits of weight sharing, from Qualcomm's page on the HTP backend. */
enum { FIRST_ARCH_TO_SHARE_WEIGHTS = 73, MOST_GRAPHS_SHARING_WEIGHTS = 64 };

/* A binary must fit one session of the NPU, which maps 3.75 GB with its arrays. Qualcomm advises this much at most. */
static const double LARGEST_ADVISED_BINARY = 3e9;

/* `target` for another chip, with the VTCM of the smaller of the two. */
static QnnTarget moved_to(QnnTarget target, const Chip *chip) {
  if (target.chip->id == chip->id) return target;
  target.vtcm_mb = qnn_target_vtcm_mb(target);
  if (chip->vtcm_mb) target.vtcm_mb = MIN(target.vtcm_mb, chip->vtcm_mb);
  target.chip = chip;
  return target;
}

QnnTarget qnn_local_target(const QnnLibrary *library, QnnTarget target) {
  return library->chip ? moved_to(target, library->chip) : target;
}

QnnTarget qnn_pricing_target(QnnTarget target) {
  const QnnLibrary *library = qnn_library_if_open(target.backend);
  if (library && library->chip && !library->offline_folder) return qnn_local_target(library, target);
  return moved_to(target, chip_cost_proxy(target.chip));
}

Status qnn_route(const QnnLibrary *library, QnnTarget target, QnnPurpose purpose, QnnRoute *route) {
  bool is_for_another_chip = library->chip && library->chip->id != target.chip->id;
  if (is_for_another_chip && purpose != QNN_TO_RUN && library->offline_folder) {
    *route = (QnnRoute){target, library->offline_folder, .is_offline = true};
    return OK;
  }
  if (is_for_another_chip && purpose == QNN_TO_EXPORT) {
    return status_error(STATUS_UNIMPLEMENTED,
                        "cannot export for %s here: on a Snapdragon, Qualcomm's library compiles only for the chip "
                        "under it, which is %s. Export on an x86-64 machine, or with format=\"dlc\".",
                        target.chip->name, library->chip->name);
  }
  *route = (QnnRoute){qnn_local_target(library, target), library->folder};
  route->target.has_shared_ports = purpose == QNN_TO_RUN && library->chip && shared_is_on();
  return OK;
}

Status qnn_check_export_chip(const Chip *chip) {
  const QnnLibrary *library = NULL;
  TRY(qnn_library_open(options_library_dir(), BACKEND_HTP, &library));
  return qnn_route(library, (QnnTarget){BACKEND_HTP, chip}, QNN_TO_EXPORT, &(QnnRoute){0});
}

bool qnn_can_share_weights(const Chip *chip, int graph_count) {
  static const char OUTCOME[] = "so each function of the export has its own copy. share_weights=False asks for that.";
  if (chip->arch < FIRST_ARCH_TO_SHARE_WEIGHTS) {
    log_warn("graphs share weights only from Hexagon v%d on, and %s has v%d, %s", FIRST_ARCH_TO_SHARE_WEIGHTS,
             chip->name, chip->arch, OUTCOME);
    return false;
  }
  if (graph_count > MOST_GRAPHS_SHARING_WEIGHTS) {
    log_warn("at most %d graphs share weights, and there are %d, %s", MOST_GRAPHS_SHARING_WEIGHTS, graph_count,
             OUTCOME);
    return false;
  }
  return true;
}

void qnn_warn_if_too_large(uint64_t size) {
  if ((double)size <= LARGEST_ADVISED_BINARY) return;
  log_warn(
      "a compiled binary has %.1f GB, and may not load on a device: it must fit one session of the NPU, and Qualcomm "
      "advises 3 GB at most. Quantize the model, or split it into several functions, each in a file of its own.",
      (double)size / 1e9);
}

Status qnn_hash_library(Hasher *hasher, Backend backend) {
  const QnnLibrary *library = NULL;
  TRY(qnn_library_open(options_library_dir(), backend, &library));
  hasher_add_string(hasher, library->version);
  hasher_add_int(hasher, backend);
  if (!library->chip) return OK;
  hasher_add_int(hasher, library->chip->id);
  hasher_add_int(hasher, library->uses_user_driver);
  hasher_add_int(hasher, shared_is_on());
  return OK;
}
