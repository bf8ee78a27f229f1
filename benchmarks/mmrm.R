# Rscript mmrm.R COHORT.csv REPEATS prints the fastest fit's seconds, its log-likelihood and the version.
suppressPackageStartupMessages(library(mmrm))
arguments <- commandArgs(trailingOnly = TRUE)
cohort <- transform(na.omit(read.csv(arguments[1])), id = factor(id), visit = factor(visit))
seconds <- Inf
for (attempt in seq_len(as.integer(arguments[2]))) {
  taken <- system.time(fit <- mmrm(y ~ (base + arm) * visit + us(visit | id), cohort, reml = FALSE))
  seconds <- min(seconds, taken[["elapsed"]])
}
cat(seconds, format(as.numeric(logLik(fit)), digits = 15), format(packageVersion("mmrm")))
