# Times one task on the arrays in a folder. Prints the best time, a count of work done, and a test error.
arguments <- commandArgs(TRUE)
read <- function(name) {
  path <- file.path(arguments[2], name)
  values <- readBin(path, "double", file.size(path) / 8)
  drop(matrix(values[-1], values[1]))
}
finish <- function(call, count = function(fit) 1, forecast = NULL) {
  times <- c()
  while (sum(times) < 2 && length(times) < 30) {
    start <- Sys.time()
    fit <- call()
    times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
  }
  error <- if (is.null(forecast)) NaN else mean((forecast(fit) - read("mean"))^2)
  cat("\n", min(times), count(fit), error, "\n")
}
X <- read("X")
y <- read("y")
cores <- parallel::detectCores()
knots <- if (NROW(X) <= 160) 4 else if (NROW(X) <= 500) 2 else 1
pairs <- function(fit) 10 * nrow(fit$theta.seq.norm)
on_new <- function(fit) predict(fit, read("new"))

invisible(switch(arguments[1],
  kernel = {
    library(fsemipar)
    finish(function() fsim.kernel.fit(X, y, max.q.h = 0.35, nknot = 20, nknot.theta = knots,
                                      range.grid = c(850, 1050), n.core = cores), pairs, on_new)
  },
  neighbours = {
    library(fsemipar)
    finish(function() fsim.kNN.fit(X, y, knearest = seq(2, 20, 2), nknot = 20, nknot.theta = knots,
                                   range.grid = c(850, 1050), n.core = cores), pairs, on_new)
  },
  fk_sum = {
    library(FKSUM)
    bandwidths <- read("bandwidths")
    ones <- rep(1, length(y))
    own <- 0.25
    cv <- function(z, h) mean((y - (fk_sum(z, y, h) - own * y) / (fk_sum(z, ones, h) - own))^2)
    finish(function() apply(X, 2, function(z) sapply(bandwidths, cv, z = z)), function(fit) length(X) * length(bandwidths))
  },
  fk_ppr = {
    library(FKSUM)
    finish(function() fk_ppr(X, y, nterms = 1), forecast = on_new)
  },
  ppr = finish(function() ppr(X, y, nterms = 1), forecast = on_new),
  np = {
    library(np)
    options(np.messages = FALSE)
    finish(function() npindexbw(xdat = data.frame(X), ydat = y, nmulti = 1), forecast = function(fit)
      fitted(npindex(bws = fit, txdat = data.frame(X), tydat = y, exdat = data.frame(read("new")))))
  }
))
