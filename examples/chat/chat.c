/* Chats with a bundle from bundle.py, as conversation.py does in Python. Each line of the standard input is a message,
 * and /new starts a new conversation. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tokenizer.h"

static const char USAGE[] =
    "usage: chat BUNDLE [-n MAX_TOKENS] [-t TEMPERATURE] [-p TOP_P] [-s SEED] [-v]\n"
    "  -v prints the tokens of each turn, and where it ran, to the standard error\n";

typedef struct {
  Callable prefill, decode, sample;
  JaxQnnState *cache;
  Tokenizer tokenizer;
  int32_t context, chunk, words;
  int32_t max_tokens, seed;
  float temperature, top_p;
  bool is_verbose;

  int32_t *tokens; /* all that was said, and then any padding */
  int32_t count, cached;
  long launches, host_runs; /* of this turn */
} Chat;

static void run(Callable callable, JaxQnnState *state, const void *const *inputs) {
  for (int i = 0; i < jax_qnn_function_input_count(callable.function); i++) {
    check(jax_qnn_call_bind_input(callable.call, i, &jax_qnn_function_input(callable.function, i)->type, inputs[i]));
  }
  check(jax_qnn_call_run(callable.call, state));
}

/* Brings the cache up to date, and returns the logits of the next token. */
static const float *read_new_tokens(Chat *chat) {
  const float *logits = NULL;
  while (chat->cached < chat->count) {
    bool is_one = chat->cached == chat->count - 1;
    Callable step = is_one ? chat->decode : chat->prefill;
    int32_t size = is_one ? 1 : chat->chunk;
    int32_t start = chat->cached;
    if (start > chat->context - size) start = chat->context - size; /* so the chunk reads some tokens again */
    for (int32_t i = chat->count; i < start + size; i++) chat->tokens[i] = chat->tokens[chat->count - 1];
    chat->cached = start + size < chat->count ? start + size : chat->count;
    int32_t row = chat->cached - 1 - start;
    run(step, chat->cache, (const void *[]){chat->tokens + start, &start, &row});
    chat->launches += (long)jax_qnn_call_report(step.call)->launches;
    chat->host_runs += (long)jax_qnn_call_report(step.call)->host_runs;
    logits = jax_qnn_call_output(step.call, 0);
  }
  return logits;
}

static int32_t next_token(Chat *chat) {
  const float *logits = read_new_tokens(chat);
  run(chat->sample, NULL, (const void *[]){logits, &chat->temperature, &chat->top_p, &chat->seed, &chat->count});
  return *(const int32_t *)jax_qnn_call_output(chat->sample.call, 0);
}

/* A prompt that is refused changes nothing. */
static bool add_prompt(Chat *chat, Tokens prompt) {
  for (size_t i = 0; i < prompt.count; i++) {
    if (prompt.at[i] < chat->words) continue;
    complain("token %d is outside the model's vocabulary, which is 0 to %d", prompt.at[i], chat->words - 1);
    return false;
  }
  int32_t room = chat->context - chat->count;
  if (prompt.count >= (size_t)room) {
    complain(
        "the context is full: it has room for %d more of its %d tokens, and the message takes %zu before any answer. "
        "Shorten it, start anew with /new, or export a longer context",
        room, chat->context, prompt.count);
    return false;
  }
  memcpy(chat->tokens + chat->count, prompt.at, prompt.count * sizeof *prompt.at);
  chat->count += (int32_t)prompt.count;
  return true;
}

/* Prints the answer as it comes. Returns false if the context cut it short. */
static bool print_answer(Chat *chat) {
  bool is_full = false;
  bool skips_space = !chat->tokenizer.is_byte_level; /* SentencePiece starts with one */
  for (int32_t made = 0; made < chat->max_tokens; made++) {
    int32_t token = next_token(chat);
    if (tokenizer_is_stop(&chat->tokenizer, token)) break;
    is_full = chat->count == chat->context;
    if (is_full) break;
    chat->tokens[chat->count++] = token;
    Text piece = tokenizer_piece(&chat->tokenizer, token);
    if (!piece.length) continue;
    if (skips_space && piece.at[0] == ' ') piece = (Text){piece.at + 1, piece.length - 1};
    skips_space = false;
    (void)fwrite(piece.at, 1, piece.length, stdout);
    (void)fflush(stdout);
  }
  (void)puts("");
  (void)fflush(stdout);
  if (is_full) {
    complain("the context is full, at %d tokens, so the answer is cut short. Start anew with /new", chat->context);
  }
  return !is_full;
}

static void show_tokens(const Chat *chat, const char *label, int32_t start, int32_t end) {
  (void)fputs(label, stderr);
  for (int32_t i = start; i < end; i++) (void)fprintf(stderr, " %d", chat->tokens[i]);
  (void)fputc('\n', stderr);
}

