#include "lower/spelling.h"

#include "base/map.h"
#include "base/text.h"

int choose_among(Chooser *chooser, const char *name, Ints site, int quick_count, int count) {
  if (count < 2) return 0;
  uint64_t question = hash_ints(hash_string(0, name), site);
  FOR_EACH (choice, chooser->asked) {
    if (choice.question == question) return choice.answer % count;
  }
  int answer = 0;
  FOR_EACH (decision, chooser->spelling) {
    if (decision.question == question && decision.answer >= 0 && decision.answer < count) answer = (int)decision.answer;
  }
  PUSH(chooser->arena, chooser->asked, (Choice){question, name, answer, count, MIN(quick_count, count)});
  return answer;
}

int choose(Chooser *chooser, const char *name, Ints site, int count) {
  return choose_among(chooser, name, site, count, count);
}

bool spelling_has(Spelling spelling, Decision decision) {
  FOR_EACH (other, spelling) {
    if (other.question == decision.question) return other.answer == decision.answer;
  }
  return false;
}

Spelling spelling_copy(Arena *arena, Spelling spelling) {
  return (Spelling){spelling.count, arena_copy(arena, spelling.at, (size_t)spelling.count, sizeof(Decision))};
}

Spelling spelling_with(Arena *arena, Spelling spelling, Decision decision) {
  Decision *decisions = NEW_ARRAY(arena, Decision, spelling.count + 1);
  int count = 0;
  FOR_EACH (other, spelling) {
    if (other.question != decision.question) decisions[count++] = other;
  }
  decisions[count++] = decision;
  return (Spelling){count, decisions};
}

const char *choices_text(Arena *arena, Choices choices) {
  Text text = {arena};
  FOR_EACH (choice, choices) text_printf(&text, "%s%s %d", text.length ? ", " : "", choice.name, choice.answer);
  return text_string(&text);
}
