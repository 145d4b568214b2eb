-- Adds `increments`, {field: increment}, to a channel's counters.
--
-- A field with a colon is `kind:label`. A new label beyond `max_labels` of its kind is counted as `kind:(other)`.
local function increment_counters(key, increments, max_labels, integer_texts)
  for field, increment in pairs(increments) do
    local is_new = redis.call('HINCRBY', key, field, integer_texts[increment]) == increment
    local kind = is_new and string.match(field, '^(%l+):')
    if kind and field ~= kind .. ':(other)' and redis.call('HINCRBY', key, '#' .. kind, '1') > max_labels then
      redis.call('HINCRBY', key, '#' .. kind, '-1')
      redis.call('HDEL', key, field)
      redis.call('HINCRBY', key, kind .. ':(other)', integer_texts[increment])
    end
  end
end
