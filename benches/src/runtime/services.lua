-- For wrk: posts as many bytes as the first argument says, expects a body as long as the second
-- says, and prints the responses, the failures and the 99th percentile in microseconds.

local threads = {}

function setup(thread)
   table.insert(threads, thread)
end

function init(arguments)
   wrong, expected = 0, tonumber(arguments[2])
   if tonumber(arguments[1]) > 0 then
      wrk.method, wrk.body = "POST", string.rep("x", tonumber(arguments[1]))
   end
end

function response(status, _, body)
   if status ~= 200 or #body ~= expected then
      wrong = wrong + 1
   end
end

function done(summary, latency)
   local errors = summary.errors
   local failures = errors.connect + errors.read + errors.write + errors.timeout
   for _, thread in ipairs(threads) do
      failures = failures + thread:get("wrong")
   end
   print(string.format("totals %d %d %d", summary.requests, failures, latency:percentile(99)))
end
