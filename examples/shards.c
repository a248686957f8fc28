/* Smoothed cross-entropy of one row, [0, 1, 2, 3], whose classes two ranks share. One process plays
 * both ranks here; the comment in the middle marks the only communication. */
#include <math.h>
#include <oarlock/oarlock.h>
#include <stdio.h>
#include <stdlib.h>

enum { kRanks = 2, kRows = 1, kOwnClasses = 2, kStats = OAR_STATS_FOR_LOSS };

static void check(oar_status status) {
  if (status == OAR_OK) return;
  fprintf(stderr, "%s\n", oar_last_error());
  exit(EXIT_FAILURE);
}

int main(void) {
  float logits[kRanks][kRows][kOwnClasses] = {{{0, 1}}, {{2, 3}}};
  const int64_t labels[kRows] = {3};
  const float ones[kRows] = {1};
  float gathered[kRanks][kStats][kRows], merged[kStats][kRows], losses[kRows];

  const int64_t shard_shape[] = {kRows, kOwnClasses};
  const int64_t stats_shape[] = {kStats, kRows};
  const int64_t gathered_shape[] = {(int64_t)kRanks * kStats, kRows};
  const oar_tensor target = oar_host_tensor(labels, OAR_I64, 1, shard_shape);
  const oar_tensor upstream = oar_host_tensor(ones, OAR_F32, 1, shard_shape);
  const oar_tensor loss = oar_host_tensor(losses, OAR_F32, 1, shard_shape);
  const oar_tensor shards = oar_host_tensor(gathered, OAR_F32, 2, gathered_shape);
  const oar_tensor stats = oar_host_tensor(merged, OAR_F32, 2, stats_shape);
  oar_shard_options options = OAR_SHARD_OPTIONS_INIT;
  options.total_classes = (int64_t)kRanks * kOwnClasses;
  options.label_smoothing = 0.1;

  for (int64_t rank = 0; rank < kRanks; ++rank) {
    const oar_tensor x = oar_host_tensor(logits[rank], OAR_F32, 2, shard_shape);
    const oar_tensor own = oar_host_tensor(gathered[rank], OAR_F32, 2, stats_shape);
    options.first_class = rank * kOwnClasses;
    check(oar_shard_stats(NULL, &x, &target, NULL, &own, &options));
  }

  /* With real ranks, an MPI_Allgather of kStats * kRows floats from each fills `gathered`. */

  for (int64_t rank = 0; rank < kRanks; ++rank) {
    const oar_tensor x = oar_host_tensor(logits[rank], OAR_F32, 2, shard_shape);
    options.first_class = rank * kOwnClasses;
    check(oar_merge_shard_stats(NULL, &shards, &target, &stats, &loss, NULL));
    /* The gradient takes the place of the logits. */
    check(oar_shard_backward(NULL, &upstream, &x, &target, &stats, NULL, NULL, &x, &options));
  }

  const float first = logits[0][0][0], last = logits[1][0][1];
  printf("loss %f, gradient [%f, ..., %f]\n", losses[0], first, last);
  const int right = fabs(losses[0] - 0.590190) < 1e-6 && fabs(first - 0.007059) < 1e-6 &&
                    fabs(last + 0.281086) < 1e-6;
  return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
