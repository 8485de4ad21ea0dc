-- For wrk: post in turn the files that are listed in the file given after `--`, and end with JSON.
local requests, sent, threads = {}, 0, {}
statuses = {}

function setup(thread)
  table.insert(threads, thread)
end

function init(arguments)
  for path in io.lines(arguments[1]) do
    local file = assert(io.open(path, "rb"))
    table.insert(requests, wrk.format("POST", nil, nil, file:read("*a")))
    file:close()
  end
end

function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end

function response(status)
  statuses[status] = (statuses[status] or 0) + 1
end

function done(summary, latency)
  local counts, errors = {}, summary.errors
  for status, count in pairs(threads[1]:get("statuses")) do
    table.insert(counts, string.format('"%d": %d', status, count))
  end
  print(string.format(
    '{"statuses": {%s}, "lost": %d, "seconds": %f, "median_ms": %f, "p99_ms": %f}',
    table.concat(counts, ", "), errors.connect + errors.read + errors.write + errors.timeout,
    summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3))
end
