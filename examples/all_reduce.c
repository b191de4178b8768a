/* Averages a "gradient" over all ranks in the background, while a small urgent all-reduce overtakes it.
 *
 *   mpirun -np 4 build/bin/all_reduce_example
 *
 * torchrun and srun work too. Without a launcher there is one rank. */
#include <sennit.h>
#include <stdio.h>
#include <stdlib.h>

enum { kCount = 1 << 20, kUsual = 0, kUrgent = 1 };

static float gradient[kCount];

static void check(sennit_status status) {
  if (status == SENNIT_OK) return;
  fprintf(stderr, "all_reduce_example: %s\n", sennit_last_error());
  exit(EXIT_FAILURE);
}

int main(void) {
  sennit_group* group = NULL;
  check(sennit_init_from_environment(&group));
  const int rank = sennit_group_rank(group);
  const int size = sennit_group_size(group);

  /* In place, and with a request: the call returns at once. */
  for (int i = 0; i < kCount; ++i) gradient[i] = (float)rank;
  sennit_request* request = NULL;
  check(sennit_all_reduce(group, gradient, gradient, kCount, SENNIT_FLOAT32, SENNIT_AVG, kUsual, &request));

  /* Without a request: the call blocks, but does not wait for the gradient. */
  const int64_t my_samples = 32;
  int64_t samples = 0;
  check(sennit_all_reduce(group, &my_samples, &samples, 1, SENNIT_INT64, SENNIT_SUM, kUrgent, NULL));

  check(sennit_wait(request));
  printf("rank %d of %d: %lld samples, gradient from %g to %g\n", rank, size, (long long)samples, gradient[0],
         gradient[kCount - 1]);
  sennit_group_destroy(group);
  return EXIT_SUCCESS;
}
