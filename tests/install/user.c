/* Prints a cross-entropy, from the provider that the argument names. */
#include <oarlock/oarlock.h>
#include <stdio.h>

int main(int argc, char** argv) {
  const float logits[] = {0, 1, 2};
  const int64_t label = 2;
  float loss = 0;
  const int64_t shape[] = {1, 3};
  const oar_tensor x = oar_host_tensor(logits, OAR_F32, 2, shape);
  const oar_tensor target = oar_host_tensor(&label, OAR_I64, 1, shape);
  const oar_tensor y = oar_host_tensor(&loss, OAR_F32, 0, NULL);
  oar_context context = OAR_CONTEXT_INIT;
  context.provider = argv[argc - 1];
  if (oar_cross_entropy(&context, &x, &target, NULL, NULL, &y, NULL, NULL, NULL, NULL) == OAR_OK) {
    printf("%f\n", loss);
  } else {
    puts(oar_last_error());
  }
  return 0;
}
