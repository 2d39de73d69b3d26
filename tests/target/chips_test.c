#include "target/chips.h"

#include "check.h"

static Status chips_go_by_any_of_their_names(void *arena) {
  (void)arena;
  const char *const names[] = {"SC8380XP", " sc8380xp ", "60", "X Elite", "x_elite", "Snapdragon X-Elite"};
  const Chip *chip = NULL;
  for (int i = 0; i < COUNT_OF(names); i++) {
    TRY(chip_find(names[i], &chip));
    CHECK(chip == chip_default());
  }
  TRY(chip_find("8 Elite Gen 5", &chip));
  CHECK(chip->id == 87);
  CHECK_FAILS(chip_find("8 Elite Gen", &chip), "SM8750 (8 Elite, id 69)");
  CHECK_FAILS(chip_find("", &chip), "SA8797 (id 72)");
  return OK;
}

static Status the_cost_proxy_is_the_nearest_costed_chip(void *arena) {
  (void)arena;
  CHECK(chip_cost_proxy(chip_default())->id == 52);
  const Chip *chip = NULL;
  TRY(chip_find("8 Elite", &chip));
  CHECK(chip_cost_proxy(chip)->id == 72);
  TRY(chip_find("QCS9100", &chip));
  CHECK(chip_cost_proxy(chip) == chip);
  return OK;
}

int main(void) {
  return RUN_TESTS(TEST(chips_go_by_any_of_their_names), TEST(the_cost_proxy_is_the_nearest_costed_chip));
}