static bool say(Chat *chat, Text message) {
  const Tokenizer *tokenizer = &chat->tokenizer;
  int32_t turn_start = chat->count;
  Tokens prompt;
  bool is_added =
      tokenizer_encode_turn(tokenizer, turn_start ? &tokenizer->later : &tokenizer->first, message, &prompt) &&
      add_prompt(chat, prompt);
  free(prompt.at);
  if (!is_added) return false;

  int32_t answer_start = chat->count;
  chat->launches = chat->host_runs = 0;
  bool is_whole = print_answer(chat);
  if (chat->is_verbose) {
    show_tokens(chat, "prompt:", turn_start, answer_start);
    show_tokens(chat, "answer:", answer_start, chat->count);
    (void)fprintf(stderr, "launches: %ld, on %s\nhost runs: %ld\n", chat->launches,
                  jax_qnn_call_report(chat->decode.call)->description, chat->host_runs);
  }
  return is_whole;
}

/* Returns whether every message was answered in full. A refused one does not end the chat. */
static bool converse(Chat *chat) {
  bool is_whole = true;
  char *line = NULL;
  size_t capacity = 0;
  for (bool is_first = true;; is_first = false) {
    if (isatty(STDIN_FILENO)) (void)fputs("> ", stderr);
    ssize_t length = getline(&line, &capacity, stdin);
    if (length < 0) break;
    Text message = {line, (size_t)length};
    if (is_first && strncmp(line, "\xEF\xBB\xBF", 3) == 0) message = (Text){line + 3, message.length - 3};
    if (strspn(message.at, " \t\r\n") == message.length) continue;
    if (message.at[message.length - 1] == '\n') message.length--;
    if (message.at[message.length - 1] == '\r') message.length--;
    if (message.length == 4 && memcmp(message.at, "/new", 4) == 0) {
      chat->count = chat->cached = 0;
    } else if (!say(chat, message)) {
      is_whole = false;
    }
  }
  free(line);
  return is_whole;
}

static double number_of(const char *option, const char *text, double lowest, double highest) {
  char *end = NULL;
  double number = strtod(text, &end);
  if (end != text && !*end && number >= lowest && number <= highest) return number;
  complain("%s takes a number from %.10g to %.10g, not \"%s\"", option, lowest, highest, text);
  exit(2);
}

static void read_options(Chat *chat, char **options) {
  for (; *options; options++) {
    const char *option = *options;
    if (strcmp(option, "-v") == 0) {
      chat->is_verbose = true;
    } else if (strcmp(option, "-n") == 0 && options[1]) {
      chat->max_tokens = (int32_t)number_of(option, *++options, 1, INT32_MAX);
    } else if (strcmp(option, "-t") == 0 && options[1]) {
      chat->temperature = (float)number_of(option, *++options, 0, 1e6);
    } else if (strcmp(option, "-p") == 0 && options[1]) {
      chat->top_p = (float)number_of(option, *++options, 1e-6, 1);
    } else if (strcmp(option, "-s") == 0 && options[1]) {
      chat->seed = (int32_t)number_of(option, *++options, 0, INT32_MAX);
    } else {
      (void)fputs(USAGE, stderr);
      exit(2);
    }
  }
}

static void show_warning(const char *line) {
  (void)fprintf(stderr, "warning: %s\n", line);
}

int main(int argc, char **argv) {
  if (argc < 2 || argv[1][0] == '-') {
    (void)fputs(USAGE, stderr);
    return 2;
  }
  JaxQnnRuntime *runtime = NULL;
  JaxQnnModel *model = NULL;
  jax_qnn_set_log_handler(show_warning);
  check(jax_qnn_runtime_create(NULL, &runtime));
  check(jax_qnn_model_open(runtime, argv[1], NULL, &model));

  Callable tables = open_tables(model);
  Chat chat = {
      .tokenizer = tokenizer_create(tables),
      .context = *(const int32_t *)find_table(tables, "context", NULL),
      .max_tokens = INT32_MAX,
      .seed = *(const int32_t *)find_table(tables, "seed", NULL),
      .temperature = *(const float *)find_table(tables, "temperature", NULL),
      .top_p = *(const float *)find_table(tables, "top_p", NULL),
  };
  read_options(&chat, argv + 2);
  chat.prefill = open_callable(model, "prefill");
  chat.decode = open_callable(model, "decode");
  chat.sample = open_callable(model, "sample");
  chat.chunk = (int32_t)jax_qnn_function_input(chat.prefill.function, 0)->type.shape[1];
  chat.words = (int32_t)jax_qnn_function_output(chat.decode.function, 0)->type.shape[2];
  chat.tokens = allocate((size_t)chat.context, sizeof *chat.tokens);
  check(jax_qnn_state_create(model, &chat.cache));

  bool is_whole = converse(&chat);

  free(chat.tokens);
  tokenizer_destroy(&chat.tokenizer);
  jax_qnn_state_destroy(chat.cache);
  jax_qnn_call_destroy(chat.prefill.call);
  jax_qnn_call_destroy(chat.decode.call);
  jax_qnn_call_destroy(chat.sample.call);
  jax_qnn_call_destroy(tables.call);
  jax_qnn_model_destroy(model);
  jax_qnn_runtime_destroy(runtime);
  jax_qnn_shutdown();
  return is_whole ? EXIT_SUCCESS : EXIT_FAILURE;
}
