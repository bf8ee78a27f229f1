# Rscript lme4.R COHORT.csv REPEATS prints the fastest fit's seconds, its log-likelihood and the version.
suppressPackageStartupMessages(library(lme4))
arguments <- commandArgs(trailingOnly = TRUE)
cohort <- na.omit(read.csv(arguments[1]))
seconds <- Inf
for (attempt in seq_len(as.integer(arguments[2]))) {
  # 24 adaptive nodes, as selectlik starts with.
  taken <- system.time(fit <- glmer(y ~ base + arm + visit + (1 | id), cohort, binomial, nAGQ = 24))
  seconds <- min(seconds, taken[["elapsed"]])
}
cat(seconds, format(as.numeric(logLik(fit)), digits = 15), format(packageVersion("lme4")))
