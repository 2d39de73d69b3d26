#include "lower/schedule.h"

#include <stdlib.h>
#include <string.h>

#include "base/map.h"
#include "base/text.h"

static const char SPACES[] = " \t\r\n";

/* Where item `position` of a forced schedule starts, or NULL if it has fewer. */
static const char *forced_item(const char *forced, int position) {
  for (int i = 0; i < position; i++) {
    forced += strcspn(forced, ",;");
    if (*forced != ',') return NULL;
    forced++;
  }
  forced += strspn(forced, SPACES);
  return *forced && *forced != ';' ? forced : NULL;
}

/* The number in item `position`, if that item is `name` and a number; otherwise -1. */
static long forced_answer(const char *forced, int position, const char *name) {
  const char *item = forced ? forced_item(forced, position) : NULL;
  if (!item || strncmp(item, name, strlen(name)) != 0) return -1;
  char *end = NULL;
  long answer = strtol(item + strlen(name), &end, 10);
  bool is_whole_item = end != item + strlen(name) && strcspn(end, ",;") == strspn(end, SPACES);
  return is_whole_item ? answer : -1;
}

bool has_forced_answers(const char *forced, Questions questions) {
  FOR_EACH (asked, questions) {
    if (forced_answer(forced, asked_index, asked.name) != asked.answer) return false;
  }
  return !forced_item(forced, questions.count);
}

int choose_among(Scheduler *scheduler, const char *name, Ints site, int quick_count, int count) {
  if (count < 2) return 0;
  uint64_t question = hash_ints(hash_string(0, name), site);
  FOR_EACH (asked, scheduler->asked) {
    if (asked.id == question) return asked.answer % count;
  }
  uint64_t seed = scheduler->schedule.seed;
  int answer = seed ? (int)(hash_mix(seed, question) % (uint64_t)count) : scheduler->schedule.other_answer % count;
  FOR_EACH (decision, scheduler->schedule) {
    if (decision.question == question && decision.answer >= 0 && decision.answer < count) answer = (int)decision.answer;
  }
  long forced = forced_answer(scheduler->schedule.forced, scheduler->asked.count, name);
  if (forced >= 0 && forced < count) answer = (int)forced;
  PUSH(scheduler->arena, scheduler->asked,
       (Question){question, name, answer, count, MIN(quick_count, count), .origin = scheduler->origin});
  return answer;
}

int choose(Scheduler *scheduler, const char *name, Ints site, int count) {
  return choose_among(scheduler, name, site, count, count);
}

bool choose_whether(Scheduler *scheduler, const char *name, Ints site, bool guess) {
  return choose(scheduler, name, site, 2) == 0 ? guess : !guess;
}

bool choose_whether_late(Scheduler *scheduler, const char *name, Ints site, bool guess) {
  int known = scheduler->asked.count;
  bool answer = choose_whether(scheduler, name, site, guess);
  if (scheduler->asked.count > known) scheduler->asked.at[known].is_late = true;
  return answer;
}

int choose_locally(Scheduler *scheduler, const char *name, Ints site, int count) {
  int known = scheduler->asked.count;
  int answer = choose(scheduler, name, site, count);
  if (scheduler->asked.count > known) scheduler->asked.at[known].is_local = true;
  return answer;
}

bool choose_whether_locally(Scheduler *scheduler, const char *name, Ints site, bool guess) {
  return choose_locally(scheduler, name, site, 2) == 0 ? guess : !guess;
}

Schedule schedule_copy(Arena *arena, Schedule schedule) {
  schedule.at = arena_copy(arena, schedule.at, (size_t)schedule.count, sizeof(Decision));
  return schedule;
}

Schedule schedule_with(Arena *arena, Schedule schedule, Decision decision) {
  Decision *decisions = NEW_ARRAY(arena, Decision, schedule.count + 1);
  int count = 0;
  FOR_EACH (other, schedule) {
    if (other.question != decision.question) decisions[count++] = other;
  }
  decisions[count++] = decision;
  schedule.count = count;
  schedule.at = decisions;
  return schedule;
}

const char *answers_text(Arena *arena, Questions questions) {
  Text text = {arena};
  FOR_EACH (asked, questions) text_printf(&text, "%s%s %d", text.length ? ", " : "", asked.name, asked.answer);
  return text_string(&text);
}
