#include "qnn/power.h"

#include "base/log.h"
#include "base/os.h"
#include "qnn/abi_device.h"

static const double IDLE_SECONDS = 0.3;

enum { LONGEST_POLL_US = 9999, IDLE_WAKE_US = 2000 };

/* How soon the CPU must wake when a launch ends, as Qualcomm advises. A latency of 0 lifts the demand. */
enum { CPU_LATENCY_US = 100 };

/* With `polling_us`, the CPU spins that long for the end of a launch instead of sleeping. */
typedef struct {
  uint32_t corner, wake_us, polling_us;
  bool scales, saves;
} Mode;

static const Mode MODES[POWER_DEFAULT] = {
    [POWER_BURST] = {ABI_CORNER_HIGHEST, 40, LONGEST_POLL_US},
    [POWER_SUSTAINED_HIGH_PERFORMANCE] = {ABI_CORNER_TURBO, 100, LONGEST_POLL_US},
    [POWER_HIGH_PERFORMANCE] = {ABI_CORNER_TURBO, 100, LONGEST_POLL_US},
    [POWER_BALANCED] = {ABI_CORNER_NOMINAL_PLUS, 1000, .scales = true},
    [POWER_LOW_BALANCED] = {ABI_CORNER_NOMINAL, 1000, .scales = true},
    [POWER_HIGH_POWER_SAVER] = {ABI_CORNER_SVS_PLUS, 1000, .scales = true},
    [POWER_POWER_SAVER] = {ABI_CORNER_SVS, 1000, .scales = true},
    [POWER_LOW_POWER_SAVER] = {ABI_CORNER_SVS2, 1000, .scales = true},
    [POWER_EXTREME_POWER_SAVER] = {ABI_CORNER_DISABLED, 1000, .scales = true, .saves = true},
};

static struct {
  pthread_mutex_t lock;
  pthread_cond_t changed;
  const QnnLibrary *library;
  Power wanted;
  bool has_thread, is_forgotten;
  int launches; /* in progress */
  double last_launch_end;
} power = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, .wanted = POWER_DEFAULT};

/* What the voting thread holds. It calls QNN outside qnn_enter(), beside the launch that it votes for. */
typedef struct {
  const AbiFunctions *api;
  const AbiInfrastructure *calls; /* NULL while it has no id */
  uint32_t id;
  Power mode;
} Voter;

static AbiResult cast(const Voter *voter, Mode mode, uint32_t latency_us) {
  AbiCorners corners = {true, mode.corner, mode.corner, mode.corner};
  AbiVote clocks = {ABI_VOTE_CLOCKS, .clocks = {.voter = voter->id,
                                                .scales = {true, mode.scales},
                                                .governor = mode.saves ? ABI_GOVERNOR_SAVING : ABI_GOVERNOR_PERFORMANCE,
                                                .wake_us = {true, mode.wake_us},
                                                .bus = corners,
                                                .core = corners}};
  AbiResult result = voter->calls->vote(voter->id, (const AbiVote *[]){&clocks, NULL});
  /* Each apart, and unchecked, since a chip that lacks one should still get the others. */
  AbiVote latency = {ABI_VOTE_LATENCY, .latency_us = latency_us};
  voter->calls->vote(voter->id, (const AbiVote *[]){&latency, NULL});
  AbiVote polling = {ABI_VOTE_POLLING, .polling_us = mode.polling_us};
  voter->calls->vote(voter->id, (const AbiVote *[]){&polling, NULL});
  return result;
}

static AbiResult enrol(Voter *voter) {
  const AbiInfrastructure *calls = NULL;
  AbiResult result = voter->api->device_get_infrastructure(&calls);
  if (result || !calls || calls->kind != ABI_INFRASTRUCTURE_POWER) return result ? result : ABI_CODE_MASK;
  result = calls->create_voter(0, 0, &voter->id);
  if (!result) voter->calls = calls;
  return result;
}

static void withdraw(Voter *voter) {
  if (!voter->calls) return;
  Mode idle = {MIN(MODES[voter->mode].corner, ABI_CORNER_SVS2), IDLE_WAKE_US, .scales = true, .saves = true};
  cast(voter, idle, /*latency_us=*/0);
  voter->calls->destroy_voter(voter->id);
  voter->calls = NULL;
}

static void change_vote(Voter *voter, Power mode, bool starts_afresh) {
  static bool has_warned; /* there is one voting thread at a time */
  if (starts_afresh || mode == POWER_DEFAULT) withdraw(voter);
  voter->mode = mode;
  if (mode == POWER_DEFAULT) return;
  AbiResult result = voter->calls ? 0 : enrol(voter);
  if (!result) result = cast(voter, MODES[mode], CPU_LATENCY_US);
  int code = (int)(result & ABI_CODE_MASK);
  if (!code || code == ABI_ERROR_RESTARTED || has_warned) return;
  has_warned = true;
  log_warn("the NPU refused the vote for its power mode (error %d), so it runs at the clocks that it picks itself",
           code);
}

static void *keep_vote(void *unused) {
  pthread_mutex_lock(&power.lock);
  Voter voter = {power.library->api, .mode = POWER_DEFAULT};
  for (;;) {
    double left = power.launches ? IDLE_SECONDS : power.last_launch_end + IDLE_SECONDS - os_seconds();
    if (left <= 0) power.wanted = POWER_DEFAULT;
    Power wanted = power.wanted;
    bool is_forgotten = power.is_forgotten;
    power.is_forgotten = false;
    if (wanted != voter.mode || is_forgotten) {
      pthread_mutex_unlock(&power.lock);
      change_vote(&voter, wanted, is_forgotten);
      pthread_mutex_lock(&power.lock);
    } else if (wanted != POWER_DEFAULT) {
      os_wait_for(&power.changed, &power.lock, (int)(left * 1e3) + 1);
    } else {
      break;
    }
  }
  power.has_thread = false;
  pthread_cond_broadcast(&power.changed);
  pthread_mutex_unlock(&power.lock);
  return unused;
}

void power_begin_launch(const QnnLibrary *library, Power mode) {
  pthread_mutex_lock(&power.lock);
  power.launches++;
  power.library = library;
  if (mode != power.wanted) pthread_cond_broadcast(&power.changed);
  power.wanted = mode;
  pthread_t thread;
  if (!power.has_thread && mode != POWER_DEFAULT && !pthread_create(&thread, NULL, keep_vote, NULL)) {
    pthread_detach(thread);
    power.has_thread = true;
  }
  pthread_mutex_unlock(&power.lock);
}

void power_end_launch(void) {
  pthread_mutex_lock(&power.lock);
  power.launches--;
  power.last_launch_end = os_seconds();
  pthread_mutex_unlock(&power.lock);
}

void power_vote_again(void) {
  pthread_mutex_lock(&power.lock);
  power.is_forgotten = power.has_thread;
  pthread_cond_broadcast(&power.changed);
  pthread_mutex_unlock(&power.lock);
}

void power_release(void) {
  pthread_mutex_lock(&power.lock);
  while (power.has_thread) {
    power.wanted = POWER_DEFAULT;
    pthread_cond_broadcast(&power.changed);
    pthread_cond_wait(&power.changed, &power.lock);
  }
  pthread_mutex_unlock(&power.lock);
}
