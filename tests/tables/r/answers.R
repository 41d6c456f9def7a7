# Writes table.csv and answers.json: what R and lme4 make of random formulas. Run it in this folder, with an optional
# seed and number of formulas: Rscript answers.R 1 120
suppressMessages({library(splines); library(lme4); library(jsonlite)})
given <- if (length(commandArgs(TRUE))) as.integer(commandArgs(TRUE)) else c(1, 120)
set.seed(given[1])

table <- expand.grid(g = c("a", "b", "c"), h = c("u", "v"), t = c(1, 2, 4), s = c("k", "l", "m"), again = 1:4)[1:4]
n <- nrow(table)
table$x <- round(runif(n, 1, 9), 2)
table$z <- round(rnorm(n, 3), 2)
table$w <- round(rexp(n, 0.2)) + 1  # many ties, which move a spline's knots
table$y <- round(rnorm(n), 2)
write.csv(table, "table.csv", row.names = FALSE, quote = FALSE)
fitted <- table[-(1:3), ]

atoms <- c("x", "z", "t", "g", "h", "g", "h", "factor(t)", "factor(t)", "log(x)", "I(x - 1 + z)", "I(z^2)",
           "I(-x^2 + 0)", "scale(z)", "poly(x, 2)", "poly(z, degree = 3)", "poly(log(x), 2)", "bs(w, df = 5)",
           "bs(x, 3)")
draw <- function(depth) {
  if (depth == 0 || runif(1) < 0.2) return(sample(atoms, 1))
  a <- draw(depth - 1)
  b <- draw(depth - 1)
  forms <- c("%s + %s", "%s + %s", "%s * %s", "%s:%s", "(%s):(%s)", "(%s) / (%s)", "(%s) * (%s)", "(%s + %s)^2")
  text <- sprintf(sample(forms, 1), a, b)
  if (runif(1) < 0.15) paste(text, "-", sample(c(a, sample(atoms, 1)), 1)) else text
}

rank_is_unclear <- function(X) qr(X, tol = 1e-4)$rank != qr(X, tol = 1e-12)$rank

# The rank of the design, and least squares' predictions at three rows that it did not see.
fixed <- function(text) {
  fit <- lm(as.formula(paste("y ~", text)), fitted)
  if (length(coef(fit)) > 40 || rank_is_unclear(model.matrix(fit))) return(NULL)
  list(formula = text, rank = fit$rank, predicted = unname(suppressWarnings(predict(fit, table[1:3, ]))))
}

# The number of sds and correlations, and the projection of y on the columns of Z.
grouped <- function() {
  slopes <- paste0(sample(c("", "1 + ", "0 + ", "-1 + "), 1), draw(sample(0:1, 1)), sample(c("", "", "", " - 1"), 1))
  text <- sprintf("%s + (%s | %s)", draw(0), slopes, sample(c("s", "s", "s:h", "s / h", "as.factor(s)"), 1))
  lax <- lmerControl(check.nobs.vs.nRE = "ignore", check.scaleX = "ignore")
  terms <- lFormula(as.formula(paste("y ~", text)), fitted, control = lax)$reTrms
  Z <- t(as.matrix(terms$Zt))
  X <- model.matrix(as.formula(paste("~", slopes)), fitted)
  # R sometimes keeps a column that repeats the others, and gives it scales of its own.
  if (length(terms$theta) > 30 || rank_is_unclear(Z) || qr(X)$rank < ncol(X)) return(NULL)
  fit <- lm.fit(Z, fitted$y)
  list(formula = text, scales = length(terms$theta), rank = fit$rank, predicted = unname(fit$fitted.values[1:3]))
}

collect <- function(count, one) {
  found <- list()
  while (length(found) < count) {
    answer <- tryCatch(one(), error = function(e) NULL)
    if (!is.null(answer)) found[[answer$formula]] <- answer
  }
  vapply(found, toJSON, "", auto_unbox = TRUE, digits = 8)
}
lines <- c(collect(given[2], function() fixed(draw(2))), collect(given[2] / 3, grouped))
writeLines(c("[", paste(lines, collapse = ",\n"), "]"), "answers.json")
