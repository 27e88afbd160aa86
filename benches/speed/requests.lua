-- wrk script. Arguments: a file of paths, a method, a body size, and "once" if no path may be sent twice.
local paths, method, body, once, sent = {}, nil, nil, false, 0

function init(args)
  for path in io.lines(args[1]) do
    paths[#paths + 1] = path
  end
  method, once = args[2], args[4] == "once"
  if method == "PUT" then
    local random = assert(io.open("/dev/urandom", "rb"))
    body = random:read(tonumber(args[3]))
    random:close()
  end
end

function request()
  sent = sent + 1
  -- An unsigned path is refused, which fails the run.
  local path = (once and sent > #paths) and "/out-of-paths/key" or paths[(sent - 1) % #paths + 1]
  return wrk.format(method, path, {}, body)
end

function done(summary)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  io.write(string.format("RESULT %d %d %d\n", summary.requests, summary.duration, failed))
end
