-- Returns the JSON object `counts_json`, which may be false, with `deltas` added. Both map a reason to a count.
--
-- Reasons beyond `max_labels` are counted as `(other)`. A count is negative if its order was counted as
-- `(other)`, or if its minute has since been added to its day. Readers sum those.
local function add_reason_counts(counts_json, deltas, max_labels)
  local counts = counts_json and cjson.decode(counts_json) or {}
  local label_count = 0
  for _ in pairs(counts) do label_count = label_count + 1 end
  for reason, delta in pairs(deltas) do
    local label = reason
    if not counts[reason] then
      if label_count >= max_labels then label = '(other)' end
      label_count = label_count + 1
    end
    local count = (counts[label] or 0) + delta
    counts[label] = count ~= 0 and count or nil
  end
  return cjson.encode(counts)
end
