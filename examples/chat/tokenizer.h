/* Byte-pair encoding and the chat format, from the tables that bundle.py writes. It gives the tokens that text.py does,
 * except that it never normalizes Unicode. */
#ifndef CHAT_TOKENIZER_H
#define CHAT_TOKENIZER_H

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdbool.h>

#include "tables.h"

typedef struct {
  const char *at;
  size_t length;
} Text;

typedef struct {
  int32_t *at;
  size_t count;
} Tokens;

/* A message becomes `before`, the tokens of lead + message + trail, and `after`. Each list of tokens ends in -1. */
typedef struct {
  const int32_t *before, *after;
  const char *lead, *trail;
} Turn;

/* The tokens `left` and `right` join into `merged`. The lowest rank goes first. */
typedef struct {
  int32_t left, right, rank, merged;
} Merge;

typedef struct {
  const char *pieces;          /* the bytes of all tokens, end to end. A special token has none */
  const int32_t *piece_starts; /* where each token's bytes start, and then where the last one's end */
  const int32_t *by_piece;     /* the tokens that text may spell, apart from `byte_tokens`, sorted by their bytes */
  size_t by_piece_count;
  const int32_t *byte_tokens; /* the token of each of the 256 bytes, or -1 */
  const Merge *merges;        /* sorted by `left`, then `right` */
  size_t merge_count;
  pcre2_code **patterns;  /* each in turn cuts the text around its matches, into words. Ends in NULL */
  pcre2_code *unpadded;   /* matches a text without the white space around it */
  bool is_byte_level;     /* merging starts from bytes, and otherwise from characters */
  bool takes_whole_words; /* a word that is a token is not merged up from its parts */
  bool trims;             /* the white space around a message is dropped */
  const int32_t *stops;   /* the tokens that end an answer */
  Turn first, later;
} Tokenizer;

/* The tokenizer borrows the tables. */
Tokenizer tokenizer_create(Callable tables);
void tokenizer_destroy(Tokenizer *tokenizer);

/* Gives the tokens of a turn, whose `at` the caller frees. Nothing in `message` becomes a special token. If it is not
 * UTF-8, or has a character outside the vocabulary, this complains and returns false. */
bool tokenizer_encode_turn(const Tokenizer *tokenizer, const Turn *turn, Text message, Tokens *tokens);

Text tokenizer_piece(const Tokenizer *tokenizer, int32_t token);
bool tokenizer_is_stop(const Tokenizer *tokenizer, int32_t token);

#endif
