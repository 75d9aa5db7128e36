/* Prints how near in meaning each sentence is to the first, with MiniLM and no Python.
 * The tokeniser is WordPiece for ASCII text: it does not fold accents or split Chinese.
 */
#define _POSIX_C_SOURCE 200809L

#include <ctype.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "minilm.h"

enum { WIDTH = 384, MOST_TOKENS = 256, VOCABULARY = 30522, LONGEST_PIECE = 64 };
enum { UNKNOWN = 100, START = 101, END = 102 };

static char vocabulary[VOCABULARY][LONGEST_PIECE];

static void fail(const char *what, const char *why) {
  fprintf(stderr, "%s: %s\n", what, why);
  exit(1);
}

static void read_vocabulary(const char *path) {
  FILE *file = fopen(path, "r");
  for (int id = 0; id < VOCABULARY; id++) {
    if (!file || fscanf(file, "%63s", vocabulary[id]) != 1) fail(path, "cannot read it");
  }
  fclose(file);
}

/* Mapping the weights aligns them, and lets processes share them. */
static void map_weights(const char *path, minilm_context *context) {
  struct stat status;
  const int file = open(path, O_RDONLY);
  if (file < 0 || fstat(file, &status)) fail(path, "cannot open it");
  context->weights_bytes = (size_t)status.st_size;
  context->weights = mmap(NULL, context->weights_bytes, PROT_READ, MAP_PRIVATE, file, 0);
  if (context->weights == MAP_FAILED) fail(path, "cannot map it");
  close(file);
}

/* The longest piece that the word starts with, or -1. Inside a word, pieces start with ##. */
static int longest_piece(const char *word, size_t length, int inside, size_t *taken) {
  int best = -1;
  *taken = 0;
  for (int id = 0; id < VOCABULARY; id++) {
    if (inside != (strncmp(vocabulary[id], "##", 2) == 0)) continue;
    const char *piece = vocabulary[id] + 2 * inside;
    const size_t size = strlen(piece);
    if (size > *taken && size <= length && !memcmp(piece, word, size)) best = id, *taken = size;
  }
  return best;
}

static int is_in_word(char character) {
  return character && !isspace((unsigned char)character) && !ispunct((unsigned char)character);
}

/* Gives the number of tokens. What does not fit is dropped. */
static int64_t tokenize(char *text, int64_t ids[MOST_TOKENS]) {
  int64_t count = 0;
  ids[count++] = START;
  for (char *place = text; *place; place++) *place = (char)tolower((unsigned char)*place);
  for (size_t length; *text && count < MOST_TOKENS - 1; text += length) {
    for (length = 1; is_in_word(*text) && is_in_word(text[length]);) length++;
    if (isspace((unsigned char)*text)) continue;
    const int64_t first = count;
    for (size_t done = 0, taken; done < length && count < MOST_TOKENS - 1; done += taken) {
      if ((ids[count++] = longest_piece(text + done, length - done, done > 0, &taken)) < 0) {
        ids[first] = UNKNOWN, count = first + 1;
        break;
      }
    }
  }
  ids[count++] = END;
  return count;
}

/* A unit vector along the mean of the sentence's tokens. */
static void embed(minilm_context *context, char *sentence, float vector[WIDTH]) {
  static float tokens[MOST_TOKENS][WIDTH];
  int64_t ids[MOST_TOKENS], mask[MOST_TOKENS], types[MOST_TOKENS] = {0};
  const int64_t length = tokenize(sentence, ids);
  for (int i = 0; i < length; i++) mask[i] = 1;

  const size_t needed = minilm_arena_bytes(1, length, context->threads);
  if (needed > context->arena_bytes) {
    free(context->arena);
    if (!(context->arena = malloc(context->arena_bytes = needed))) fail("arena", "out of memory");
  }
  const int32_t status = minilm_run(context, 1, length, ids, mask, types, &tokens[0][0]);
  if (status) fail("minilm", minilm_error_text(status));

  float squares = 0;
  for (int j = 0; j < WIDTH; j++) {
    vector[j] = 0;
    for (int i = 0; i < length; i++) vector[j] += tokens[i][j];
    squares += vector[j] * vector[j];
  }
  for (int j = 0; j < WIDTH; j++) vector[j] /= sqrtf(squares);
}

int main(int count, char **arguments) {
  if (count < 3) fail("usage", "similar QUESTION SENTENCE...");
  minilm_context context = {.threads = 2};
  map_weights("minilm.weights", &context);
  read_vocabulary("vocab.txt");

  float question[WIDTH], sentence[WIDTH];
  embed(&context, arguments[1], question);
  for (int number = 2; number < count; number++) {
    float score = 0;
    embed(&context, arguments[number], sentence);
    for (int j = 0; j < WIDTH; j++) score += question[j] * sentence[j];
    printf("%7.4f  %s\n", score, arguments[number]);
  }
  free(context.arena);
  return 0;
}
