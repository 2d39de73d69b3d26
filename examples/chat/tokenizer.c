#include "tokenizer.h"

#include <stdlib.h>
#include <string.h>

static pcre2_code *compile(const char *pattern) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  uint32_t options = PCRE2_UTF | PCRE2_UCP;
  pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, options, &error, &offset, NULL);
  if (code) return code;
  complain("PCRE2 does not take the tokenizer's pattern %s, from byte %zu on", pattern, offset);
  exit(EXIT_FAILURE);
}

/* The table holds strings end to end, and an empty one last. */
static pcre2_code **compile_all(Callable tables) {
  size_t bytes = 0;
  const char *pattern = find_table(tables, "patterns", &bytes);
  pcre2_code **codes = allocate(bytes, sizeof *codes);
  for (size_t i = 0; *pattern; pattern += strlen(pattern) + 1) codes[i++] = compile(pattern);
  return codes;
}

static bool find_flag(Callable tables, const char *name) {
  return *(const uint8_t *)find_table(tables, name, NULL);
}

Tokenizer tokenizer_create(Callable tables) {
  Tokenizer tokenizer = {
      .pieces = find_table(tables, "pieces", NULL),
      .piece_starts = find_table(tables, "piece_starts", NULL),
      .byte_tokens = find_table(tables, "byte_tokens", NULL),
      .patterns = compile_all(tables),
      .unpadded = compile("(?s)\\S(.*\\S)?"),
      .is_byte_level = find_flag(tables, "is_byte_level"),
      .takes_whole_words = find_flag(tables, "takes_whole_words"),
      .trims = find_flag(tables, "trims"),
      .stops = find_table(tables, "stops", NULL),
      .first = {find_table(tables, "first_before", NULL), find_table(tables, "first_after", NULL),
                find_table(tables, "first_lead", NULL), find_table(tables, "first_trail", NULL)},
      .later = {find_table(tables, "later_before", NULL), find_table(tables, "later_after", NULL),
                find_table(tables, "later_lead", NULL), find_table(tables, "later_trail", NULL)},
  };
  tokenizer.by_piece = find_table(tables, "by_piece", &tokenizer.by_piece_count);
  tokenizer.merges = find_table(tables, "merges", &tokenizer.merge_count);
  return tokenizer;
}

void tokenizer_destroy(Tokenizer *tokenizer) {
  for (pcre2_code **code = tokenizer->patterns; *code; code++) pcre2_code_free(*code);
  pcre2_code_free(tokenizer->unpadded);
  free(tokenizer->patterns);
}

Text tokenizer_piece(const Tokenizer *tokenizer, int32_t token) {
  const int32_t *start = tokenizer->piece_starts + token;
  return (Text){tokenizer->pieces + start[0], (size_t)(start[1] - start[0])};
}

bool tokenizer_is_stop(const Tokenizer *tokenizer, int32_t token) {
  const int32_t *stop = tokenizer->stops;
  while (*stop >= 0 && *stop != token) stop++;
  return *stop >= 0;
}

/* ---- From a word to its tokens */

typedef struct {
  const Tokenizer *tokenizer;
  Text text;
} PieceKey;

static int compare_pieces(const void *key, const void *token) {
  const PieceKey *wanted = key;
  Text a = wanted->text;
  Text b = tokenizer_piece(wanted->tokenizer, *(const int32_t *)token);
  int order = memcmp(a.at, b.at, a.length < b.length ? a.length : b.length);
  if (order || a.length == b.length) return order;
  return a.length < b.length ? -1 : 1;
}

/* Appends the one token that spells `text`, if there is one. */
static bool append_piece(const Tokenizer *tokenizer, Text text, Tokens *tokens) {
  PieceKey key = {tokenizer, text};
  const int32_t *token = bsearch(&key, tokenizer->by_piece, tokenizer->by_piece_count, sizeof *token, compare_pieces);
  if (token) tokens->at[tokens->count++] = *token;
  return token;
}

static bool append_character(const Tokenizer *tokenizer, Text character, Tokens *tokens) {
  if (!tokenizer->is_byte_level && append_piece(tokenizer, character, tokens)) return true;
  for (size_t i = 0; i < character.length; i++) {
    int32_t token = tokenizer->byte_tokens[(uint8_t)character.at[i]];
    if (token < 0) {
      complain("a character with the byte 0x%02x is outside the vocabulary", (uint8_t)character.at[i]);
      return false;
    }
    tokens->at[tokens->count++] = token;
  }
  return true;
}

static int compare_merges(const void *first, const void *second) {
  const Merge *a = first;
  const Merge *b = second;
  return a->left == b->left ? a->right - b->right : a->left - b->left;
}

static const Merge *find_merge(const Tokenizer *tokenizer, const int32_t *pair) {
  return bsearch(&(Merge){pair[0], pair[1]}, tokenizer->merges, tokenizer->merge_count, sizeof(Merge), compare_merges);
}

