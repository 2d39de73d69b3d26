/* Only libjaxqnn links this. The plugin and jax-qnn-run, which share its other code, may set up their process for
 * Qualcomm's libraries, and hide what those print. */
#include "base/os.h"

__attribute__((constructor)) static void leave_the_process_alone(void) {
  os_become_guest();
}
