data {
  int<lower=1> n;
  int<lower=1> d;
  matrix[n, d] X;
  array[n] int<lower=0, upper=1> y;
  real<lower=0> sd_w;
  real<lower=0> power;
}
parameters {
  vector[d] w;
}
model {
  w ~ normal(0, sd_w);
  target += power * bernoulli_logit_lpmf(y | X * w);
}
