data {
  int<lower=2> n;
  array[n] int<lower=0> y;
  vector<lower=0>[n] concentration;
}
parameters {
  simplex[n] p;
}
model {
  p ~ dirichlet(concentration);
  y ~ multinomial(p);
}
