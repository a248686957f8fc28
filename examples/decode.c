/* A decoding loop with a prepared head. The "model" is a toy whose output layer is tied to its
 * embeddings, and whose hidden state is the embedding of the token after the last one. */
#include <oarlock/prepared_head.h>
#include <stdio.h>
#include <stdlib.h>

enum { kClasses = 8000, kWidth = 256, kSteps = 8 };

static float weight[kClasses][kWidth];

static void check(oar_status status) {
  if (status == OAR_OK) return;
  fprintf(stderr, "%s\n", oar_last_error());
  exit(EXIT_FAILURE);
}

int main(void) {
  uint32_t state = 1;
  for (int row = 0; row < kClasses; ++row) {
    for (int column = 0; column < kWidth; ++column) {
      state = state * 1664525U + 1013904223U;
      weight[row][column] = (float)(state >> 8) / (1 << 23) - 1;
    }
  }

  /* Once, after loading the model. The head goes on reading `weight`. */
  const int64_t shape[] = {kClasses, kWidth};
  const oar_tensor linear_weight = oar_host_tensor(weight, OAR_F32, 2, shape);
  oar_prepared_head* head = NULL;
  check(oar_prepared_head_create(NULL, &linear_weight, NULL, NULL, NULL, &head));

  oar_sample_options options = OAR_SAMPLE_OPTIONS_INIT;
  options.temperature = 0.8;
  options.top_k = 40;
  options.top_p = 0.95;
  int64_t token = 0;
  for (int step = 0; step < kSteps; ++step) {
    const float* hidden = weight[(token + 1) % kClasses];
    const oar_tensor input = oar_host_tensor(hidden, OAR_F32, 1, &shape[1]);
    const oar_tensor next = oar_host_tensor(&token, OAR_I64, 0, NULL);
    options.seed = step; /* the same seed would give the same random numbers again */
    check(oar_prepared_head_sample(head, NULL, &input, &next, &options));
    printf("%d ", (int)token);
  }

  oar_prepared_head_stats stats = OAR_PREPARED_HEAD_STATS_INIT;
  check(oar_prepared_head_get_stats(head, &stats));
  oar_prepared_head_destroy(head);
  printf("\nread %d of the weight's %d rows for each token\n", (int)(stats.rescored_rows / kSteps),
         kClasses);
  return token == kSteps && stats.screened_tokens == kSteps ? EXIT_SUCCESS : EXIT_FAILURE;
}
