data {
  int<lower=1> n;
  vector[n] y;
  vector<lower=0>[n] errors;
}
parameters {
  real mu;
  real<lower=0> tau;
  vector[n] effects;
}
model {
  mu ~ normal(0, 1);
  tau ~ cauchy(0, 1);
  effects ~ normal(0, 1);
  y ~ normal(mu + tau * effects, errors);
}
