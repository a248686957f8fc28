/* Cross-entropy and its gradient in one pass, the gradient written over the logits. */
#include <math.h>
#include <oarlock/oarlock.h>
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  float logits[2][3] = {{0, 1, 2}, {5, 5, 5}};
  const int64_t labels[2] = {2, -100}; /* -100: ignore this row */
  float loss = 0;

  const int64_t shape[] = {2, 3};
  const oar_tensor x = oar_host_tensor(logits, OAR_F32, 2, shape);
  const oar_tensor target = oar_host_tensor(labels, OAR_I64, 1, shape);
  const oar_tensor result = oar_host_tensor(&loss, OAR_F32, 0, NULL);
  oar_cross_entropy_options options = OAR_CROSS_ENTROPY_OPTIONS_INIT;
  options.reduction = OAR_REDUCTION_SUM;

  /* Ask how much workspace the call needs, then make it. */
  size_t bytes = 0;
  oar_context context = OAR_CONTEXT_INIT;
  context.workspace_query = &bytes;
  oar_status status =
      oar_cross_entropy(&context, &x, &target, NULL, NULL, &result, NULL, NULL, &x, &options);
  if (status == OAR_OK) {
    context.workspace_query = NULL;
    context.workspace = bytes > 0 ? malloc(bytes) : NULL;
    context.workspace_bytes = bytes;
    status =
        oar_cross_entropy(&context, &x, &target, NULL, NULL, &result, NULL, NULL, &x, &options);
    free(context.workspace);
  }
  if (status != OAR_OK) {
    fprintf(stderr, "%s\n", oar_last_error());
    return EXIT_FAILURE;
  }

  printf("loss %f, gradient [%f, %f, %f]\n", loss, logits[0][0], logits[0][1], logits[0][2]);
  const int right =
      fabs(loss - 0.407606) < 1e-6 && fabs(logits[0][2] + 0.334759) < 1e-6 && logits[1][0] == 0;
  return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
