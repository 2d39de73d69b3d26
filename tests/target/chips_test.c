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
  TRY(chip_find("qualcomm-snapdragon-8gen3", &chip));
  CHECK(chip->id == 57);
  TRY(chip_find("QCS9075", &chip));
  CHECK(chip->id == 77 && strcmp(chip->name, "QCS9075") == 0);
  TRY(chip_find("888", &chip)); /* a name, though it looks like an id */
  CHECK(chip->id == 30);
  return OK;
}

static Status no_name_means_two_chips(void *arena) {
  for (int i = 0; chip_at(i); i++) {
    const Chip *row = chip_at(i);
    CHECK(row->arch >= 68 && row->vtcm_mb > 0);
    const char *const names[] = {row->name, arena_printf(arena, "%d", row->id), row->marketing};
    for (int j = 0; j < COUNT_OF(names) && names[j]; j++) {
      const Chip *chip = NULL;
      TRY(chip_find(names[j], &chip));
      CHECK(chip->id == row->id);
    }
  }
  return OK;
}

static Status a_mistyped_name_gets_the_nearest_few(void *arena) {
  const Chip *chip = NULL;
  CHECK_FAILS(chip_find("8 Elite Gen", &chip),
              "the nearest are SM8850 (8 Elite Gen 5, id 87), SM8750 (8 Elite, id 69)");
  CHECK_FAILS(chip_find("QCS6409", &chip), "QCS6490 (id 93)");
  CHECK_FAILS(chip_find("", &chip), "`jax-qnn chips` lists them all");
  CHECK_FAILS(chip_find("Snapdragon", &chip), "unknown soc");
  CHECK_FAILS(chip_find(arena_printf(arena, "%0200d", 57), &chip), "unknown soc");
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
  return RUN_TESTS(TEST(chips_go_by_any_of_their_names), TEST(no_name_means_two_chips),
                   TEST(a_mistyped_name_gets_the_nearest_few), TEST(the_cost_proxy_is_the_nearest_costed_chip));
}