/* Merges in place, and returns how many tokens are left. */
static size_t merge(const Tokenizer *tokenizer, int32_t *tokens, size_t count) {
  const Merge **merges = allocate(count, sizeof *merges); /* of each token with the next */
  for (size_t i = 0; i + 1 < count; i++) merges[i] = find_merge(tokenizer, tokens + i);
  while (count > 1) {
    size_t best = 0;
    for (size_t i = 1; i + 1 < count; i++) {
      if (merges[i] && (!merges[best] || merges[i]->rank < merges[best]->rank)) best = i;
    }
    if (!merges[best]) break;
    tokens[best] = merges[best]->merged;
    count--;
    memmove(tokens + best + 1, tokens + best + 2, (count - best - 1) * sizeof *tokens);
    memmove(merges + best + 1, merges + best + 2, (count - best - 1) * sizeof *merges);
    if (best > 0) merges[best - 1] = find_merge(tokenizer, tokens + best - 1);
    if (best + 1 < count) merges[best] = find_merge(tokenizer, tokens + best);
  }
  free(merges);
  return count;
}

static bool append_word(const Tokenizer *tokenizer, Text word, Tokens *tokens) {
  if (tokenizer->takes_whole_words && append_piece(tokenizer, word, tokens)) return true;
  size_t first = tokens->count;
  for (size_t start = 0, end = 1; start < word.length; start = end++) {
    while (end < word.length && (word.at[end] & 0xC0) == 0x80) end++; /* the later bytes of a character */
    if (!append_character(tokenizer, (Text){word.at + start, end - start}, tokens)) return false;
  }
  tokens->count = first + merge(tokenizer, tokens->at + first, tokens->count - first);
  return true;
}

/* ---- From a message to its words */

/* Finds the first match from `start` on, or else the empty text at the end. Returns false if PCRE2 fails. */
static bool search(const pcre2_code *pattern, Text text, size_t start, uint32_t options, Text *found) {
  pcre2_match_data *match = pcre2_match_data_create(1, NULL);
  int status = pcre2_match(pattern, (PCRE2_SPTR)text.at, text.length, start, options | PCRE2_NOTEMPTY, match, NULL);
  *found = (Text){text.at + text.length, 0};
  if (status >= 0) {
    const PCRE2_SIZE *ends = pcre2_get_ovector_pointer(match);
    *found = (Text){text.at + ends[0], ends[1] - ends[0]};
  }
  pcre2_match_data_free(match);
  if (status >= PCRE2_ERROR_NOMATCH) return true;
  PCRE2_UCHAR reason[120];
  pcre2_get_error_message(status, reason, sizeof reason);
  complain("the message cannot be read: %s", (const char *)reason);
  return false;
}

/* Cuts `text` around the matches of the first pattern, and each part with the later ones. */
static bool append_text(const Tokenizer *tokenizer, pcre2_code *const *patterns, Text text, Tokens *tokens) {
  if (!text.length) return true;
  if (!*patterns) return append_word(tokenizer, text, tokens);
  for (size_t start = 0; start < text.length;) {
    Text found;
    if (!search(*patterns, text, start, PCRE2_NO_UTF_CHECK, &found)) return false;
    Text gap = {text.at + start, (size_t)(found.at - text.at) - start};
    if (!append_text(tokenizer, patterns + 1, gap, tokens)) return false;
    if (!append_text(tokenizer, patterns + 1, found, tokens)) return false;
    start += gap.length + found.length;
  }
  return true;
}

static size_t length_of(const int32_t *list) {
  size_t length = 0;
  while (list[length] >= 0) length++;
  return length;
}

static void append_list(const int32_t *list, Tokens *tokens) {
  while (*list >= 0) tokens->at[tokens->count++] = *list++;
}

bool tokenizer_encode_turn(const Tokenizer *tokenizer, const Turn *turn, Text message, Tokens *tokens) {
  *tokens = (Tokens){0};
  Text unpadded;
  if (!search(tokenizer->unpadded, message, 0, 0, &unpadded)) return false; /* this also checks the UTF-8 */
  if (tokenizer->trims) message = unpadded;

  size_t lead = strlen(turn->lead);
  size_t trail = strlen(turn->trail);
  size_t length = lead + message.length + trail;
  char *text = allocate(length, 1);
  memcpy(text, turn->lead, lead);
  memcpy(text + lead, message.at, message.length);
  memcpy(text + lead + message.length, turn->trail, trail);

  tokens->at = allocate(length_of(turn->before) + length + length_of(turn->after), sizeof *tokens->at);
  append_list(turn->before, tokens);
  bool is_encoded = append_text(tokenizer, tokenizer->patterns, (Text){text, length}, tokens);
  append_list(turn->after, tokens);
  free(text);
  return is_encoded;
}
