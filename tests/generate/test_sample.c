/* How often sampling draws each token. */
#include "check.h"

#include "sample.h"

enum { TOKENS = 6, DRAWS = 40000 };

/* Either the seed or the position counts the draws. Each share must be within 5 standard errors. */
static void assert_shares(double temperature, double top_p, const double weights[TOKENS]) {
  static const double at_temperature_1[TOKENS] = {0.04, 0.36, 0.01, 0.25, 0.09, 0.25};
  float logits[TOKENS];
  candidate_t scratch[TOKENS];
  double total = 0;
  for (int i = 0; i < TOKENS; i++) {
    logits[i] = 100 + (float)log(at_temperature_1[i]);
    total += weights[i];
  }
  for (int by_seed = 0; by_seed < 2; by_seed++) {
    int counts[TOKENS] = {0};
    for (int draw = 0; draw < DRAWS; draw++) {
      sampling_t sampling = {temperature, top_p, by_seed ? (uint64_t)draw : 3};
      counts[sample(&sampling, by_seed ? 3 : draw, logits, TOKENS, scratch)]++;
    }
    for (int i = 0; i < TOKENS; i++) {
      double share = weights[i] / total, spread = 5 * sqrt(DRAWS * share * (1 - share));
      assert_in_range(counts[i], ceil(fmax(0, DRAWS * share - spread)), DRAWS * share + spread);
    }
  }
}

TEST(temperature_takes_a_root_of_the_probabilities) {
  assert_shares(1, 1, (double[]){4, 36, 1, 25, 9, 25});
  assert_shares(2, 1, (double[]){2, 6, 1, 5, 3, 5});
  assert_shares(0.5, 1, (double[]){16, 1296, 1, 625, 81, 625});
}

TEST(top_p_keeps_the_fewest_tokens_that_reach_it) {
  assert_shares(1, 0.3, (double[]){0, 1, 0, 0, 0, 0});
  assert_shares(1, 0.6, (double[]){0, 36, 0, 25, 0, 0}); /* of equals, the lower token */
  assert_shares(1, 0.85, (double[]){0, 36, 0, 25, 0, 25});
  assert_shares(1, 0.96, (double[]){4, 36, 0, 25, 9, 25});
}

TEST(top_p_comes_after_temperature) {
  assert_shares(2, 0.85, (double[]){0, 6, 0, 5, 3, 5});
}
