# The other end of `interpreters.R`. It runs in the folder that holds the job.

reply <- function(...) {
  cat(..., "\n")
  flush(stdout())
}

write_result <- function(values) {
  shapes <- lapply(values, function(value) if (is.null(dim(value))) length(value) else dim(value))
  writeLines(paste(names(values), sapply(shapes, paste, collapse = " ")), "shapes")
  for (name in names(values)) writeBin(as.double(values[[name]]), paste0(name, ".answer"))
}

job <- new.env()
sys.source("data", job)
tryCatch(sys.source("setup", job), packageNotFoundError = function(error) {
  reply("@missing", conditionMessage(error))
  quit()
})
timed <- parse("call")
requests <- file("stdin", "r")
reply("@done 0")

while (length(request <- readLines(requests, 1))) {
  invisible(gc()) # so that no call pays for the last one's garbage
  start <- Sys.time()
  if (request == "call") job$fit <- eval(timed, job) else write_result(eval(parse("result"), job))
  reply("@done", as.double(Sys.time() - start, units = "secs"))
}
