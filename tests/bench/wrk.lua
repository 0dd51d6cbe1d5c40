-- Posts the body given as the script's argument, and ends with one line of JSON.
-- There is no response() hook: with one, wrk itself would be the limit for nginx.
function init(args)
  wrk.method = "POST"
  wrk.body = args[1]
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format(
    '{"requests": %d, "microseconds": %d, "median": %d, "bad_statuses": %d, "socket_errors": %d}\n',
    summary.requests, summary.duration, latency:percentile(50), errors.status,
    errors.connect + errors.read + errors.write + errors.timeout))
end
